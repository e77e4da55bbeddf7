"""Runs trials through the live per-call code, on all cores."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.cores import on_every_core
from streamd.models import load_profile
from streamd.offline.lists import Clip, Entry, Trial, read_call, read_clip
from streamd.offline.progress import track
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Decision, Reason
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.extractor import Tick
from streamd_pipeline.voiceprints.enrolment import Unenrollable, enrol, enrolment_speech

_T = TypeVar("_T")
_GENUINE_EACH, _IMPOSTORS_EACH = 5, 20


@dataclass(frozen=True)
class Change:
    audio_s: float
    decision: str
    reason: str


@dataclass(frozen=True)
class Result:
    """One line of the results file."""

    trial: str
    llr: float
    changes: list[Change]


def make_trials(entries: Sequence[Entry]) -> list[Trial]:
    """Each recording is enrolled, and claimed by some of its speaker's others and by impostors."""
    by_speaker: dict[str, list[Entry]] = {}
    for entry in entries:
        by_speaker.setdefault(entry.speaker, []).append(entry)
    if "" in by_speaker or len(by_speaker) < 2 or len(by_speaker) == len(entries):
        raise StreamdError(
            "to make trials, put each speaker's recordings in a sub-folder: "
            "at least two speakers, and two recordings of one of them"
        )
    rng = random.Random(0)
    trials: list[Trial] = []
    for entry in entries:
        own = [
            other
            for other in by_speaker[entry.speaker]
            if other is not entry and not (entry.session and other.session == entry.session)
        ]
        drawn = rng.sample(entries, min(len(entries), 10 * _IMPOSTORS_EACH))
        others = [e for e in drawn if e.speaker != entry.speaker and e.sex == entry.sex]
        for caller in rng.sample(own, min(len(own), _GENUINE_EACH)) + others[:_IMPOSTORS_EACH]:
            truth = "genuine" if caller.speaker == entry.speaker else "impostor"
            trials.append(Trial(str(len(trials) + 1), entry.clip, caller.clip, truth, None))
    return trials


def run_trials(
    trials: Sequence[Trial], settings: Settings, channel: int | None = None
) -> tuple[list[Result], int]:
    """The results in the trials' order, and how many enrolments were refused."""
    _profile(settings)  # fails here, and not in every worker
    enrolments = sorted({trial.enroll for trial in trials})
    calls: dict[Clip, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: trial.call):
        calls.setdefault(trial.call, []).append(trial)
    with on_every_core() as pool:
        made = pool.map(partial(_enrol, settings, channel), enrolments)
        voiceprints = dict(zip(enrolments, tracked(made, enrolments, "enrolling"), strict=True))
        claims = ([(t.name, voiceprints[t.enroll]) for t in group] for group in calls.values())
        heard = pool.map(partial(_hear, settings, channel), calls, claims)
        results = {r.trial: r for group in tracked(heard, list(calls), "calls") for r in group}
    refused = sum(voiceprint is None for voiceprint in voiceprints.values())
    return [results[trial.name] for trial in trials], refused


def judge(name: str, call: Call, ticks: Sequence[Tick]) -> Result:
    """Of a call that has its claim."""
    states = [*filter(None, map(call.hear, ticks)), call.finish()]
    changes, decision = [], Decision.UNDECIDED
    for state in states:
        if state.decision is not decision:
            decision = state.decision
            changes.append(Change(round(state.audio_s, 3), decision.value, state.reason.value))
    return Result(name, round(states[-1].llr, 5), changes)


def tracked(results: Iterator[_T], jobs: Sequence[object], task: str) -> list[_T]:
    return [next(results) for _ in track(range(len(jobs)), task)]


_profile = cache(load_profile)


def _enrol(settings: Settings, channel: int | None, clip: Clip) -> Voiceprint | None:
    profile = _profile(settings)
    try:
        speech = enrolment_speech(profile, [read_clip(clip, channel)], settings.speech_gate)
    except Unenrollable:
        return None
    return enrol(profile, speech, settings.speech_gate)


def _hear(
    settings: Settings,
    channel: int | None,
    clip: Clip,
    claims: Sequence[tuple[str, Voiceprint | None]],
) -> list[Result]:
    """The audio is listened to once, whatever it claims."""
    profile, policy = _profile(settings), settings.policy
    ticks = profile.extractor(policy.speech_gate, is_call=True).ticks(*read_call(clip, channel))
    results = []
    for name, voiceprint in claims:
        (call := Call(profile, policy)).claim(voiceprint or Reason.NOT_ENROLLED)
        results.append(judge(name, call, ticks))
    return results
