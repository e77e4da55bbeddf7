"""One voice against many (Thévenaz, section 1.3): a quick shortlist, then the full evidence."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streamd_pipeline.decision.evidence import Claim, Evidence
from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.decision.judge import ACCEPT_S, caution
from streamd_pipeline.decision.thresholds import level
from streamd_pipeline.enrolment import Voiceprint
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS
from streamd_pipeline.units import BLOCK_S, Floats

_NEAR_NATS = 3.0


class Probe:
    """The speech of the voice that is searched for."""

    def __init__(self, profile: Profile, speech: Sequence[Heard], guest: Guest) -> None:
        self._profile, self._speech, self._guest = profile, speech, guest

    def nearest(self, directions: Floats, count: int) -> list[int]:
        """The rows most like it, in no order. Each row is a `direction` of the best scorer."""
        name, scorer = self._profile.best
        if name == "guest":
            heard = scorer.direction({"embedding": self._guest.embedding})
        else:
            heard = scorer.direction(scorer.enrol([h.observations[name] for h in self._speech]))
        count = min(count, len(directions))
        rows: list[int] = np.argpartition(directions @ heard, -count)[-count:].tolist()
        return rows

    def weigh(self, voiceprint: Voiceprint) -> tuple[float, float]:
        """The log-likelihood ratio, and what is left of it to hold against `threshold`."""
        evidence = Evidence(self._profile, Claim(self._profile, voiceprint), self._speech)
        llr = evidence.llr(self._guest)
        return llr, llr - caution(evidence.seconds) if evidence.seconds >= ACCEPT_S else -math.inf


def threshold(profile: Profile, share: float, voices: int) -> float:
    """Passed by this share of strangers in all, when each is compared with so many voices."""
    # The table is for a voice of the same sex and a whole call's looks: about three of these.
    return level(profile.parts["thresholds"]["accept"], share / max(1, voices / 3))


class Watchlist:
    """Immutable, and shared by the calls of one profile."""

    def __init__(self, profile: Profile, voices: Mapping[str, Voiceprint], false_alarm: float):
        self._profile, self._voices = profile, list(voices.items())
        scorer = profile.best[1]
        self._directions = np.array(
            [scorer.direction(voiceprint[scorer.fingerprint]) for voiceprint in voices.values()]
        )
        self._threshold = threshold(profile, false_alarm, len(voices))

    def __len__(self) -> int:
        return len(self._voices)

    def nearest(self, speech: Sequence[Heard], guest: Guest, looks: float) -> tuple[str, float]:
        """An id, and the nats by which it is a hit. The guest is asked more if that may tell."""
        guest = (guest if guest.is_ready else guest.ask()).twin()
        name, spare_nats = self._best(speech, guest, looks)
        has_heard_little = guest.seconds < 1.5 * CHUNK_BLOCKS * BLOCK_S
        is_near = -_NEAR_NATS * (2 if has_heard_little else 1) < spare_nats < 0
        if is_near and guest.unasked_blocks >= CHUNK_BLOCKS:
            return self._best(speech, guest.ask(catch_up=True), looks)
        return name, spare_nats

    def _best(self, speech: Sequence[Heard], guest: Guest, looks: float) -> tuple[str, float]:
        probe = Probe(self._profile, speech, guest)
        name, voiceprint = self._voices[probe.nearest(self._directions, 1)[0]]
        return name, probe.weigh(voiceprint)[1] - math.log(looks) - self._threshold
