"""A worker's calls. Models and the watchlist are shared among them."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from streamd.base.settings import Settings
from streamd.host.logs import set_up_logs
from streamd.models import load_ladder
from streamd.speakers.packing import unpack_parts
from streamd.worker import messages
from streamd.worker.messages import Message, Outcome, Packed, ProfileInfo, check_same_models
from streamd.worker.profiles import describe
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.decision.state import Reason, State
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.extractor import Tick
from streamd_pipeline.units import from_bytes, to_bytes
from streamd_pipeline.voiceprints.enrolment import models_of
from streamd_pipeline.voiceprints.strangers import Strangers
from streamd_pipeline.voiceprints.watchlist import Watchlist

log = logging.getLogger(__name__)

_MESSAGES_TOGETHER = 64
_G = TypeVar("_G", bound=Gallery)


@dataclass
class _OpenCall:
    call: Call
    profile: str
    watchlist: Watchlist | None = None
    agents: Gallery | None = None
    strangers: Strangers | None = None
    listened: list[Tick] | Exception | None = None
    """What `Call.extract_together` made of the audio of the call's next step."""
    listened_s: float = 0
    """This call's share of the time that took."""


class _Listed(Generic[_G]):
    """Voices that every call is held against, made ready for each profile when first needed."""

    def __init__(self, make: Callable[[Profile, Mapping[str, Voiceprint], _G | None], _G]) -> None:
        self._make = make
        self._voices: dict[str, Voiceprint] = {}
        self._galleries: dict[str, _G] = {}

    def update(self, added: Mapping[str, Packed], removed: Collection[str]) -> None:
        for name in removed:
            self._voices.pop(name, None)
        for name, packed in added.items():
            try:
                self._voices[name] = unpack_parts(packed)
            except (ValueError, TypeError) as error:
                log.error("%r is listed, but is not a voiceprint: %s", name, error)
        outdated, self._galleries = self._galleries, {}  # a failure must not leave them in use
        self._galleries = {name: self._made(old.profile, old) for name, old in outdated.items()}

    def forget_galleries(self) -> None:
        """For when the profiles or the settings have changed."""
        self._galleries.clear()

    def gallery(self, profile: Profile) -> _G:
        if profile.name not in self._galleries:
            self._galleries[profile.name] = self._made(profile, None)
        return self._galleries[profile.name]

    def _made(self, profile: Profile, earlier: _G | None) -> _G:
        models = set(models_of(profile))
        usable = {name: voice for name, voice in self._voices.items() if voice.keys() >= models}
        return self._make(profile, usable, earlier)


