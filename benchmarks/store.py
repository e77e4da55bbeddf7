"""What a large store costs: start-up, memory, loading a voiceprint, and a 1:n search.

    python benchmarks/store.py [--speakers 100000] [--model campplus.onnx] [--database URL]

The voiceprints are one real one with random embeddings, and keep no speech.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from streamd.audio import read_audio
from streamd.base.settings import Settings
from streamd.bench.measure import usage
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import launched
from streamd.speakers.local import Local
from streamd.speakers.packing import pack_part, unpack_part, unpack_parts
from streamd.store import voices
from streamd.store.voices import Kind
from streamd_pipeline.units import SAMPLE_RATE, to_bytes


def fill(local, numbers):
    real, rng = local.export("allison").voiceprint, np.random.default_rng(numbers.start)
    sizes = {
        model: len(part["embedding"])
        for model, data in real.items()
        if "embedding" in (part := unpack_part(data))
    }
    for start in numbers[::1000]:
        with local.records.vault.write() as t:
            for number in range(start, min(numbers.stop, start + 1000)):
                own = {
                    m: pack_part({"embedding": rng.standard_normal(n, "f")})
                    for m, n in sizes.items()
                }
                voices.add(t, Kind.SPEAKER, f"customer-{number}", real | own, None, speech_s=30)


def median_ms(work, arguments):
    times = []
    for argument in arguments:
        started = time.perf_counter()
        work(argument)
        times.append(time.perf_counter() - started)
    return f"{1000 * statistics.median(times):.1f}"


def measure(local, count, given):
    home, call = local.records.settings.folder.path, read_audio(VOICES / "allison-call.ogg")
    names = [f"customer-{n}" for n in np.random.default_rng(0).integers(1, count, 200)]
    models = list(local.export("allison").voiceprint)
    load_ms = median_ms(lambda name: unpack_parts(local.records.look_up(name, models).parts), names)
    started = time.monotonic()
    with launched(home, log_level="error", **given) as daemon, Client(home) as client:
        ready_s = time.monotonic() - started
        time.sleep(2)
        memory = usage(psutil.Process(daemon.pid)).memory_bytes

        def search(start):
            pcm = to_bytes(call[start * SAMPLE_RATE : (start + 10) * SAMPLE_RATE])
            assert client.identify(pcm).candidates[0].speaker_id == "allison"

        first_ms, warm_ms = median_ms(search, [0]), median_ms(search, range(20))
    print(
        f"| {count} | {ready_s:.2f} | {memory / 1e6:.0f} | {load_ms} | {first_ms} | {warm_ms} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speakers", type=int, default=100_000)
    parser.add_argument("--model", default="")
    parser.add_argument("--database", default="", help="An empty PostgreSQL database.")
    options = parser.parse_args()
    threadpool_limits(1)
    given = {"model": options.model, "database": options.database}
    print(
        "| Speakers | Ready, s | Memory, MB | Load one, ms | First search, ms | Warm search, ms |"
    )
    with tempfile.TemporaryDirectory() as home, Local(Settings(home=home, **given)) as local:
        local.enroll("allison", to_bytes(read_audio(Path(VOICES, "allison-enrol.ogg"))))
        for numbers in (range(1, 100), range(100, options.speakers)):
            fill(local, numbers)
            os.sync()  # or the disk is still busy with what was just written
            measure(local, numbers.stop, given)


if __name__ == "__main__":
    main()
