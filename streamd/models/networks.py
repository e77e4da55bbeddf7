"""ONNX files that end with their own checksum.

A network with damaged weights still runs, and may then give every voice the same answer.
"""

import hashlib
import re
from pathlib import Path

import numpy as np

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.shipped import SHIPPED
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.frontend.spectrum import BANDS

# Protobuf for one more metadata entry, up to its value of 64 hex digits. The file stays valid ONNX.
_CHECKSUM_ENTRY = b"\x72\x52\x0a\x0estreamd_sha256\x12\x40"
_ENTRY_BYTES = len(_CHECKSUM_ENTRY) + 64
_BLANK = re.compile(rb"\x00{1024}|\xff{1024}")  # our networks hold at most 768 zeros in a row
_LARGEST_ANSWER = 1e4


def save_network(path: Path, model: bytes) -> Path:
    return write_whole(path, model + _entry(model))


def verified(data: bytes) -> bytes | None:
    """The network as it was given to `save_network`, if the file ends with the right checksum."""
    model = data[:-_ENTRY_BYTES]
    return model if data[-_ENTRY_BYTES:] == _entry(model) else None


def read_network(path: Path) -> bytes:
    """One of our own networks, which take log bands. A site's file need not have a checksum."""
    data = path.read_bytes()
    if model := verified(data):
        return model
    if path.parent == SHIPPED or _CHECKSUM_ENTRY in data:
        raise damaged(path, "its checksum is wrong")
    if _BLANK.search(data):
        raise damaged(path, "a stretch of it is blank")
    try:
        answer = Network(data)(np.random.default_rng(0).standard_normal((48, BANDS), np.float32))
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise damaged(path, str(error)) from None
    if not np.abs(answer).max() < _LARGEST_ANSWER:
        raise damaged(path, "its answers are out of range")
    return data


def damaged(path: Path, cause: str) -> StreamdError:
    remedy = "reinstall streamd" if path.parent == SHIPPED else "restore it, or make it again"
    return StreamdError(f"{path} is damaged, or is not a streamd model ({cause}); {remedy}")


def _entry(model: bytes) -> bytes:
    return _CHECKSUM_ENTRY + hashlib.sha256(model).hexdigest().encode()
