"""Plays recorded calls against the stored speakers, on all cores, and changes nothing there."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import groupby

import numpy as np

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.cores import on_every_core
from streamd.offline.lists import CROSSED, Trial, read_call
from streamd.offline.trials import Result, judge, tracked
from streamd.speakers.claiming import Account, StoredSite
from streamd.speakers.records import Records
from streamd.store import voices
from streamd.store.person import Person
from streamd_pipeline.calibration.site import as_stranger
from streamd_pipeline.decision.history import MOST_LESSONS, Digest
from streamd_pipeline.decision.state import Reason
from streamd_pipeline.scoring.claim import Voiceprint

_CROSSINGS, _MOST_EACH, _MOST_VICTIMS = 1000, 20, 300


def run_pilot(
    trials: Sequence[Trial], settings: Settings, channel: int | None, learn: bool
) -> list[tuple[Trial, Result]]:
    """In the trials' order. After them come calls with no truth, crossed with other customers."""
    site = _site(settings)
    with site.records.vault.read() as t:
        found = site.records.find_each(t, {trial.speaker for trial in trials})
    if unknown := sorted(k for k, own in found.items() if own.reason is Reason.NOT_ENROLLED):
        names = ", ".join(map(repr, unknown[:10])) + " and more" * (len(unknown) > 10)
        raise StreamdError(f"not enrolled in {site.records.vault.name}: {names}")
    crossed = _crossed(settings, [trial for trial in trials if not trial.truth])
    # Only its own calls change a voiceprint, so the order matters only within each account.
    learning, fixed = (trials, crossed) if learn else ((), [*trials, *crossed])
    by_speaker = groupby(sorted(learning, key=lambda t: t.speaker), key=lambda t: t.speaker)
    by_call = groupby(sorted(fixed, key=lambda t: t.call), key=lambda t: t.call)
    jobs = [list(own) for groups in (by_speaker, by_call) for _, own in groups]
    with on_every_core() as pool:
        played = pool.map(partial(_play, settings, channel, learn), jobs)
        results = {r.trial: r for own in tracked(played, jobs, "calls") for r in own}
    return [(trial, results[trial.name]) for trial in (*trials, *crossed)]


def _crossed(settings: Settings, calls: Sequence[Trial]) -> list[Trial]:
    """Each against customers from the half that is more like its own, as if of the same sex."""
    site, rng = _site(settings), random.Random(0)
    scorer = site.profile.best
    with site.records.vault.read() as t:
        sample = voices.sample(t, voices.Kind.SPEAKER, [scorer.fingerprint], _MOST_VICTIMS)
    names = sorted({Person.of(voice.id).speaker_id for voice in sample}) if calls else []
    victims = {name: own for name in names if (own := _voiceprint(settings, name))}
    directions = scorer.directions([own[scorer.fingerprint] for own in victims.values()])
    crossed, names = [], list(victims)
    for call in calls if victims else ():
        if own := _voiceprint(settings, call.speaker):
            nearest = np.argsort(directions @ -scorer.direction(own[scorer.fingerprint]))
            others = [names[row] for row in nearest if names[row] != call.speaker]
            alike = others[: (len(others) + 1) // 2]
            count = min(len(alike), _MOST_EACH, max(1, _CROSSINGS // len(calls)))
            crossed += [
                replace(call, name=f"{call.name}\0{name}", truth=CROSSED, speaker=name)
                for name in rng.sample(alike, count)
            ]
    return crossed


def _play(
    settings: Settings, channel: int | None, learn: bool, trials: Sequence[Trial]
) -> list[Result]:
    """Trials of one call, or of one speaker. Audio is listened to once, whatever it claims."""
    site, results, taught = _site(settings), [], None
    for clip, same in groupby(trials, key=lambda trial: trial.call):
        extractor = site.profile.extractor(settings.speech_gate, is_call=True)
        ticks = extractor.ticks(*read_call(clip, channel))
        for trial in same:
            account, profile = taught or _account(settings, trial.speaker), site.profile
            if trial.truth == CROSSED and (own := _voiceprint(settings, trial.cells["speaker"])):
                profile = as_stranger(profile, own)
            call = site.start(account, profile)[0]
            results.append(judge(trial.name, call, ticks))
            if learn and trial.truth != CROSSED and (digest := call.digest()) and digest.teaches:
                taught = _after(account, digest)
    return results


def _after(account: Account, digest: Digest) -> Account:
    lessons = account.history.lessons
    own = [*lessons.get(digest.holder, ()), digest.lesson][-MOST_LESSONS:]
    history = replace(account.history, lessons={**lessons, digest.holder: own})
    return account._replace(history=history)


@cache
def _site(settings: Settings) -> StoredSite:
    return StoredSite(Records(settings), saves=False)


@lru_cache(maxsize=2 * _MOST_VICTIMS)
def _account(settings: Settings, speaker_id: str) -> Account:
    return _site(settings).account(speaker_id)


def _voiceprint(settings: Settings, speaker_id: str) -> Voiceprint | None:
    first = _account(settings, speaker_id).first
    return None if isinstance(first, Reason) else first
