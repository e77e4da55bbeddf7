"""`streamd demo`: a real daemon, one enrolment, and calls that go as they do in life."""

import itertools
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.base.home import Home
from streamd.client import Client, DecisionEvent
from streamd.demo import VOICES
from streamd.demo.conversation import conversation
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from streamd.ingress.player import play
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds, to_bytes

_SPEED = 6
_PART = 12 * SAMPLE_RATE


class _Story(NamedTuple):
    name: str
    text: str
    pcm: Pcm
    ending: str
    agent: Pcm | None = None


def _stories() -> list[_Story]:
    allison, carlo = _voice("allison-call")[36 * SAMPLE_RATE :], _voice("carlo")[16 * SAMPLE_RATE :]
    takeover = np.concatenate([_voice("allison-call")[12 * SAMPLE_RATE :][:_PART], carlo[:_PART]])
    talk = conversation(allison[_PART : 2 * _PART], _voice("june"))
    return [
        _Story("genuine", "Allison calls", allison[:_PART], "accept"),
        _Story("impostor", "Carlo calls and claims to be Allison", carlo[: 2 * _PART], "reject"),
        _Story(
            "takeover", "Allison calls, and Carlo takes the phone after 12 s", takeover, "reject"
        ),
        _Story(
            "conversation",
            "Allison talks with June, an agent, whose echo is loud on Allison's line",
            talk.caller,
            "accept",
            talk.agent,
        ),
        _Story(
            "replay", "Someone plays a recording of Allison's first call", allison[:_PART], "reject"
        ),
    ]


def run_demo(show: Callable[[DecisionEvent], None]) -> None:
    with _daemon() as (_, client):
        for name, text, pcm, ending, agent in _stories():
            print(f"\n{text}. Decisions from the ZeroMQ feed, at {_SPEED} times real time:")
            for event in play(client, name, "allison", pcm, _SPEED, agent=agent):
                show(event)
            if event.decision != ending:
                raise StreamdError(f"the {name} call ended as {event.decision}, not {ending}")
    print(
        "\nNext: `streamd mic` does the same with your own voice, "
        "and `streamd demo --web` shows the console."
    )


def run_web_demo() -> None:
    address = f"127.0.0.1:{free_port()}"
    lines = {story.name: ("allison", Legs(story.pcm, story.agent)) for story in _stories()}
    del lines["replay"]  # the same few recordings go round, so nothing is remembered of them
    forgetful = {"replay_check": False, "most_attempts": 0, "learn": False}
    lines["new-customer"] = "june", Legs(_voice("june"))
    with (
        _daemon(http=address, enrol_s=15, **forgetful) as (home, client),
        suppress(KeyboardInterrupt),
    ):
        url = f"http://{address}/#token={Keys(home).add('demo', Role.manage).token}"
        print(f"The console is at {url}\nCtrl-C stops it, and nothing is kept.", flush=True)
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        calls = [_again_and_again(client, name, *line) for name, line in lines.items()]
        for due in itertools.count(time.monotonic(), seconds(TICK_SAMPLES)):
            time.sleep(max(0, due - time.monotonic()))
            for call in calls:
                next(call)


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
    print("Starting a daemon in a temporary folder. The first start compiles for a few seconds.")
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
