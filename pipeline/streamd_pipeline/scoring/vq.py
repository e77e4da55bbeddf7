"""Vector quantisation and H-means (Thévenaz, section 3.2)."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.units import Floats

_MAX_ITERATIONS = 300  # H-means converges long before; rounding could in principle make it cycle


@njit(cache=True, fastmath=True, nogil=True)
def quantise(vectors: Floats, words: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Each vector's nearest word, and the Euclidean distance to it. Both inputs are float32."""
    columns = np.ascontiguousarray(words.T)
    nearest, errors = np.empty(len(vectors), np.int64), np.empty(len(vectors), np.float32)
    squares = np.empty(len(words), np.float32)
    # Floats that are not negative sort like their bits, and an integer minimum vectorises.
    bits = squares.view(np.int32)
    for index in range(len(vectors)):
        squares[:] = 0
        for axis in range(len(columns)):
            value, column = vectors[index, axis], columns[axis]
            for word in range(len(words)):
                difference = column[word] - value
                squares[word] += difference * difference
        least = bits[0]
        for word in range(len(words)):
            least = min(least, bits[word])
        word = 0
        while bits[word] != least:
            word += 1
        nearest[index], errors[index] = word, np.sqrt(squares[word])
    return nearest, errors


def hmeans(vectors: Floats, start: Floats) -> Floats:
    """Equations 15 to 17. An empty class moves to the vector that is worst represented."""
    words, previous = start.copy(), None
    for _ in range(_MAX_ITERATIONS):
        nearest, errors = quantise(vectors, words)
        if previous is not None and np.array_equal(nearest, previous):
            break
        previous = nearest
        counts = np.bincount(nearest, minlength=len(words))
        sums = np.column_stack([np.bincount(nearest, axis, len(words)) for axis in vectors.T])
        words = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
        empty = np.flatnonzero(counts == 0)
        if len(empty):
            words[empty] = vectors[np.resize(np.argsort(-errors), len(empty))]
    return words


def common_start(utterances: Sequence[Floats], size: int) -> Floats:
    """The three steps of section 3.2.2, which give every utterance the same first partition."""
    kept = []
    for vectors in utterances:
        words = hmeans(vectors, _first_distinct(vectors, size))
        kept.append(words[quantise(np.ascontiguousarray(vectors[::10]), words)[0]])
    amalgam = np.concatenate(kept)
    return hmeans(amalgam, _first_distinct(amalgam, size))


def _first_distinct(vectors: Floats, size: int) -> Floats:
    """Quantised vectors repeat, so the paper's "first vectors" are taken without repeats."""
    first = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    return vectors[np.resize(first, size)]
