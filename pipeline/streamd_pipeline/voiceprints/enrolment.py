"""Makes voiceprints."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import CONDITIONS, Voiceprint, conditions_of
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import Pcm, seconds

SHORTEST_S = 10
LONGEST_S = 90


class Unenrollable(ValueError):
    code: str
    """The error code that users see."""


class TooLittleSpeech(Unenrollable):
    code = "too_little_speech"

    def __init__(self, speech_s: float) -> None:
        super().__init__(
            f"only {int(speech_s * 10) / 10} s of speech, and enrolment needs {SHORTEST_S} s"
        )


class UnusableAudio(Unenrollable):
    code = "unusable_audio"


def models_of(profile: Profile) -> list[str]:
    """The parts that its voiceprints have."""
    return [CONDITIONS, *(scorer.fingerprint for scorer in profile.scorers.values())]


def enrolment_speech(profile: Profile, recordings: Iterable[Pcm], speech_gate: bool = True) -> Pcm:
    return np.concatenate(speech_by_recording(profile, recordings, speech_gate))


def speech_by_recording(
    profile: Profile, recordings: Iterable[Pcm], speech_gate: bool
) -> list[Pcm]:
    """The first `LONGEST_S` of speech, which is what has to be kept. A loop counts once."""
    kept: list[list[SpeechBlock]] = []
    speech_s = 0.0
    for recording in recordings:
        kept.append([])
        for block in Extractor({}, profile.detector if speech_gate else None).whole(recording):
            kept[-1].append(block)
            if (speech_s := speech_s + seconds(len(block.audio))) >= LONGEST_S:
                break
        if (sums := Sums({}, kept[-1])).seconds > 1 and sums.fault is not None:
            raise UnusableAudio(sums.fault.message)
        if speech_s >= LONGEST_S:
            break
    new_s = seconds(sum(len(b.audio) for blocks in kept for b in blocks if not b.is_repeat))
    if new_s < SHORTEST_S:
        raise TooLittleSpeech(new_s)
    return [np.concatenate([block.audio for block in blocks]) for blocks in kept if blocks]


def enrol(profile: Profile, speech: Pcm, speech_gate: bool = True) -> Voiceprint:
    return voiceprint_of(profile, list(profile.extractor(speech_gate).whole(speech)))


def voiceprint_of(profile: Profile, speech: Sequence[SpeechBlock]) -> Voiceprint:
    voiceprint = {
        scorer.fingerprint: scorer.enrol([block.observations[name] for block in speech])
        for name, scorer in profile.scorers.items()
    }
    return voiceprint | conditions_of(Sums({}, speech))
