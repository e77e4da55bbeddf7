"""Files that a crash cannot leave half written, and that only their owner can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file to fill, which then takes the place of `path`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        new = Path(folder, "new")
        new.touch(mode=0o600)
        yield new
        _sync(new)
        new.replace(path)
    _sync(path.parent)


def write_whole(path: Path, data: bytes) -> Path:
    with replacing(path) as new:
        new.write_bytes(data)
    return path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
