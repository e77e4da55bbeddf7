"""Makes voiceprints."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamd_pipeline.decision.history import RECORDING
from streamd_pipeline.frontend.fingerprint import fingerprint_of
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


class UnusableAudio(Unenrollable):
    code = "unusable_audio"


class TwoVoices(Unenrollable):
    code = "two_voices"


class AgentVoice(Unenrollable):
    code = "agent_voice"


def models_of(profile: Profile) -> list[str]:
    """The parts that a voiceprint needs in it."""
    return [CONDITIONS, *(scorer.fingerprint for scorer in profile.scorers.values())]


def enrolment_speech(profile: Profile, recordings: Iterable[Pcm], speech_gate: bool = True) -> Pcm:
    """The first `LONGEST_S` of speech, from recordings that are trusted to hold one voice."""
    kept: list[SpeechBlock] = []
    for recording in recordings:
        extractor = Extractor({}, profile.detector if speech_gate else None)
        speech = first(LONGEST_S - audio_s(kept), extractor.whole(recording))
        require_usable(speech)
        kept += speech
    require_enough(kept)
    return audio_of(kept)


def first(most_s: float, speech: Iterable[SpeechBlock]) -> list[SpeechBlock]:
    """Reads on until the blocks hold so much audio, and no further."""
    kept, blocks = [], iter(speech)
    while most_s > 0 and (block := next(blocks, None)):
        kept.append(block)
        most_s -= seconds(len(block.audio))
    return kept


def audio_of(speech: Iterable[SpeechBlock]) -> Pcm:
    return np.concatenate([block.audio for block in speech])


def audio_s(speech: Iterable[SpeechBlock]) -> float:
    return seconds(sum(len(block.audio) for block in speech))


def require_usable(speech: Iterable[SpeechBlock]) -> None:
    if (sums := Sums({}, speech)).seconds > 1 and sums.fault is not None:
        raise UnusableAudio(sums.fault.message)


def require_enough(speech: Iterable[SpeechBlock], what: str = "speech") -> None:
    """A loop counts once."""
    if (new_s := audio_s(block for block in speech if not block.is_repeat)) < SHORTEST_S:
        raise TooLittleSpeech(
            f"only {int(new_s * 10) / 10} s of {what}, and enrolment needs {SHORTEST_S} s"
        )


def enrol(profile: Profile, speech: Pcm, speech_gate: bool = True) -> Voiceprint:
    return voiceprint_of(profile, list(profile.extractor(speech_gate).whole(speech)))


def voiceprint_of(profile: Profile, speech: Sequence[SpeechBlock]) -> Voiceprint:
    voiceprint = {
        scorer.fingerprint: scorer.enrol([block.observations[name] for block in speech])
        for name, scorer in profile.scorers.items()
    }
    return {**voiceprint, **conditions_of(Sums({}, speech)), **recording_of(speech)}


def recording_of(speech: Iterable[SpeechBlock]) -> Voiceprint:
    return {RECORDING: {"fingerprint": np.frombuffer(fingerprint_of(speech), np.uint8)}}
