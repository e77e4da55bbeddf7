"""Calibrates a profile on a site's calls."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.models import load_profile, save_profile
from streamd.offline.lists import Entry, read_clip, read_recordings
from streamd.offline.progress import track
from streamd_pipeline.calibration.calibrate import Calibrated, calibrate
from streamd_pipeline.calibration.fold import Sample, TooFewCalls
from streamd_pipeline.profile import Profile
from streamd_pipeline.training.corpus import pitch_hz
from streamd_pipeline.units import Pcm

_MOST_CALLS, _MOST_BLOCKS = 1500, 120
_LOW_VOICE_HZ = 160

_Calls = Iterable[tuple[Entry, Pcm]]


def calibrate_site(
    source: Path, settings: Settings, channel: int | None, seed: int
) -> tuple[Calibrated, Path]:
    entries = read_recordings(source)
    profile = load_profile(settings, to_calibrate=True)
    parts = {**profile.parts, "site": {"calls": np.array(len(entries))}}
    if "site" not in profile.parts:
        # Every calibration starts from the trained back ends, which have not heard the site.
        known = [name for name in profile.networks if f"{name}_backend" in parts]
        parts |= {f"{name}_prior": parts[f"{name}_backend"] for name in known}
    calibrated = calibrate_on(
        replace(profile, parts=parts), read_calls(entries, channel), settings, seed
    )
    return calibrated, save_profile(calibrated.profile, settings.folder.models)


def read_calls(entries: Sequence[Entry], channel: int | None) -> Iterator[tuple[Entry, Pcm]]:
    for index in track(range(min(len(entries), _MOST_CALLS)), "listening to calls"):
        yield entries[index], read_clip(entries[index].clip, channel)


def calibrate_on(
    profile: Profile, calls: _Calls, settings: Settings, seed: int, strangers: Iterable[_Calls] = ()
) -> Calibrated:
    samples, *groups = (_samples(profile, c, settings.speech_gate) for c in (calls, *strangers))
    try:
        return calibrate(profile, samples, groups, settings.policy, seed, track)
    except TooFewCalls as error:
        raise StreamdError(str(error)) from None


def _samples(profile: Profile, calls: _Calls, speech_gate: bool) -> list[Sample]:
    """A call with no speaker is a person of its own, and one with no session a sitting.

    An impostor of the other sex is no test. Where the list does not tell, pitch stands in.
    """
    samples = []
    pitches: dict[str, list[float]] = {}
    for index, (entry, pcm) in enumerate(calls):
        if speech := list(islice(profile.extractor(speech_gate).whole(pcm), _MOST_BLOCKS)):
            speaker, session = entry.speaker or f"\0{index}", entry.session or f"\0{index}"
            samples.append(Sample(speaker, session, entry.sex.lower(), entry.line, speech))
            audio = np.concatenate([block.audio for block in speech])
            pitches.setdefault(speaker, []).append(pitch_hz(audio))
    if all(sample.sex for sample in samples):
        return samples
    is_low = {speaker: np.median(values) < _LOW_VOICE_HZ for speaker, values in pitches.items()}
    return [replace(s, sex="low" if is_low[s.speaker] else "high") for s in samples]
