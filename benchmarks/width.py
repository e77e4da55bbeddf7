"""Times each command as a user runs it, on a usual input and on one ten times as large.

    python benchmarks/width.py CORPUS --model campplus.onnx [--profile NAME] [--only WORD]

Each cell has the wall time and the peak memory of the command's largest process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soundfile

from streamd.demo.launch import launched
from streamd.offline.lists import read_clip, read_recordings
from streamd_pipeline.training.corpus import Recording, by_speaker
from streamd_pipeline.units import SAMPLE_RATE

CLIENT = """
import soundfile, sys, streamd.client
audio = soundfile.read(sys.argv[1], dtype="int16")[0].tobytes()
with streamd.client.Client() as client:
    client.start(sys.argv[1], "customer")
    for start in range(0, len(audio), 320):
        client.send(sys.argv[1], audio[start : start + 320])
    client.end(sys.argv[1])
"""


def write(path, pcm):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm, SAMPLE_RATE)


def prepare(corpus, folder):
    """Files named by their size, 1 or 10."""
    calls = read_recordings(corpus / "dev")
    heard = [read_clip(entry.clip) for entry in calls]
    own = [
        pcm for entry, pcm in zip(calls, heard, strict=True) if entry.speaker == calls[0].speaker
    ]
    entries = [e for e in read_recordings(corpus / "train") if e.speaker.startswith(("li", "sp"))]
    voices = by_speaker(Recording(e.speaker, "", read_clip(e.clip)) for e in entries)
    voices = [pcm[: 40 * SAMPLE_RATE] for pcm in voices if len(pcm) > 30 * SAMPLE_RATE]
    for size in (1, 10):
        for name, seconds in (("short", 30), ("call", 180)):
            write(
                folder / f"{name}{size}.wav",
                np.resize(np.hstack(own), size * seconds * SAMPLE_RATE),
            )
        for number, pcm in enumerate(heard[: 20 * size]):
            write(folder / f"customers{size}/{size}-{number}/a.wav", pcm[: 30 * SAMPLE_RATE])
        for number, (entry, pcm) in enumerate(islice(zip(calls, heard, strict=True), 27 * size)):
            write(folder / f"labelled{size}/{entry.speaker}/{number}.wav", pcm[: 30 * SAMPLE_RATE])
        for number, pcm in enumerate(islice(cycle(voices), 12 * size)):
            write(folder / f"voices{size}/{number}/a.wav", pcm)


ANYWHERE = {
    "`enroll`, 30 s": "enroll customer short{size}.wav --replace",
    "`speakers import`, 20 speakers": "speakers import customers{size} --replace --results {new}",
    "`identify`, 30 s": "identify short{size}.wav",
}
ALONE = {
    "`verify`, 3 minutes": "verify customer call{size}.wav",
    "`evaluate`, 27 recordings": "evaluate labelled{size}",
    "`train`, 12 speakers": "train voices{size} --profile gmm-compromise --out {new}",
    "`calibrate`, 27 calls": "calibrate labelled{size}",
}
THROUGH_A_DAEMON = {
    "`call --fast`, 3 minutes": "call customer call{size}.wav --fast",
    "The Python client, 3 minutes in 20 ms packets": "python call{size}.wav",
}


def timed(command, size):
    words = command.format(size=size, new=f"new{time.time_ns()}").split()
    start = ["-c", CLIENT, *words[1:]] if words[0] == "python" else ["-m", "streamd", *words]
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen([sys.executable, *start], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            output.seek(0)
            sys.exit(output.read().decode())
    return f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def table(commands, only, where=""):
    for name, command in commands.items():
        if only in name + where:
            print(f"| {name}{where} | {timed(command, 1)} | {timed(command, 10)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--profile", default="accurate")
    parser.add_argument("--only", default="", help="A part of a row's name.")
    options = parser.parse_args()
    given = {"profile": options.profile, "model": str(options.model.resolve())}
    with tempfile.TemporaryDirectory() as name:
        folder, home = Path(name), Path(name, "home")
        # In a process of its own, or the commands would be counted as large as this one has been.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(prepare, options.corpus, folder).result()
        os.chdir(folder)
        os.environ.update(
            {f"STREAMD_{k.upper()}": v for k, v in given.items()}, STREAMD_HOME=str(home)
        )
        timed(ANYWHERE["`enroll`, 30 s"], 1)  # the first use prepares the network
        print("| | Usual | Ten times that |\n|---|---|---|")
        with launched(home, **given, log_level="error"):
            table(ANYWHERE | THROUGH_A_DAEMON, options.only, ", with a daemon")
        table(ANYWHERE | ALONE, options.only)


if __name__ == "__main__":
    main()
