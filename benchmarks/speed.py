"""How many times faster than real time the pipeline runs on one core, without the daemon.

    python benchmarks/speed.py CORPUS/eval/calls.tsv --model campplus.onnx

Audio is pushed a quarter of a second at a time, as the daemon does.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamd.base.settings import PROFILES, Settings
from streamd.models import load_profile
from streamd.offline.lists import read_clip, read_trials
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.units import TICK_SAMPLES, seconds
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech

CALLS = 20


def whole_call(profile, voiceprint, ticks):
    call = Call(profile, Policy())
    call.claim(voiceprint)
    for tick in ticks:
        call.push(tick)
    call.finish()


def front_end(profile, voiceprint, ticks):
    """The gate, the speech detector, LPC cepstra and Thévenaz's three scorers."""
    scorer = profile.scorers["lpc"]
    extractor, sums = Extractor({"lpc": scorer}, profile.detector), scorer.sums_of(())
    reference = scorer.reference(voiceprint[scorer.fingerprint])
    for tick in (tick for pcm in ticks for tick in extractor.push(pcm)):
        for block in tick.blocks:
            scorer.add(sums, block.observations["lpc"], 1)
            reference.scores(sums, [block.observations["lpc"]])


def speed(work, profile, trials):
    audio_s = cpu_s = 0
    for trial in trials[:: max(1, len(trials) // CALLS)][:CALLS]:
        voiceprint = enrol(profile, enrolment_speech(profile, [read_clip(trial.enroll)]))
        pcm = read_clip(trial.call)
        ticks = np.split(pcm, range(TICK_SAMPLES, len(pcm), TICK_SAMPLES))
        started = time.process_time()
        work(profile, voiceprint, ticks)
        cpu_s += time.process_time() - started
        audio_s += seconds(len(pcm))
    return f"{audio_s / cpu_s:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    threadpool_limits(1)
    trials = read_trials(options.trials)
    kinds = [
        [trial for trial in trials if trial.truth == truth] for truth in ("genuine", "impostor")
    ]
    print("| Times real time | Genuine calls | Impostor calls |\n|---|---|---|")
    for name in PROFILES if options.model else PROFILES[:-1]:
        profile = load_profile(Settings(profile=name, model=options.model))
        warm_up(profile)
        rows = {"front end, gate and three LPC scorers": front_end} if name == "cepstral" else {}
        for title, work in (rows | {f"`{name}`": whole_call}).items():
            print(
                f"| {title} |", *(f"{speed(work, profile, kind)} |" for kind in kinds), flush=True
            )


if __name__ == "__main__":
    main()
