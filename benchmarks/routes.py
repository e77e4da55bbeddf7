"""Times the API's routes and the commands about the store, at a usual site and one ten times that.

    python benchmarks/routes.py [--model campplus.onnx]

The usual site is that of `streamd bench`. Each request is made once, on an otherwise idle daemon.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import soundfile

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the voices and an HTTP client

from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.bench import site
from streamd.client import Client
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from streamd.models import load_profile
from streamd_pipeline.units import SAMPLE_RATE
from streamd_pipeline.voiceprints.enrolment import enrol
from support import http, voice

USUAL = {name: getattr(site, name) for name in ("SPEAKERS", "WATCHED", "STRANGERS")}
RECORDINGS = {
    "allison": voice("allison-enrol"),
    "carlo": voice("carlo", 0, 25),
    "june": voice("june", 0, 25),
    "later": voice("june", 30, 55),
}
# Each has a method, a path, and perhaps the name of a recording to send.
BEFORE_A_CALL = """
    POST identify carlo
    POST speakers/allison/enroll allison
    POST agents/carlo carlo
    POST watchlist/june june
    POST watchlist/june?add=true later
    GET speakers
    GET speakers?search=LISON
    GET watchlist
    GET agents
    GET agents/carlo/export
    GET fraud-groups
"""
DURING_IT = """
    GET calls/c
    POST calls/c/claim?speaker_id=allison
    POST calls/c/confirm
    POST calls/c/hold
    POST calls/c/end
    GET calls/c/timeline
    GET history
    GET overview
    GET audit
    GET speakers/allison
    GET speakers/allison/export
    POST speakers/allison/unlearn
    DELETE watchlist/june
    DELETE agents/carlo
    POST speakers/speaker-1/opt-out
    POST speakers/speaker-1/opt-in
    DELETE speakers/speaker-2
"""
COMMANDS = """
    verify allison later.wav
    agents add carlo carlo.wav
    watchlist add june june.wav
    speakers list
    watchlist list
    calls list
    calls show c
    groups list
    store backup backup.db
"""


def wav(name):
    soundfile.write(file := io.BytesIO(), RECORDINGS[name], SAMPLE_RATE, format="WAV")
    return file.getvalue()


def lines(text):
    return [line.split() for line in text.strip().splitlines()]


def ask_each(text, port, token):
    for method, path, *recording in lines(text):
        body, started = wav(*recording) if recording else None, time.monotonic()
        status, reply = http(port, f"/v1/{path}", token, method, body)
        assert status == 200, (path, reply)
        yield f"{method} /v1/{path}", time.monotonic() - started


def measure(folder, size, model):
    for name, count in USUAL.items():
        setattr(site, name, size * count)
    profile = load_profile(settings := Settings(home=str(folder), model=model))
    site.fill_store(settings, profile, [enrol(profile, voice("ivrvoice"))], 1)
    token, port = Keys(Home(folder)).add("benchmark", Role.manage).token, free_port()
    started, given = (
        time.monotonic(),
        {"profile": profile.name, "model": model, "log_level": "error"},
    )
    with launched(folder, http=f"127.0.0.1:{port}", **given), Client(folder) as client:
        yield "serve, until it is ready", time.monotonic() - started
        yield from ask_each(BEFORE_A_CALL, port, token)
        client.start("c", "allison")
        client.send("c", voice("allison-call", 0, 30).tobytes())
        yield from ask_each(DURING_IT, port, token)
    variables = {f"STREAMD_{key.upper()}": text for key, text in given.items()}
    for name in RECORDINGS:
        (folder / f"{name}.wav").write_bytes(wav(name))
    for words in lines(COMMANDS):
        started = time.monotonic()
        run = subprocess.run(
            [sys.executable, "-m", "streamd", *words],
            cwd=folder,
            env=os.environ | variables | {"STREAMD_HOME": str(folder)},
            capture_output=True,
        )
        assert not run.returncode or (words[0] == "verify" and run.stdout), (words, run.stderr)
        yield " ".join(words), time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    model, cells = parser.parse_args().model, defaultdict(list)
    for size in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for name, seconds in measure(Path(folder), size, str(model.resolve() if model else "")):
                cells[name].append(f"{1000 * seconds:.0f}")
    print("| | Usual, ms | Ten times that, ms |\n|---|---|---|")
    for name, found in cells.items():
        print(f"| `{name}` | {' | '.join(found)} |")


if __name__ == "__main__":
    main()
