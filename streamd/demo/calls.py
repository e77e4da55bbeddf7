"""`streamd demo`: a real daemon, one enrolment and three calls."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from streamd.audio import read_audio
from streamd.client import Client, DecisionEvent
from streamd.demo import VOICES
from streamd.demo.launch import launched
from streamd.errors import StreamdError
from streamd.ingress.player import play
from streamd_pipeline.units import SAMPLE_RATE

_SPEED = 6
_HALF = 12 * SAMPLE_RATE


def run_demo(show: Callable[[DecisionEvent], None]) -> None:
    allison, june = (read_audio(VOICES / f"{name}.ogg") for name in ("allison-call", "june"))
    calls = [
        ("genuine", "Allison calls", allison[:_HALF], "accept"),
        ("impostor", "June calls and claims to be Allison", june[:_HALF], "reject"),
        (
            "takeover",
            "Allison calls, and June takes the phone after 12 s",
            np.concatenate([allison[_HALF : 2 * _HALF], june[_HALF : 2 * _HALF]]),
            "reject",
        ),
    ]
    print("Starting a daemon in a temporary folder. The first start compiles for a few seconds.")
    with (
        tempfile.TemporaryDirectory(prefix="streamd-") as home,
        launched(Path(home), log_level="warning"),
        Client(home) as client,
    ):
        enrolment = read_audio(VOICES / "allison-enrol.ogg").astype("<i2").tobytes()
        print(f"Enrolled Allison from {client.enroll('allison', enrolment)} s of speech.")
        for call_id, story, pcm, expected in calls:
            print(f"\n{story}. Decisions from the ZeroMQ feed, at {_SPEED} times real time:")
            for event in play(client, call_id, "allison", pcm, _SPEED):
                show(event)
            if event.decision != expected:
                raise StreamdError(f"the {call_id} call ended as {event.decision}, not {expected}")
    print("\nNext: `streamd mic` does the same with your own voice.")
