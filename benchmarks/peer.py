"""The open peer, sherpa-onnx with CAM++ and cosine scoring, beside streamd on the same lists.

    python benchmarks/peer.py CORPUS/eval/pairs-10s.tsv CORPUS/eval/calls.tsv --model campplus.onnx

For whole calls the peer embeds the last 3 s every second. Each of its whole-call figures is its
best over seven smoothings, with both thresholds set on the very calls that it is measured on.
A decision stays until the other threshold is crossed.
sherpa-onnx writes a notice to standard error for every window.
"""

import argparse
import os
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import sherpa_onnx

from streamd.base.settings import Settings
from streamd.offline.figures import figures
from streamd.offline.lists import read_clip, read_trials
from streamd.offline.trials import Change, Result, run_trials
from streamd_pipeline.units import SAMPLE_RATE, to_float

SMOOTHINGS_S = (1, 2, 3, 5, 8, 12, 20)
WINDOW_S = 3


class Peer:
    def __init__(self, model):
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(model), num_threads=1)
        self._extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
        self._known = {}
        self.window_cpu_s = []

    def embed(self, pcm):
        key = len(pcm), zlib.crc32(pcm.tobytes()), zlib.adler32(pcm.tobytes())
        if key not in self._known:
            started = time.process_time()
            stream = self._extractor.create_stream()
            stream.accept_waveform(SAMPLE_RATE, to_float(pcm))
            stream.input_finished()
            vector = np.array(self._extractor.compute(stream))
            self._known[key] = vector / np.linalg.norm(vector)
            if len(pcm) == WINDOW_S * SAMPLE_RATE:
                self.window_cpu_s.append(time.process_time() - started)
        return self._known[key]

    def windows(self, pcm):
        """One embedding for each second from the third on."""
        ends = range(WINDOW_S * SAMPLE_RATE, len(pcm) + 1, SAMPLE_RATE)
        return np.array([self.embed(pcm[end - WINDOW_S * SAMPLE_RATE : end]) for end in ends])


def pair_figures(peer, trials):
    embed = cache(lambda clip: peer.embed(read_clip(clip)))
    results = [Result(t.name, float(embed(t.enroll) @ embed(t.call)), []) for t in trials]
    return figures(trials, results)[:4]


def call_figures(peer, trials):
    enrolled = cache(lambda clip: peer.embed(read_clip(clip)))
    windows = cache(lambda clip: peer.windows(read_clip(clip)))
    scores = [windows(trial.call) @ enrolled(trial.enroll) for trial in trials]
    truths = np.array([trial.truth for trial in trials])
    candidates = []
    for length in SMOOTHINGS_S:
        ones = np.ones(length)
        traces = [(np.convolve(s, ones) / np.convolve(s**0, ones))[: len(s)] for s in scores]
        accept = np.quantile(np.array([t.max() for t in traces])[truths == "impostor"], 0.99)
        reject = np.quantile(np.array([t.min() for t in traces])[truths == "genuine"], 0.02)
        results = [decide(t.name, s, accept, reject) for t, s in zip(trials, traces, strict=True)]
        candidates.append(figures(trials, results)[5:])
    return [min(same, key=lambda figure: figure.value) for same in zip(*candidates, strict=True)]


def decide(name, trace, accept, reject):
    changes, last = [], "undecided"
    for second, score in enumerate(trace, WINDOW_S):
        decision = "accept" if score > accept else "reject" if score < reject else last
        if decision != last:
            changes.append(Change(second, last := decision, ""))
    return Result(name, float(trace[-1]), changes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path)
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--profiles", nargs="*", default=["accurate", "embedded"])
    options = parser.parse_args()
    peer = Peer(options.model)
    for path in options.lists:
        trials = read_trials(path)
        whole_calls = any(trial.change_s for trial in trials)
        columns = {"peer": (call_figures if whole_calls else pair_figures)(peer, trials)}
        for profile in options.profiles:
            settings = Settings(profile=profile, model=str(options.model))
            started = sum(os.times()[2:4])
            columns[profile] = figures(trials, run_trials(trials, settings)[0])
            print(f"{path.name}, {profile}: {sum(os.times()[2:4]) - started:.0f} s of CPU")
        print(f"\n| {path.name} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        for name in (figure.name for figure in columns["peer"]):
            cells = [
                next((f"{f.cells[1]} ({f.cells[2]})" for f in found if f.name == name), "")
                for found in columns.values()
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if peer.window_cpu_s:
        print(f"\nThe peer holds {1 / np.mean(peer.window_cpu_s):.0f} calls per core.")


if __name__ == "__main__":
    main()
