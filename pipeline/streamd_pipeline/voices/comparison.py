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
        self._spaces = {kind: (spaces[f"{kind}_mean"], spaces[f"{kind}_whiten"]) for kind in kinds}
        self._edges = np.cumsum([2, *(whiten.shape[1] for _, whiten in self._spaces.values())])
        self.names = [f"{kind}_{measure}" for kind in kinds for measure in ("gap", "cosine")]
        self.names += ["shortness", "recent_shortness", "contrast"]
        self._fusion = Fusion(fusion) if fusion else None

    def row(self, block: SpeechBlock) -> Floats:
        """The block's seconds, then its contrast and whitened traits, times its seconds."""
        found = traits(block)
        parts = [(found[kind] - mean) @ whiten for kind, (mean, whiten) in self._spaces.items()]
        return np.concatenate([[1, block.contrast], *parts], dtype=np.float32) * block.seconds

    def inputs(self, recent: Floats, earlier: Floats) -> Floats:
        """A row of `names` for each pair of rows. Each of those is a sum of blocks' rows."""
        return _compare(recent, earlier, self._edges)

    def llrs(self, recent: Floats, earlier: Floats) -> Floats:
        """For each pair of rows, the evidence that they are different people."""
        assert self._fusion is not None
        return self._fusion.llrs(self.inputs(recent, earlier))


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
