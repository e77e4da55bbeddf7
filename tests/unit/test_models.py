"""Damaged models are refused or made again, and making a network faster keeps its answers."""

import numpy as np
import onnx
import pytest

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host import hub
from streamd.models import SHIPPED, load_profile, read_parts
from streamd.models.arrays import pack, unpack
from streamd.models.int8 import pool_by_matrix
from streamd.models.large import load_large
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


def pooling_network(*stages):
    """Each stage keeps every nth frame from an offset on, and pools that ten times."""
    lines, means = ["frames = Transpose<perm = [0, 2, 1]>(x)"], []
    for stage, (offset, step, kernel) in enumerate(stages):
        limits = {"start": offset, "end": 9999, "axis": 2, "step": step}
        lines += [f"{key}{stage} = Constant<value_ints = [{n}]>()" for key, n in limits.items()]
        lines.append(f"s{stage}_0 = Slice(frames, {', '.join(f'{key}{stage}' for key in limits)})")
        for n in range(10):
            settings = f"kernel_shape = [{kernel}], strides = [{kernel}], ceil_mode = 1"
            lines.append(f"p{stage}_{n} = AveragePool<{settings}>(s{stage}_{n})")
            lines.append(f"s{stage}_{n + 1} = Sin(s{stage}_{n})")
            means.append(f"p{stage}_{n}")
    lines.append(f"y = Concat<axis = 2>({', '.join(means)})")
    body = "\n".join(lines)
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        pools (float[n, t, 4] x) => (float[n, 4, m] y) {{ {body} }}""")


@pytest.mark.parametrize(
    "stages",
    [
        [(0, 1, 10)],
        [(0, 1, 10), (0, 2, 10)],
        [(0, 2, 10), (1, 2, 10)],  # of one length only when the input's is even
        [(0, 1, 10), (0, 1, 7)],
    ],
)
def test_pooling_by_matrix_gives_the_same_answers_at_any_length(stages):
    model, rng = pooling_network(*stages), np.random.default_rng(0)
    before = Network(model.SerializeToString())
    pool_by_matrix(model, rng.standard_normal((120, 4), np.float32))
    after = Network(model.SerializeToString())
    assert [node.op_type for node in model.graph.node].count("AveragePool") == len(stages)
    for frames in (23, 40, 121, 600):
        features = rng.standard_normal((frames, 4), np.float32)
        np.testing.assert_allclose(after(features), before(features), atol=1e-5)
