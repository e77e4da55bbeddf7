"""Are two stretches of a call by different people? A quick answer, from traits that add up."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.frontend.lpc import ORDER
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.networks import SmallNetwork
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.scoring.thevenaz import Thevenaz
from streamd_pipeline.units import Arrays, Floats


def traits(block: SpeechBlock) -> dict[str, Floats]:
    """A block's averages. The first two are Thévenaz's mean cepstrum and histogram."""
    sums = block.observations[Thevenaz.name].sums
    found = {
        "mean_cepstrum": sums[1 : 1 + ORDER] / sums[0],
        "histogram": sums[1 + ORDER :] / sums[0],
        "spectrum": block.spectrum,
    }
    if SmallNetwork.name in block.observations:
        found[SmallNetwork.name] = block.observations[SmallNetwork.name] / block.seconds
    return found


class Comparer:
    def __init__(self, spaces: Arrays, fusion: Arrays | None) -> None:
        """`spaces` has each trait's mean, and a matrix that whitens its variation in a call."""
        kinds = [str(kind) for kind in spaces["kinds"]]
        whitens = [spaces[f"{kind}_whiten"] for kind in kinds]
        self._kinds, self._edges = kinds, np.cumsum([2, *(whiten.shape[1] for whiten in whitens)])
        self._spaces = (
            np.concatenate([spaces[f"{kind}_mean"] for kind in kinds], dtype=np.float32),
            np.concatenate([whiten.ravel() for whiten in whitens], dtype=np.float32),
            np.cumsum([0, *map(len, whitens)]),
        )
        self.names = [f"{kind}_{measure}" for kind in kinds for measure in ("gap", "cosine")]
        self.names += ["shortness", "recent_shortness", "contrast"]
        self._fusion = Fusion(fusion) if fusion else None

    def row(self, block: SpeechBlock) -> Floats:
        """The block's seconds, then its contrast and whitened traits, times its seconds."""
        found = traits(block)
        values = np.concatenate([found[kind] for kind in self._kinds])
        return _row(values, block.seconds, block.contrast, *self._spaces, self._edges)

    def inputs(self, recent: Floats, earlier: Floats) -> Floats:
        """A row of `names` for each pair of rows. Each of those is a sum of blocks' rows."""
        return _compare(recent, earlier, self._edges)

    def llrs(self, recent: Floats, earlier: Floats) -> Floats:
        """For each pair of rows, the evidence that they are different people."""
        assert self._fusion is not None
        return self._fusion.llrs(self.inputs(recent, earlier))


@njit(cache=True, fastmath=True, nogil=True)
def _row(
    values: Floats,
    seconds: float,
    contrast: float,
    means: Floats,
    whitens: Floats,
    value_edges: NDArray[np.int64],
    edges: NDArray[np.int64],
) -> Floats:
    """The traits' values, means and matrices each lie end to end."""
    row, at = np.zeros(edges[-1], np.float32), 0
    row[0], row[1] = 1, contrast
    for kind in range(len(edges) - 1):
        whitened = row[edges[kind] : edges[kind + 1]]
        for axis in range(value_edges[kind], value_edges[kind + 1]):
            centred, weights = np.float32(values[axis] - means[axis]), whitens[at:]
            for column in range(len(whitened)):
                whitened[column] += centred * weights[column]
            at += len(whitened)
    row *= np.float32(seconds)
    return row


@njit(cache=True, fastmath=True, nogil=True)
def _compare(recents: Floats, earliers: Floats, edges: NDArray[np.int64]) -> Floats:
    kinds = len(edges) - 1
    inputs = np.empty((len(recents), 2 * kinds + 3), np.float32)
    for pair in range(len(recents)):
        recent, earlier = recents[pair], earliers[pair]
        recent_s, earlier_s = recent[0], max(earlier[0], np.float32(1e-3))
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
            inputs[pair, 2 * kind] = np.log(max(gap, 1e-3) / noise)
            inputs[pair, 2 * kind + 1] = new_old / np.sqrt(new_new * old_old)
        inputs[pair, -3] = np.log(noise)
        inputs[pair, -2] = 1 / (recent_s + 0.5)
        inputs[pair, -1] = (recent[1] + earlier[1]) / (recent_s + earlier_s)
    return inputs
