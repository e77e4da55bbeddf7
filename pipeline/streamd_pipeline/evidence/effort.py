"""When a voice is worth more work: the more that is known of it, the less new speech changes."""

from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S, CHUNK_BLOCKS

_LONGEST_UNHEARD_BLOCKS, _LONGEST_UNSCORED_BLOCKS = 8 * CHUNK_BLOCKS, 4


def should_embed(
    embedded_s: float, unheard_s: float, llr: float | None, is_urgent: bool, tuning: Tuning
) -> bool:
    """Whether to run the large network, which has heard `embedded_s` of the voice before.

    It `is_urgent` when the voice may have taken the phone from the claimed person.
    """
    embedded, unheard = round(embedded_s / BLOCK_S), round(unheard_s / BLOCK_S)
    if embedded < CHUNK_BLOCKS or llr is None:  # the first chunk is heard again as it fills
        step = 1 if is_urgent and abs(llr or 0) < 2 * tuning.sure_nats else CHUNK_BLOCKS // 2
        return unheard >= min(step, CHUNK_BLOCKS - embedded) and embedded + unheard > 1
    wait = max(CHUNK_BLOCKS, embedded * _patience(llr, tuning))
    return unheard >= min(wait, _LONGEST_UNHEARD_BLOCKS)


def should_score(scored_s: float, unscored_s: float, llr: float, tuning: Tuning) -> bool:
    """Whether to work out the ratio again, with what the cheap scorers have heard since."""
    wait = scored_s / BLOCK_S * _patience(llr, tuning) / CHUNK_BLOCKS
    return unscored_s / BLOCK_S + 0.5 > min(wait, _LONGEST_UNSCORED_BLOCKS)


def _patience(llr: float, tuning: Tuning) -> float:
    """New speech is let go by until it is this share of the old."""
    return tuning.patience + max(0, abs(llr) - tuning.sure_nats)
