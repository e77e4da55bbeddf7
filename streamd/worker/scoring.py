"""A worker's calls. Models and the watchlist are shared among them."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from streamd.logs import set_up_logs
from streamd.models import load_ladder
from streamd.settings import Settings
from streamd.speakers.packing import unpack_parts
from streamd.worker.messages import Order, Outcome, Rung
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.decision.state import Alarms, Reason, State
from streamd_pipeline.enrolment import Voiceprint, models_of
from streamd_pipeline.gallery import Watchlist
from streamd_pipeline.listener import Tick
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import from_bytes, to_bytes

_TOGETHER = 64


@dataclass
class _Open:
    call: Call
    profile: str
    watchlist: Watchlist | None = None
    listened: tuple[list[Tick] | Exception, float] | None = None
    """For its next step, with its share of the time that took."""


class Scoring:
    def __init__(self) -> None:
        self._calls: dict[int, _Open] = {}
        self._profiles: dict[str, Profile] = {}
        self._watched: dict[str, Voiceprint] = {}
        self._watchlists: dict[str, Watchlist] = {}

    def prepared(self, orders: list[Order]) -> Iterator[Order]:
        """Just before they are run, the audio of the next few steps is listened to together."""
        for start in range(0, len(orders), _TOGETHER):
            batch = orders[start : start + _TOGETHER]
            firsts: dict[int, tuple[Any, ...]] = {}
            for method, arguments in batch:
                if method == "step" and arguments[0] in self._calls:
                    firsts.setdefault(arguments[0], arguments[2:])
            self._listen({number: work[1] for number, work in firsts.items() if work[0] == "push"})
            yield from batch

    def survey(self, settings: Settings) -> list[Rung]:
        return _rungs(load_ladder(settings))

    def configure(self, settings: Settings) -> list[Rung]:
        """Calls in progress keep the calibration that they started with."""
        set_up_logs(settings.log_level, settings.log_format)
        ladder = load_ladder(settings)
        if not self._profiles:
            warm_up(ladder[0])
        self._settings, self._profiles = settings, self._profiles | {p.name: p for p in ladder}
        self._watchlists.clear()
        return _rungs(ladder)

    def watch(self, added: Mapping[str, Mapping[str, bytes]], removed: Collection[str]) -> None:
        kept = {name: voice for name, voice in self._watched.items() if name not in removed}
        self._watched = kept | {name: unpack_parts(packed) for name, packed in added.items()}
        self._watchlists.clear()

    def ping(self) -> None:
        pass

    def open(self, number: int, profile: str, alarms: Alarms) -> None:
        call = Call(self._profiles[profile], self._settings.policy)
        call.inherit(alarms)
        self._calls[number] = _Open(call, profile)

    def close(self, number: int) -> None:
        self._calls.pop(number, None)

    def speech(self, number: int) -> bytes:
        return b"".join(to_bytes(heard.audio) for heard in self._calls[number].call.speech)

    def step(self, number: int, keeps_speech: bool, verb: str, *arguments: object) -> Outcome:
        started, opened = time.perf_counter(), self._calls[number]
        call = opened.call
        states: list[State] = []
        speech: list[bytes] = []
        if (watchlist := self._watchlist(opened.profile)) is not opened.watchlist:
            opened.watchlist = watchlist
            states += filter(None, [call.watch(watchlist)])
        call.on_speech = (
            (lambda heard: speech.append(to_bytes(heard.audio))) if keeps_speech else None
        )
        if opened.listened:
            (ticks, listened_s), opened.listened = opened.listened, None
            if isinstance(ticks, Exception):
                raise ticks
            states += call.hear_all(ticks)
            started -= listened_s
        else:
            states += _apply(call, verb, arguments)
        return Outcome(states, b"".join(speech), time.perf_counter() - started)

    def _listen(self, audio: Mapping[int, bytes]) -> None:
        started, calls = time.perf_counter(), [self._calls[number] for number in audio]
        pcm = {self._calls[number].call: from_bytes(data) for number, data in audio.items()}
        ticks = Call.listen_together(pcm)
        each_s = (time.perf_counter() - started) / max(1, len(calls))
        for opened in calls:
            opened.listened = ticks[opened.call], each_s

    def _watchlist(self, name: str) -> Watchlist:
        if name not in self._watchlists:
            profile = self._profiles[name]
            models = set(models_of(profile))
            usable = {k: voice for k, voice in self._watched.items() if voice.keys() >= models}
            self._watchlists[name] = Watchlist(profile, usable, self._settings.false_alarm)
        return self._watchlists[name]


def _apply(call: Call, verb: str, arguments: tuple[object, ...]) -> list[State]:
    """Every verb is a method of `Call`."""
    match verb, arguments:
        case "push", [bytes(pcm)]:
            return call.push(from_bytes(pcm))
        case "skip", [int(samples)]:
            return call.skip(samples)
        case "claim", [Reason() as reason]:
            return [call.claim(reason)]
        case "claim", [dict(packed)]:
            return [call.claim(unpack_parts(packed))]
    return [getattr(call, verb)(*arguments)]


def _rungs(ladder: list[Profile]) -> list[Rung]:
    return [Rung(profile.name, profile.version, models_of(profile)) for profile in ladder]
