"""How many replays are accepted, how many genuine calls are taken for one, and what it costs.

    python benchmarks/replay.py CORPUS dev

Every claim carries a full set of fingerprints, 1200 s, filled up with other people's speech. A
replay is 8 to 12 s of a stored recording, which has come through one line, sent through another.
It needs sox.
"""

import argparse
import subprocess
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamd.audio import read_audio
from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.offline.codecs import telephone_codecs
from streamd.offline.lists import read_clip, read_recordings
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.decision.history import History
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.frontend.fingerprint import fingerprint_of
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import SAMPLE_RATE, to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import (
    Unenrollable,
    enrolment_speech,
    first,
    voiceprint_of,
)

ENROLLED_SAMPLES, PIECE_SAMPLES = 30 * SAMPLE_RATE, 2 * SAMPLE_RATE
FULL_SET_BYTES, WORST_SNR_DB = 1200 * 150, 13
KINDS = ("another line", "loudspeaker and room", "speed", "tempo", "spliced")


class Bench:
    def __init__(self, profile, corpus, others):
        self.profile, self.rng = profile, np.random.default_rng(0)
        noise = read_audio(corpus / "noise/steady.opus")
        self.simulator = Simulator(telephone_codecs(), others, [noise])
        self.filler = [fingerprint_of(first(60, self.listen(pcm))) for pcm in others]

    def listen(self, pcm):
        return self.profile.extractor().whole(pcm)

    def enrol(self, pcm):
        """The voiceprint, and the fingerprint of the speech that is kept."""
        speech = list(self.listen(enrolment_speech(self.profile, [pcm])))
        return voiceprint_of(self.profile, speech), fingerprint_of(speech)

    def full_set(self, own):
        room = FULL_SET_BYTES - sum(map(len, own))
        return own + self.filler[: np.searchsorted(np.cumsum([*map(len, self.filler)]), room)]

    def line(self, with_room=False):
        while (line := self.simulator.draw(self.rng)).room is None and with_room:
            pass
        return replace(line, snr_db=max(WORST_SNR_DB, line.snr_db))

    def replay(self, pcm, kind):
        rng, count = self.rng, int(self.rng.uniform(8, 12) * SAMPLE_RATE)
        played = pcm[rng.integers(len(pcm) - count) :][:count]
        if kind == "spliced":
            starts = np.arange(rng.integers(PIECE_SAMPLES), len(pcm), PIECE_SAMPLES)
            pieces = [pcm[start:][:PIECE_SAMPLES] for start in rng.permutation(starts)]
            played = np.concatenate(pieces)[:count]
        if kind in ("speed", "tempo"):
            played = sox(played, kind, 1 + rng.choice([-1, 1]) * rng.uniform(0.01, 0.05))
        if is_aloud := kind == "loudspeaker and room":
            samples = to_float(played)
            played = to_pcm(0.3 * np.tanh(0.4 * samples / samples.std()))
        return self.simulator.send(played, rng, self.line(is_aloud))

    def call(self, voiceprint, recordings, ticks):
        call = Call(self.profile, Policy())
        call.claim(voiceprint, history=History(recordings=recordings))
        call.hear_all(ticks)
        call.finish()
        return call

    def trial(self, voiceprint, own, pcm):
        """The last state of the call without fingerprints, and the call with them."""
        ticks = self.profile.extractor(is_call=True).ticks(pcm)
        without = self.call(voiceprint, [], ticks).state
        return without, self.call(voiceprint, self.full_set(own), ticks)


def sox(pcm, effect, factor):
    raw = ["-t", "s16", "-r", str(SAMPLE_RATE), "-c", "1", "-"]
    command = ["sox", "-V0", "-D", *raw, *raw, effect, str(factor)]
    done = subprocess.run(command, input=pcm.tobytes(), capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.int16)


