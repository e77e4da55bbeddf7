"""The calls that a benchmark plays, and the voiceprints that they claim."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.bench.traffic import Script
from streamd.offline.lists import Trial, read_call, read_clip
from streamd.shipped import VOICES
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.units import SAMPLE_RATE
from streamd_pipeline.voiceprints.enrolment import Unenrollable, enrol, enrolment_speech

_MOST_TRIALS = 60


def bundled_cast() -> list[Script]:
    """Three genuine calls to one impostor's."""
    names = ("allison-enrol", "allison-call", "carlo")
    enrolment, genuine, impostor = (read_audio(VOICES / f"{name}.ogg") for name in names)
    calls = [np.roll(genuine, -at * 20 * SAMPLE_RATE) for at in range(3)]
    return [
        *(Script(enrolment, pcm, is_genuine=True) for pcm in calls),
        Script(enrolment, impostor),
    ]


def cast_of(trials: Sequence[Trial], channel: int | None = None) -> list[Script]:
    """A sample, evenly spread over the list. `channel` is the caller's, in stereo calls."""
    chosen, read = list(trials[:: -(-len(trials) // _MOST_TRIALS)]), cache(read_clip)
    shuffled = (chosen[index] for index in np.random.default_rng(0).permutation(len(chosen)))
    return [
        Script(read(t.enroll), *read_call(t.call, channel), t.truth == "genuine") for t in shuffled
    ]


def enrolled(profile: Profile, cast: Sequence[Script]) -> dict[Script, Voiceprint]:
    """Without the scripts whose enrolment is refused."""
    made: dict[int, Voiceprint] = {}
    for key, pcm in {id(script.enrolment): script.enrolment for script in cast}.items():
        with suppress(Unenrollable):
            made[key] = enrol(profile, enrolment_speech(profile, [pcm]))
    if not made:
        raise StreamdError("every enrolment was refused")
    return {script: made[id(script.enrolment)] for script in cast if id(script.enrolment) in made}
