"""Voices, sounds and runners that several test files use."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from itertools import count, groupby
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.demo import VOICES
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.units import SAMPLE_RATE, to_pcm

ROOT = Path(__file__).parent.parent
HOST = "127.0.0.1"
SPEAKERS = ("allison-call", "june", "carlo", "ivrvoice")

_PORTS = count(10_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))
FORGETFUL = {"learn": False, "replay_check": False, "most_attempts": 0, "remember_voices_h": 0}
"""Settings for tests that play the same few recordings again and again."""


@cache
def voice(name, start_s=0, end_s=None):
    pcm = read_audio(VOICES / f"{name}.ogg")
    return pcm[int(start_s * SAMPLE_RATE) : end_s and int(end_s * SAMPLE_RATE)]


def silence(seconds):
    return np.zeros(int(seconds * SAMPLE_RATE), np.int16)


def tone(seconds, *frequencies_hz, level=0.2):
    at = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return to_pcm(level * sum(np.sin(2 * np.pi * hz * at) for hz in frequencies_hz))


def hiss(seconds, level=0.02):
    return to_pcm(np.random.default_rng(0).normal(0, level, int(seconds * SAMPLE_RATE)))


def join(*parts):
    return np.concatenate(parts)


def claimed(profile, voiceprint, **policy):
    call = Call(profile, Policy(**policy))
    call.claim(voiceprint)
    return call


def states(profile, voiceprint, *parts, **policy):
    call = claimed(profile, voiceprint, **policy)
    return [*call.push(join(*parts)), call.finish()]


def verdicts(events):
    """The accepts and rejects in order, without repeats."""
    return [word for word, _ in groupby(e.decision for e in events if e.decision != "undecided")]


def write(path, pcm):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm, SAMPLE_RATE)
    return path


def speakers_folder(folder, pieces=3):
    for name in SPEAKERS:
        for number, pcm in enumerate(np.array_split(voice(name, 0, 45), pieces)):
            write(folder / name / f"{number}.wav", pcm)
    return folder


def streamd(*arguments, **options):
    command = [sys.executable, "-m", "streamd", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=170, **options)


@contextmanager
def short_folder():
    """pytest's own folders can be too long a path for a socket."""
    with tempfile.TemporaryDirectory(prefix="sd") as folder:
        yield Path(folder)


def free_ports(count):
    """This process's alone, and below the kernel's own range, so that nothing else takes them."""
    found = []
    while len(found) < count:
        with suppress(OSError), socket.create_server((HOST, port := next(_PORTS))):
            found.append(port)
    return found


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def until(feed, wanted=lambda event: event.final):
    """The events up to the first one wanted."""
    events, deadline = [], time.monotonic() + 25
    while not events or not wanted(events[-1]):
        events.append(feed.receive(deadline - time.monotonic()))
        assert events[-1], events
    return events


def eventually(check, patience_s=25):
    deadline = time.monotonic() + patience_s
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def refused(code):
    return pytest.raises(StreamdError, check=lambda error: error.code == code)


def http(port, path, token=None, method="GET", body=None, **headers):
    """The status, and the body as JSON if it is that."""
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    is_json = "json" in response.getheader("Content-Type", "")
    return response.status, json.loads(text) if is_json else text


def network(seed, note=""):
    """A fixed random layer with mean pooling, and the interface of a sherpa-onnx export."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        speaker (float[n, t, 80] x) => (float[n, 48] y) {
            mixed = MatMul(x, weights)
            rectified = Relu(mixed)
            y = ReduceMean<axes = [1], keepdims = 0>(rectified)
        }""")
    weights = np.random.default_rng(seed).normal(size=(80, 48)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    keys = {"sample_rate": "16000", "feature_normalize_type": "global-mean", "comment": note}
    onnx.helper.set_model_props(model, keys)
    return model.SerializeToString()
