"""Makes voiceprints."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamd_pipeline.listener import Heard, Listener
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import Arrays, Pcm, seconds

SHORTEST_S = 10
LONGEST_S = 90

Voiceprint = Mapping[str, Arrays]
"""One part for each scorer, by the fingerprint of the model that made it, and `CONDITIONS`."""

CONDITIONS = "conditions"


class TooLittleSpeech(ValueError):
    def __init__(self, speech_s: float) -> None:
        super().__init__(
            f"only {int(speech_s * 10) / 10} s of speech, and enrolment needs {SHORTEST_S} s"
        )


def models_of(profile: Profile) -> list[str]:
    """The parts that its voiceprints have."""
    return [CONDITIONS, *(scorer.fingerprint for scorer in profile.scorers.values())]


def enrolment_speech(profile: Profile, recordings: Iterable[Pcm], speech_gate: bool = True) -> Pcm:
    return np.concatenate(speech_by_recording(profile, recordings, speech_gate))


def speech_by_recording(
    profile: Profile, recordings: Iterable[Pcm], speech_gate: bool
) -> list[Pcm]:
    """The first `LONGEST_S` of speech, which is what has to be kept. A loop counts once."""
    kept: list[list[Pcm]] = []
    speech_s = new_s = 0.0
    for recording in recordings:
        kept.append([])
        for heard in Listener({}, profile.detector if speech_gate else None).whole(recording):
            kept[-1].append(heard.audio)
            speech_s += seconds(len(heard.audio))
            new_s += 0 if heard.repeats_s else seconds(len(heard.audio))
            if speech_s >= LONGEST_S:
                break
        if speech_s >= LONGEST_S:
            break
    if new_s < SHORTEST_S:
        raise TooLittleSpeech(new_s)
    return [np.concatenate(blocks) for blocks in kept if blocks]


def enrol(profile: Profile, speech: Pcm, speech_gate: bool = True) -> Voiceprint:
    return voiceprint_of(profile, list(profile.listener(speech_gate).whole(speech)))


def voiceprint_of(profile: Profile, speech: Sequence[Heard]) -> Voiceprint:
    voiceprint = {
        scorer.fingerprint: scorer.enrol([heard.observations[name] for heard in speech])
        for name, scorer in profile.scorers.items()
    }
    durations = [heard.seconds for heard in speech]
    contrast = np.average([heard.contrast for heard in speech], weights=durations)
    return voiceprint | {CONDITIONS: {"seconds": np.sum(durations), "contrast": contrast}}
