"""When a voice is worth more work: the more that is known of it, the less new speech changes.

The thresholds play no part, so a call's evidence is the same whatever level it is held to.
"""

from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S, CHUNK_BLOCKS

_CHUNK_S = CHUNK_BLOCKS * BLOCK_S
_LONGEST_UNHEARD_S, _LONGEST_UNSCORED_S = 8 * _CHUNK_S, 4 * BLOCK_S


def should_embed(embedded_s: float, unheard_s: float, llr: float | None, is_rival: bool, tuning: Tuning) -> bool:
    """Whether to run the large network, which has heard `embedded_s` of the voice before."""
    if is_rival and embedded_s < QUICK and abs(llr or 0) < 7:
        return embedded_s + unheard_s > 1.5 * BLOCK_S
    if llr is None:
        return unheard_s > FIRST * BLOCK_S
    if embedded_s < _CHUNK_S - BLOCK_S / 2:  # a chunk that is not full is heard again when it is
        return embedded_s + unheard_s > _CHUNK_S - BLOCK_S / 2
    wait_s = embedded_s * _patience(llr, tuning)
    return unheard_s > min(max(wait_s, _CHUNK_S), _LONGEST_UNHEARD_S) - BLOCK_S / 2


def should_score(scored_s: float, unscored_s: float, llr: float, tuning: Tuning) -> bool:
    """Whether to work out the ratio again, with what the cheap scorers have heard since."""
    wait_s = scored_s * _patience(llr, tuning) / CHUNK_BLOCKS
    return unscored_s > min(wait_s, _LONGEST_UNSCORED_S) - BLOCK_S / 2


def _patience(llr: float, tuning: Tuning) -> float:
    """New speech is let go by until it is this share of the old."""
    return BASE + SLOPE * max(0, abs(llr) - tuning.sure_nats)
QUICK, FIRST, BASE, SLOPE = 1.8, 2.5, 0.25, 1.0
