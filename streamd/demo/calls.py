"""`streamd demo`: a real daemon, one enrolment, and calls that go as they do in life."""

import itertools
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.live import Live

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.base.home import Home
from streamd.client import Client, DecisionEvent
from streamd.demo import VOICES
from streamd.demo.conversation import conversation
from streamd.demo.display import call_line, legend
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from streamd.ingress.player import play
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds, to_bytes

_SPEED = 6
_PART = 12 * SAMPLE_RATE


class _Story(NamedTuple):
    name: str
    title: str
    legs: Legs
    reason: str
    """That of the call's last event, if all goes well."""
    summary: str
    """With a place for the seconds from `judged_from_s` to the verdict."""
    judged_from_s: float = 0


def _stories() -> list[_Story]:
    """Each honest call has speech of its own, since speech that was heard before is a replay.

    They come first, because every failed call makes the account's next accept harder.
    """
    allison, carlo = _voice("allison-call"), _voice("carlo")[16 * SAMPLE_RATE :]
    _, before_takeover, _, alone, with_agent = allison.reshape(-1, _PART)
    return [
        _Story(
            "genuine",
            "Allison calls",
            Legs(alone),
            "match",
            "Allison was accepted after {:.1f} s.",
        ),
        _Story(
            "conversation",
            "She talks with an agent",
            conversation(with_agent, _voice("june")),
            "match",
            "With an agent who spoke first and echoed loudly, she was accepted after {:.1f} s.",
        ),
        _Story(
            "takeover",
            "Carlo takes her phone",
            Legs(np.concatenate([before_takeover, carlo[:_PART]])),
            "speaker_changed",
            "When Carlo took the phone in mid-call, he was rejected {:.1f} s later.",
            seconds(_PART),
        ),
        _Story(
            "impostor",
            "Carlo claims to be her",
            Legs(carlo[: 2 * _PART]),
            "mismatch",
            "When he called in her name, he was rejected after {:.1f} s.",
        ),
        _Story(
            "replay",
            "Her first call, replayed",
            Legs(alone),
            "replay",
            "A recording of her own voice was caught after {:.1f} s.",
        ),
    ]


def run_demo() -> None:
    console, summary = Console(highlight=False, soft_wrap=True), []
    with _daemon() as (_, client):
        print(f"Every call claims to be her, and is played at {_SPEED} times real time.")
        console.print("Each mark is one second:", legend(), end="\n\n")
        for story in _stories():
            *_, last = events = _show_call(console, client, story)
            if last.reason != story.reason:
                raise StreamdError(f"the {story.name} call ended as {last.reason}")
            decided_s = next(event.audio_s for event in events if event.reason == story.reason)
            summary.append(story.summary.format(decided_s - story.judged_from_s))
    print("", *summary, "", sep="\n")
    print("Next: `streamd demo --web` shows the console, and `streamd mic` uses your voice.")


def _show_call(console: Console, client: Client, story: _Story) -> list[DecisionEvent]:
    """A terminal sees the call's line grow. A file or a pipe gets only the finished line."""
    events, (caller, agent) = [], story.legs
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for event in play(client, story.name, "allison", caller, _SPEED, agent=agent):
            events.append(event)
            live.update(call_line(story.title, events), refresh=True)
    console.print(call_line(story.title, events))
    return events


def run_web_demo() -> None:
    address = f"127.0.0.1:{free_port()}"
    lines = {story.name: ("allison", story.legs) for story in _stories()}
    del lines["replay"]  # the same few recordings go round, so they must not count as replays
    forgetful = {"replay_check": False, "most_attempts": 0, "learn": False}
    lines["new-customer"] = "june", Legs(_voice("june"))
    with (
        _daemon(http=address, enrol_s=15, **forgetful) as (home, client),
        suppress(KeyboardInterrupt),
    ):
        _make_history(client)
        url = f"http://{address}/#token={Keys(home).add('demo', Role.manage).token}"
        print(f"The console is at {url}\nCtrl-C stops it, and nothing is kept.", flush=True)
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        calls = [_again_and_again(client, name, *line) for name, line in lines.items()]
        for due in itertools.count(time.monotonic(), seconds(TICK_SAMPLES)):
            time.sleep(max(0, due - time.monotonic()))
            for call in calls:
                next(call)


def _make_history(client: Client) -> None:
    """Calls that have ended: a customer's, and Carlo's on two accounts, which form a group."""
    vera, carlo = _voice("ivrvoice"), _voice("carlo")
    client.enroll("vera", to_bytes(vera[:-_PART]))
    calls = ("vera", vera[-_PART:]), ("vera", carlo[: 2 * _PART]), ("allison", carlo[2 * _PART :])
    for number, (speaker_id, pcm) in enumerate(calls, 1):
        client.start(call_id := f"earlier-{number}", speaker_id)
        client.send(call_id, to_bytes(pcm))
        client.end(call_id)


def _again_and_again(client: Client, name: str, speaker_id: str, legs: Legs) -> Iterator[None]:
    """Sends one tick each time that it is resumed."""
    for call_id in (f"{name}-{number}" for number in itertools.count(1)):
        client.start(call_id, speaker_id)
        for at in range(0, len(legs.caller), TICK_SAMPLES):
            ticks = (to_bytes(leg[at : at + TICK_SAMPLES]) for leg in legs if leg is not None)
            client.send(call_id, *ticks)
            yield
        client.end(call_id)


@contextmanager
def _daemon(**settings: object) -> Iterator[tuple[Home, Client]]:
    print("Starting a temporary daemon. The first start also compiles, and takes longer.")
    with (
        tempfile.TemporaryDirectory(prefix="streamd-") as home,
        launched(Path(home), None, log_level="warning", profile="embedded", **settings),
        Client(home) as client,
    ):
        speech_s = client.enroll("allison", to_bytes(_voice("allison-enrol")))
        print(f"Enrolled Allison from {speech_s} s of speech.")
        yield Home(Path(home)), client


def _voice(name: str) -> Pcm:
    return read_audio(VOICES / f"{name}.ogg")
