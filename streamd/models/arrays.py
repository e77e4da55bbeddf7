"""Named arrays as bytes: NumPy's .npz, and never a pickle."""

import io

import numpy as np

from streamd_pipeline.units import Arrays


def pack(arrays: Arrays) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def unpack(data: bytes) -> Arrays:
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        return dict(file)
