"""A set of calls, with a profile that has not heard their speakers, and the pairs they offer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streamd_pipeline.decision.evidence import Claim
from streamd_pipeline.enrolment import voiceprint_of
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile

ENROLMENT_BLOCKS = (15, 24, 48, 48, 48, 96)
"""From the shortest enrolment allowed to a minute, and most often about 30 s."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One recorded call. `line` is empty if it is not known."""

    speaker: str
    session: str
    sex: str
    line: str
    speech: Sequence[Heard]


class Fold:
    """Strangers are a whole group, such as an accent, that no model or back end has heard."""

    def __init__(
        self,
        profile: Profile,
        samples: Sequence[Sample],
        rng: np.random.Generator,
        are_strangers: bool = False,
    ) -> None:
        self.are_strangers, self.same_line = are_strangers, 0.6 if are_strangers else 0.2
        self.profile, self.samples, self._rng = profile, samples, rng
        self._claims: dict[tuple[Sample, int], Claim] = {}
        self.enrollable = [s for s in samples if len(s.speech) >= ENROLMENT_BLOCKS[0]]

    def claim(self, sample: Sample) -> Claim:
        blocks = min(int(self._rng.choice(ENROLMENT_BLOCKS)), len(sample.speech))
        if (sample, blocks) not in self._claims:
            if len(self._claims) > 500:
                self._claims.clear()
            voiceprint = voiceprint_of(self.profile, sample.speech[:blocks])
            self._claims[sample, blocks] = Claim(self.profile, voiceprint)
        return self._claims[sample, blocks]

    def genuine(self, enrolled: Sample, unlike: Sample | None = None) -> Sample | None:
        """The same speaker in another sitting, and on another line than `unlike`."""
        return self._pick(
            lambda sample: (
                sample.speaker == enrolled.speaker
                and sample.session != enrolled.session
                and sample is not unlike
                and not (unlike and unlike.line and sample.line == unlike.line)
            )
        )

    def impostor(self, victim: Sample, same_line: float) -> Sample | None:
        """Someone of the same sex, with this chance of being on the victim's line."""

        def could_pass(sample: Sample) -> bool:
            return sample.speaker != victim.speaker and sample.sex == victim.sex

        if self._rng.random() < same_line:
            return self._pick(lambda sample: could_pass(sample) and sample.line == victim.line)
        return self._pick(could_pass)

    def _pick(self, suits: Callable[[Sample], bool]) -> Sample | None:
        suited = [sample for sample in self.samples if suits(sample)]
        return suited[self._rng.integers(len(suited))] if suited else None
