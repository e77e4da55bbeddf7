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
_PART = 12 * SAMPLE_RATE


def run_demo(show: Callable[[DecisionEvent], None]) -> None:
    allison, carlo = (read_audio(VOICES / f"{name}.ogg") for name in ("allison-call", "carlo"))
    takeover = np.concatenate([allison[-2 * _PART : -_PART], carlo[-_PART:]])
    calls = [
        ("genuine", "Allison calls", allison[-_PART:], "accept"),
        ("impostor", "Carlo calls and claims to be Allison", carlo[-2 * _PART : -_PART], "reject"),
        ("takeover", "Allison calls, and Carlo takes the phone after 12 s", takeover, "reject"),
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
