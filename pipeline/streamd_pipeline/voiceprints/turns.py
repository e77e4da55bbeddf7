"""Sorts the blocks of a whole recording into groups that sound alike, turn by turn.

It uses only the quick comparison, and errs towards too many groups: one lively voice may fill
several. The stretch that is least like the rest of its group starts a new one, all blocks are
dealt out again, and so on until no stretch stands out.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.units import Floats
from streamd_pipeline.voices.comparison import Comparer

Labels = NDArray[np.int64]

_MOST_GROUPS, _MOST_ROUNDS = 8, 6
_STRETCH_BLOCKS = (2, 3, 5, 8)


def group(comparer: Comparer, rows: Floats, change_nats: float) -> Labels:
    """Each block's group, numbered from 0. `rows` are the comparer's, in the order spoken."""
    labels, is_tried = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    for _ in range(_MOST_GROUPS - 1):
        nats, stretch = _oddest_stretch(comparer, rows, labels, is_tried)
        if nats < 0:
            break
        is_tried[stretch] = True
        labels[stretch] = labels.max() + 1
        for _ in range(_MOST_ROUNDS):
            path = _likeliest_path(likenesses(comparer, rows, labels), change_nats)
            before, labels = labels, np.unique(path, return_inverse=True)[1]
            if np.array_equal(before, labels):
                break
    return _joined(comparer, rows, labels, -change_nats)


def oddest_blocks(comparer: Comparer, rows: Floats, count: int) -> Labels:
    """Group 1 has so many blocks, each as unlike the rest as can be. Group 0 has the rest."""
    labels = np.zeros(len(rows), np.int64)
    labels[np.argsort(likenesses(comparer, rows, labels)[:, 0])[:count]] = 1
    return labels


def likenesses(comparer: Comparer, rows: Floats, labels: Labels) -> Floats:
    """Blocks by groups: the evidence that the block is by the voice of the group's other blocks."""
    columns = []
    for label in range(labels.max() + 1):
        own = rows * (labels == label)[:, None]
        others = own.sum(0) - own
        columns.append(np.where(others[:, 0] > 1e-3, -comparer.llrs(rows, others), 0))
    return np.stack(columns, 1)


def _oddest_stretch(
    comparer: Comparer, rows: Floats, labels: Labels, is_tried: NDArray[np.bool_]
) -> tuple[float, Labels]:
    """The evidence that it is not by the voice of the rest of its group, and its blocks."""
    best = -np.inf, labels[:0]
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        total, fresh = rows[members].sum(0), members[~is_tried[members]]
        running = np.cumsum([np.zeros_like(total), *rows[fresh]], axis=0)
        for size in (size for size in _STRETCH_BLOCKS if 2 * size <= len(fresh)):
            stretches = running[size:] - running[:-size]
            llrs = comparer.llrs(stretches, total - stretches)
            if llrs.max() > best[0]:
                best = float(llrs.max()), fresh[llrs.argmax() :][:size]
    return best


def _joined(comparer: Comparer, rows: Floats, labels: Labels, least_nats: float) -> Labels:
    """Joins the two most alike of the groups, until all are `least_nats` apart."""
    while labels.max():
        sums = np.array([rows[labels == label].sum(0) for label in range(labels.max() + 1)])
        smaller, larger = np.argsort(sums[:, 0])[np.array(np.triu_indices(len(sums), 1))]
        llrs = comparer.llrs(sums[smaller], sums[larger])
        if llrs[pair := llrs.argmin()] >= least_nats:
            break
        labels[labels == smaller[pair]] = larger[pair]
        labels = np.unique(labels, return_inverse=True)[1]
    return labels


@njit(cache=True, nogil=True)
def _likeliest_path(nats: Floats, change_nats: float) -> Labels:
    """Viterbi's search through blocks by groups, where each change of group has these log odds."""
    totals, path = nats.astype(np.float64), np.empty(len(nats), np.int64)
    for block in range(1, len(nats)):
        totals[block] += np.maximum(totals[block - 1], totals[block - 1].max() + change_nats)
    path[-1] = totals[-1].argmax()
    for block in range(len(nats) - 2, -1, -1):
        stays = totals[block, path[block + 1]] >= totals[block].max() + change_nats
        path[block] = path[block + 1] if stays else totals[block].argmax()
    return path
