"""Continuity: is this still the voice, and the line, of a moment ago?

The call's own speech is the reference. Every way to split it into an earlier and a recent part
is scored, on traits that add up.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.decision.fusion import Fusion
from streamd_pipeline.frontend.lpc import ORDER
from streamd_pipeline.listener import Heard
from streamd_pipeline.units import Arrays, Floats


def traits(heard: Heard) -> dict[str, Floats]:
    """A block's averages. The first two are Thévenaz's mean cepstrum and histogram."""
    sums = heard.observations["lpc"].sums
    found = {
        "mean_cepstrum": sums[1 : 1 + ORDER] / sums[0],
        "histogram": sums[1 + ORDER :] / sums[0],
        "spectrum": heard.spectrum,
    }
    if "voice" in heard.observations:
        found["voice"] = heard.observations["voice"] / heard.seconds
    return found


class ChangeDetector:
    def __init__(self, spaces: Arrays, fusion: Arrays | None) -> None:
        """`spaces` has each trait's mean, and a matrix that whitens its variation in a call."""
        kinds = [str(kind) for kind in spaces["kinds"]]
        self._spaces = {kind: (spaces[f"{kind}_mean"], spaces[f"{kind}_whiten"]) for kind in kinds}
        self._edges = np.cumsum([2, *(whiten.shape[1] for _, whiten in self._spaces.values())])
        self.width = int(self._edges[-1])
        self.names = [f"{kind}_{measure}" for kind in kinds for measure in ("gap", "cosine")]
        self.names += ["shortness", "recent_shortness", "contrast"]
        self._fusion = Fusion(fusion) if fusion else None

    def row(self, heard: Heard) -> Floats:
        """The block's seconds, then its contrast and whitened traits, times its seconds."""
        found = traits(heard)
        parts = [(found[kind] - mean) @ whiten for kind, (mean, whiten) in self._spaces.items()]
        return np.concatenate([[1, heard.contrast], *parts], dtype=np.float32) * heard.seconds

    def inputs(self, rows: Sequence[Floats] | Floats, most_splits: int) -> Floats:
        """A row of `names` for each split. The first has one block in its recent part."""
        return _compare(np.asarray(rows), self._edges, min(most_splits, len(rows) - 1))

    def llrs(self, rows: Sequence[Floats] | Floats, most_splits: int) -> Floats:
        """For each split, the evidence that the two parts are different people."""
        assert self._fusion is not None
        return self._fusion.llrs(self.inputs(rows, most_splits))


@njit(cache=True, fastmath=True, nogil=True)
def _compare(rows: Floats, edges: NDArray[np.int64], splits: int) -> Floats:
    kinds = len(edges) - 1
    inputs = np.empty((splits, 2 * kinds + 3))
    earlier, recent = np.zeros_like(rows[0]), np.zeros_like(rows[0])
    for row in rows:
        for index in range(len(row)):
            earlier[index] += row[index]
    for split in range(splits):
        row = rows[-1 - split]
        for index in range(len(row)):
            recent[index] += row[index]
            earlier[index] -= row[index]
        recent_s, earlier_s = recent[0], earlier[0]
        noise = 1 / recent_s + 1 / earlier_s  # the variance of a difference between two averages
        for kind in range(kinds):
            new, old = recent[edges[kind] : edges[kind + 1]], earlier[edges[kind] : edges[kind + 1]]
            new_new = old_old = new_old = np.float32(1e-9)
            for index in range(len(new)):
                new_new += new[index] * new[index]
                old_old += old[index] * old[index]
                new_old += new[index] * old[index]
            gap = new_new / recent_s**2 + old_old / earlier_s**2
            gap -= 2 * new_old / (recent_s * earlier_s)
            inputs[split, 2 * kind] = np.log(max(gap, 1e-3) / noise)
            inputs[split, 2 * kind + 1] = new_old / np.sqrt(new_new * old_old)
        inputs[split, -3] = np.log(noise)
        inputs[split, -2] = 1 / (recent_s + 0.5)
        inputs[split, -1] = (recent[1] + earlier[1]) / (recent_s + earlier_s)
    return inputs
