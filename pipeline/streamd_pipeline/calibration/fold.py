"""A set of calls, with a profile that has not heard their speakers, and the pairs they offer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Claim, Voiceprint
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.voiceprints.enrolment import voiceprint_of

ENROLMENT_BLOCKS = (15, 24, 48, 48, 48, 96)
"""From the shortest enrolment allowed to a minute, and most often about 30 s."""


class TooFewCalls(ValueError):
    pass


@dataclass(frozen=True, eq=False)
class Sample:
    """One recorded call. `line` is empty if it is not known."""

    speaker: str
    session: str
    sex: str
    line: str
    speech: Sequence[SpeechBlock]
    _voiceprints: dict[int, Voiceprint] = field(default_factory=dict, init=False, repr=False)

    def voiceprint(self, profile: Profile, blocks: int) -> Voiceprint:
        """From its first blocks. Back ends play no part in it, so every fold can share it."""
        blocks = min(blocks, len(self.speech))
        if blocks not in self._voiceprints:
            self._voiceprints[blocks] = voiceprint_of(profile, self.speech[:blocks])
        return self._voiceprints[blocks]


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
        self.enrollable = [s for s in samples if len(s.speech) >= ENROLMENT_BLOCKS[0]]

    def claim(self, sample: Sample) -> Claim:
        blocks = int(self._rng.choice(ENROLMENT_BLOCKS))
        return Claim(self.profile.scorers, sample.voiceprint(self.profile, blocks))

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

    def of_another_sex(self, victim: Sample) -> Sample | None:
        return self._pick(lambda sample: sample.sex != victim.sex)

    def _pick(self, suits: Callable[[Sample], bool]) -> Sample | None:
        suited = [sample for sample in self.samples if suits(sample)]
        return suited[self._rng.integers(len(suited))] if suited else None


def rounds(
    folds: Sequence[Fold], count: int, track: Track, task: str
) -> Iterator[tuple[Fold, Sample]]:
    """Each call that can be enrolled from, equally often: `count` in all, or fewer of strangers."""
    for are_strangers, wanted in ((False, count), (True, count // 3)):
        chosen = [fold for fold in folds if fold.are_strangers == are_strangers]
        calls = [(fold, sample) for fold in chosen for sample in fold.enrollable]
        wanted = min(wanted, 20 * len({sample for _, sample in calls}))
        for index in track(range(wanted), task) if wanted else ():
            yield calls[index * len(calls) // wanted]