class Scoring:
    def __init__(self) -> None:
        self._calls: dict[int, _OpenCall] = {}
        self._profiles: dict[str, Profile] = {}
        self._described: list[ProfileInfo] = []
        self._watched = _Listed(
            lambda p, voices, earlier: Watchlist(p, voices, self._settings.false_alarm, earlier)
        )
        self._agents = _Listed(Gallery)
        self._strangers = _Listed(
            lambda p, voices, earlier: Strangers(p, voices, self._settings.false_alarm, earlier)
        )

    def prepared(self, batch: list[Message[Any]]) -> Iterator[Message[Any]]:
        """Yields the messages, after listening to the next audio of several calls in one go."""
        for start in range(0, len(batch), _MESSAGES_TOGETHER):
            group = batch[start : start + _MESSAGES_TOGETHER]
            firsts: dict[int, messages.Action] = {}
            for message in group:
                if isinstance(message, messages.Step) and message.call in self._calls:
                    firsts.setdefault(message.call, message.action)
            self._listen({n: a for n, a in firsts.items() if isinstance(a, messages.Push)})
            yield from group

    def handle(self, message: Message[Any]) -> object:
        match message:
            case messages.Step():
                return self._step(message)
            case messages.OpenCall(number, profile, alarms):
                call = Call(self._profiles[profile], self._settings.policy)
                call.inherit(alarms)
                self._calls[number] = _OpenCall(call, profile)
            case messages.CloseCall(number):
                self._calls.pop(number, None)
            case messages.GetSpeech(number):
                return b"".join(to_bytes(block.audio) for block in self._calls[number].call.speech)
            case messages.UpdateWatchlist(added, removed):
                self._watched.update(added, removed)
            case messages.UpdateAgents(added, removed):
                self._agents.update(added, removed)
            case messages.UpdateStrangers(added, removed):
                self._strangers.update(added, removed)
            case messages.UpdateSite(version, site):
                self._profiles |= {
                    name: p.at(site) for name, p in self._profiles.items() if p.version == version
                }
                self._forget_galleries()
            case messages.Configure(settings, profiles):
                return self._configure(settings, profiles)
            case _:
                raise TypeError(type(message))
        return None

    def _configure(self, settings: Settings, wanted: list[ProfileInfo]) -> list[ProfileInfo]:
        """Calls in progress keep the calibration that they started with."""
        set_up_logs(settings.log_level, settings.log_format)
        self._settings = settings
        self._forget_galleries()
        if not self._profiles or self._described != wanted:  # calls wait while models load
            loaded = load_ladder(settings)
            check_same_models(wanted, described := describe(loaded, settings))
            if not self._profiles:
                warm_up(loaded[0])
            self._profiles |= {profile.name: profile for profile in loaded}
            self._described = described
        return self._described

    def _forget_galleries(self) -> None:
        for listed in (self._watched, self._agents, self._strangers):
            listed.forget_galleries()

    def _step(self, step: messages.Step) -> Outcome:
        started, opened = time.thread_time(), self._calls[step.call]
        call, listened, opened.listened = opened.call, opened.listened, None
        if isinstance(listened, Exception):
            del self._calls[step.call]  # it has lost audio, so it must never be judged again
            raise listened
        states: list[State] = []
        speech: list[bytes] = []
        profile = self._profiles[opened.profile]
        if (agents := self._agents.gallery(profile)) is not opened.agents:
            opened.agents = agents
            states += filter(None, [call.set_agents(agents)])
        if (watchlist := self._watched.gallery(profile)) is not opened.watchlist:
            opened.watchlist = watchlist
            states += filter(None, [call.watch(watchlist)])
        if (strangers := self._strangers.gallery(profile)) is not opened.strangers:
            opened.strangers = strangers
            call.set_strangers(strangers)
        call.hurry(step.is_hurried)
        call.on_speech = (
            (lambda block: speech.append(to_bytes(block.audio))) if step.returns_speech else None
        )
        if listened is None:
            states += _apply(call, step.action)
        else:
            states += call.hear_all(listened)
            started -= opened.listened_s
        digest = (
            call.digest() if isinstance(step.action, messages.Finish | messages.SumUp) else None
        )
        return Outcome(states, b"".join(speech), time.thread_time() - started, digest)

    def _listen(self, audio: Mapping[int, messages.Push]) -> None:
        if not (calls := [self._calls[number] for number in audio]):
            return
        started = time.thread_time()
        pushes = {self._calls[number].call: push for number, push in audio.items()}
        results = Call.extract_together(
            {call: from_bytes(push.pcm) for call, push in pushes.items()},
            {call: from_bytes(push.agent) for call, push in pushes.items() if push.agent},
        )
        each_s = (time.thread_time() - started) / len(calls)
        for opened in calls:
            opened.listened, opened.listened_s = results[opened.call], each_s


def _apply(call: Call, action: messages.Action) -> list[State]:
    match action:
        case messages.Push(pcm, agent):
            return call.push(from_bytes(pcm), from_bytes(agent) if agent else None)
        case messages.Skip(samples):
            return call.skip(samples)
        case messages.Wait(samples):
            return [call.wait(samples)]
        case messages.Claim(given, holders, own_agents, history):
            first = given if isinstance(given, Reason) else unpack_parts(given)
            others = {name: unpack_parts(packed) for name, packed in holders.items()}
            return [call.claim(first, others, own_agents, history)]
        case messages.SetAttempts(attempts):
            return [call.set_attempts(attempts)]
        case messages.AddRisk(name):
            return [call.add_risk(name)]
        case messages.SumUp():
            return [call.wait(0)]
        case messages.Demand(false_accept):
            return [call.demand(false_accept)]
        case messages.Hold(held):
            return [call.hold(held)]
        case messages.Doubt():
            return [call.doubt()]
        case messages.Finish():
            return [call.finish()]
