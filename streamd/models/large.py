"""Loads the accurate profile's large network, and keeps a faster copy of it in the cache."""

import logging
from contextlib import suppress
from pathlib import Path

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.hub import PULLED_FILE, is_damaged_copy
from streamd.models.networks import save_network, verified
from streamd_pipeline.scoring.networks import PROBE_KEY, LargeNetwork
from streamd_pipeline.scoring.scorer import fingerprint
from streamd_pipeline.units import Arrays

log = logging.getLogger(__name__)


def large_path(settings: Settings) -> Path:
    if settings.model:
        return Path(settings.model).expanduser()
    return settings.folder.models / PULLED_FILE


def load_large(settings: Settings, known: Arrays | None) -> LargeNetwork:
    """`known` is what a profile recorded of the network that it was calibrated with."""
    if not (path := large_path(settings)).is_file():
        raise StreamdError(
            f"the accurate profile needs a network, and there is none at {path}; "
            "run `streamd models pull`, or name a file in STREAMD_MODEL"
        )
    model = path.read_bytes()
    if is_damaged_copy(model):
        raise StreamdError(f"{path} is damaged (its checksum is wrong); run `streamd models pull`")
    cached = settings.folder.create() / "cache" / f"{fingerprint('int8-2', model)}.onnx"
    return LargeNetwork(
        _read_cache(cached) or _fill_cache(cached, path, model), known, is_copy=True
    )


def _read_cache(path: Path) -> bytes | None:
    with suppress(OSError):
        if faster := verified(path.read_bytes()):
            return faster
        log.warning("%s does not end with the right checksum, so it is made again", path)
    return None


def _fill_cache(path: Path, source: Path, model: bytes) -> bytes:
    import onnx

    from streamd.models.int8 import example_speech, quantised

    try:
        large = LargeNetwork(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise StreamdError(f"{source} is not a usable speaker network: {error}") from None
    copy = onnx.load_from_string(quantised(model, [large.banks(pcm) for pcm in example_speech()]))
    copy.metadata_props.add(key=PROBE_KEY, value=large.probe.astype("float32").tobytes().hex())
    faster: bytes = copy.SerializeToString()
    try:
        save_network(path, faster)
    except OSError as error:
        log.warning("could not write %s (%s), so the next start makes it again", path, error)
    return faster
