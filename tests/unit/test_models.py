"""Damaged models are refused or made again, and making a network faster keeps its answers."""

import numpy as np
import onnx
import pytest

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host import hub
from streamd.models import SHIPPED, load_profile, read_parts
from streamd.models.arrays import pack, unpack
from streamd.models.large import load_large
from streamd.models.masks import masks_by_segment
from streamd.models.networks import verified
from streamd_pipeline.frontend.onnx import Network
from support import network


def overwritten(data, at, patch):
    return data[:at] + patch + data[at + len(patch) :]


def flipped(data, at):
    return overwritten(data, at, bytes([data[at] ^ 0x10]))


DAMAGE = {
    "zeroed": lambda data: overwritten(data, len(data) // 2, bytes(4096)),
    "scrambled": lambda data: overwritten(
        data, len(data) // 2, np.random.default_rng(0).bytes(4096)
    ),
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "flipped": lambda data: flipped(data, len(data) // 2),
}


def install(home, name, data):
    (home / "models").mkdir(exist_ok=True)
    (home / "models" / name).write_bytes(data)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["speech.onnx", "speaker.onnx", "embedded.npz"])
def test_a_damaged_model_is_named(home, name, damage):
    install(home, name, DAMAGE[damage]((SHIPPED / name).read_bytes()))
    for to_calibrate in (False, True):
        with pytest.raises(StreamdError, match=f"{name} is damaged"):
            load_profile(Settings(), to_calibrate=to_calibrate)


@pytest.mark.parametrize("name", ["speech.onnx", "speaker.onnx"])
def test_a_sites_network_needs_no_checksum_but_is_still_checked(home, profile, name):
    model = verified((SHIPPED / name).read_bytes())
    install(home, name, model)
    assert load_profile(Settings()).version == profile.version
    for damage in ("zeroed", "scrambled", "cut", "empty"):
        install(home, name, DAMAGE[damage](model))
        with pytest.raises(StreamdError, match=f"{name}.* is damaged"):
            load_profile(Settings())


def test_no_flipped_bit_changes_a_profile_in_silence(tmp_path):
    arrays = {"a/long": np.arange(600.0), "b/short": np.ones(2), "c/last": np.zeros(1)}
    data, path = pack(arrays), tmp_path / "profile.npz"
    for at in [*range(250), *range(len(data) - 700, len(data))]:
        path.write_bytes(flipped(data, at))
        try:
            parts = read_parts(path)
        except StreamdError:
            continue
        found = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
        np.testing.assert_equal(found, arrays)


def test_a_profile_with_a_nan_is_refused(home):
    arrays = dict(unpack((SHIPPED / "embedded.npz").read_bytes()))
    install(home, "embedded.npz", pack(arrays | {"identity/bias": np.array(np.nan)}))
    with pytest.raises(StreamdError, match="identity/bias holds NaN"):
        load_profile(Settings())


def test_a_damaged_cache_is_made_again(home):
    install(home, "campplus.onnx", network(0))
    load_large(Settings(), None)
    (cached,) = (home / "cache").iterdir()
    whole, written = cached.read_bytes(), cached.stat().st_ino
    load_large(Settings(), None)
    assert cached.stat().st_ino == written
    for damage in DAMAGE.values():
        cached.write_bytes(damage(whole))
        load_large(Settings(), None)
        assert cached.read_bytes() == whole


def test_a_damaged_copy_of_the_hubs_file_is_refused(home):
    install(home, hub.PULLED_FILE, bytes(hub.SIZE_BYTES))
    with pytest.raises(StreamdError, match=r"damaged.*models pull"):
        load_profile(Settings())


def masked_network(*layers):
    """Each layer drops so many frames, and masks the rest by segments of a length, as in CAM++."""
    lines = ["x0 = Transpose<perm = [0, 2, 1]>(x)"]
    for name, value in {"zero": 0, "two": 2, "three": 3, "end": 9999}.items():
        lines.append(f"{name} = Constant<value_ints = [{value}]>()")
    lines.append("flat = Constant<value_ints = [0, 0, -1]>()")
    for n, (dropped, length) in enumerate(layers):
        lines.append(f"""
            first{n} = Constant<value_ints = [{dropped}]>()
            times{n} = Constant<value_ints = [{length}]>()
            in{n} = Slice(x{n}, first{n}, end, two)
            p{n} = AveragePool<kernel_shape=[{length}], strides=[{length}], ceil_mode=1>(in{n})
            u{n} = Unsqueeze(p{n}, three)
            e{n} = Expand(u{n}, times{n})
            r{n} = Reshape(e{n}, flat)
            frames{n} = Shape<start = 2>(in{n})
            s{n} = Slice(r{n}, zero, frames{n}, two)
            m{n} = ReduceMean<axes = [-1]>(in{n})
            a{n} = Add(m{n}, s{n})
            c{n} = Conv(a{n}, w)
            h{n} = Relu(c{n})
            d{n} = Conv(h{n}, w)
            mask{n} = Sigmoid(d{n})
            x{n + 1} = Mul(in{n}, mask{n})""")
    body = "\n".join([*lines, f"y = Identity(x{len(layers)})"])
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        masks (float[n, t, 2] x) => (float[n, 2, m] y) <float[2, 2, 1] w = {{1, -2, 3, 1}}>
        {{ {body} }}""")


@pytest.mark.parametrize(
    ("layers", "pools"),
    [([(0, 10), (0, 10)], 1), ([(0, 10), (1, 10)], 2), ([(0, 10), (0, 7)], 2)],
)
def test_masks_by_segment_give_the_same_answers_at_any_length(layers, pools):
    model, rng = masked_network(*layers), np.random.default_rng(0)
    changed = masks_by_segment(model, rng.standard_normal((120, 2), np.float32))
    before, after = (Network(each.SerializeToString()) for each in (model, changed))
    assert [node.op_type for node in changed.graph.node].count("AveragePool") == pools
    for frames in (23, 40, 121, 600):
        features = rng.standard_normal((frames, 2), np.float32)
        np.testing.assert_allclose(after(features), before(features), atol=1e-5)
