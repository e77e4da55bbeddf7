"""Larcher's tables 3 to 6 on our corpus, beside the paper's figures.

    python benchmarks/larcher.py CORPUS --leave-out an4 speechocean

Each system is trained as `streamd train` does it, and its raw score is measured on
eval/pairs-10s.tsv. CPU is for the features and the score of a test, after the gate. Memory is the
peak that Python traces while the model and one voiceprint are loaded and one test is scored.
"""

import argparse
import time
import tracemalloc
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.models.arrays import pack, unpack
from streamd.offline.lists import read_clip, read_trials
from streamd.offline.train import RECIPES, Trainer
from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.metrics import ErrorCurve
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.scoring.scorer import Scorer

REFERENCE = RECIPES["gmm-reference"]
# Each row has the paper's EER (the mean of its two groups), relative CPU and relative memory.
FIRST = (REFERENCE, 3.21, 100, 100)
TABLES = {
    "Table 3: Gaussians": {
        "512": FIRST,
        "256": (replace(REFERENCE, gaussians=256), 2.76, 52, 57),
        "128": (replace(REFERENCE, gaussians=128), 3.59, 25, 36),
        "64": (replace(REFERENCE, gaussians=64), 3.21, 13, 25),
        "32": (replace(REFERENCE, gaussians=32), 4.50, 7, 20),
    },
    "Table 4: features": {
        "50": FIRST,
        "41": (replace(REFERENCE, features="15c+15d+11dd"), 4.31, 95, 88),
        "30": (replace(REFERENCE, features="10c+10d+10dd"), 3.86, 87, 73),
        "25": (replace(REFERENCE, features="15c+10d"), 4.69, 86, 67),
        "20": (replace(REFERENCE, features="10c+10d"), 4.69, 83, 60),
    },
    "Table 5: frames scored": {
        "all": FIRST,
        "1 in 2": (replace(REFERENCE, frame_step=2), 3.67, 58, 100),
        "1 in 4": (replace(REFERENCE, frame_step=4), 4.42, 33, 100),
    },
    "Table 6: systems": {
        "reference": FIRST,
        "compromise": (RECIPES["gmm-compromise"], 3.84, 11.7, 28),
        "minimal": (RECIPES["gmm-minimal"], 7.53, 1.7, 17),
        "reference, no factor analysis": (replace(REFERENCE, rank=0), None, None, None),
    },
}


class Blocks(Scorer):
    """Stands in for a scorer, to collect the blocks that the live gate makes."""

    enrol_sums = reference = direction = None

    def prepare(self, blocks):
        return [block.pcm for block in blocks]


def observe(gmm, blocks):
    observer = gmm.observer()
    return [observer(Block(pcm)) for pcm in blocks]


def score(gmm, reference, observations):
    return reference.scores(gmm.sums_of(observations))["gmm"] if observations else 0


def measure(model, trials, speech):
    gmm = Gmm(model)
    enrolled = cache(lambda clip: gmm.enrol(observe(gmm, speech(clip))))
    reference = cache(lambda clip: gmm.reference(enrolled(clip)))
    observed = cache(lambda clip: observe(gmm, speech(clip)))
    scores = np.array([score(gmm, reference(t.enroll), observed(t.call)) for t in trials])
    genuine = np.array([trial.truth == "genuine" for trial in trials])
    rate = ErrorCurve.between(scores[genuine], scores[~genuine]).equal_error_rate

    started = time.process_time()
    for trial in trials[:: max(1, len(trials) // 500)]:
        score(gmm, reference(trial.enroll), observe(gmm, speech(trial.call)))
    cpu_s, stored = time.process_time() - started, pack(model)

    tracemalloc.start()
    loaded = Gmm(unpack(stored))
    score(
        loaded,
        loaded.reference(enrolled(trials[0].enroll)),
        observe(loaded, speech(trials[0].call)),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 100 * rate, cpu_s, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=[])
    options = parser.parse_args()
    threadpool_limits(1)
    trainer = Trainer(options.corpus, Settings(), Path(), leave_out=tuple(options.leave_out))
    trials = read_trials(options.corpus / "eval/pairs-10s.tsv")
    detector = load_profile(Settings(profile="gmm-minimal")).detector

    @cache
    def speech(clip):
        heard = Extractor({"pcm": Blocks()}, detector).whole(read_clip(clip))
        return [block.observations["pcm"] for block in heard]

    trained = cache(trainer.gmm)

    @cache
    def figures(recipe):
        # Frames are skipped only when scoring, so one model serves every step.
        model = {
            **trained(replace(recipe, frame_step=1)),
            "frame_step": np.array(recipe.frame_step),
        }
        return measure(model, trials, speech)

    _, full_cpu, full_memory = figures(REFERENCE)
    for title, rows in TABLES.items():
        print(f"\n| {title} | EER | paper | CPU | paper | Memory | paper |\n{'|---' * 7}|")
        for name, (recipe, *paper) in rows.items():
            rate, cpu_s, peak = figures(recipe)
            ours = f"{rate:.1f}", f"{100 * cpu_s / full_cpu:.0f}", f"{100 * peak / full_memory:.0f}"
            cells = [cell for pair in zip(ours, paper, strict=True) for cell in pair]
            print(f"| {name} |", *(f"{cell}% |" if cell else "|" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