def read_speech(bench, entries):
    """Each speaker enrols from one sitting. Both that and their calls from others are replayed."""
    for speaker in sorted({entry.speaker for entry in entries}):
        enrolled, *rest = [entry for entry in entries if entry.speaker == speaker]
        pcm = read_clip(enrolled.clip)[:ENROLLED_SAMPLES]
        voiceprint, fingerprint = bench.enrol(pcm)
        own, played = [fingerprint], [("enrolment", pcm)] * 2
        for entry in rest:
            if entry.session != enrolled.session:
                pcm = read_clip(entry.clip)
                without, call = bench.trial(voiceprint, own, pcm)
                yield "genuine: read speech", without, call.state
                own.append(call.fingerprint())
                played += [("call", pcm)] * (without.first_accept_s is not None)
        for source, pcm in played[:4]:
            for kind in KINDS:
                without, call = bench.trial(voiceprint, own, bench.replay(pcm, kind))
                yield f"replayed {source}: {kind}", without, call.state


def repeated_words(bench, name, recordings, parts):
    """Each part is a call, on the very line of the other parts, which are all stored."""
    for pcm in recordings:
        for line in (bench.simulator.perfect(), bench.line(), bench.line()):
            pieces = np.array_split(bench.simulator.send(pcm, bench.rng, line), parts)
            for number, piece in enumerate(pieces):
                try:
                    voiceprint, own = bench.enrol(
                        np.concatenate(pieces[:number] + pieces[number + 1 :])
                    )
                except Unenrollable:
                    continue
                without, call = bench.trial(voiceprint, [own], piece)
                yield f"genuine: {name}", without, call.state


def cost(bench, entries):
    """Of whole genuine calls, a tick at a time. The best of three runs counts."""
    totals = defaultdict(float)
    for entry in entries:
        pcm = read_clip(entry.clip)
        voiceprint, own = bench.enrol(pcm[:ENROLLED_SAMPLES])
        ticks = np.array_split(pcm[ENROLLED_SAMPLES:], 125)
        runs = defaultdict(list)
        for name, stored in [("none", []), ("30 s", [own]), ("1200 s", bench.full_set([own]))] * 3:
            started, call = time.process_time(), Call(bench.profile, Policy())
            call.claim(voiceprint, history=History(recordings=stored))
            for tick in ticks:
                call.push(tick)
            call.finish()
            call.fingerprint()
            runs[name].append(time.process_time() - started)
        for name, times in runs.items():
            totals[name] += min(times) / len(entries)
    print("\nCPU for a call of 30 s, by the fingerprints stored:")
    print(", ".join(f"{name}: {1000 * total:.1f} ms" for name, total in totals.items()))


def report(results):
    rows = defaultdict(list)
    for name, without, state in results:
        for title in {name, name.partition(" ")[0].rstrip(":")}:
            rows[title].append((without.first_accept_s, state.first_accept_s, state.alarms.risks))
    print(
        "| Calls | Count | Accepted without fingerprints | Accepted | Flagged | Accept later by |"
    )
    print("|---|---|---|---|---|---|")
    for name, calls in sorted(rows.items()):
        counts = (sum(map(bool, column)) for column in zip(*calls, strict=True))
        delays = [late - early for early, late, _ in calls if early and late]
        delay = f"{np.mean(delays):.2f} s" if delays and name.startswith("genuine") else ""
        print("|", " | ".join(map(str, [name, len(calls), *counts, delay])), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("part", choices=["dev", "eval"])
    parser.add_argument("--profile", default="embedded")
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    threadpool_limits(1)
    corpus = options.corpus
    profile = load_profile(Settings(profile=options.profile, model=options.model))
    warm_up(profile)
    train, entries = read_recordings(corpus / "train"), read_recordings(corpus / options.part)
    others = [read_clip(e.clip) for e in [e for e in train if "librispeech" in e.speaker][:40]]
    bench = Bench(profile, corpus, others)
    digits = map(read_audio, sorted(corpus.glob("single-session/audio/digits-*.opus")))
    spelling = (read_clip(entry.clip) for entry in train if entry.speaker.startswith("an4"))
    report(
        [
            *read_speech(bench, entries),
            *repeated_words(bench, "digits", digits, 6),
            *repeated_words(bench, "letters and numbers", spelling, 2),
        ]
    )
    cost(bench, entries[::20])


if __name__ == "__main__":
    main()
