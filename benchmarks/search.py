"""Error rates of identification and of the check for two voices.

    python benchmarks/search.py CORPUS [--part dev] [--model campplus.onnx]

Each speaker is enrolled from 30 s of one sitting, and calls from the others. Open-set rates come
from two halves of the speakers, each enrolled in turn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.offline.lists import read_clip, read_recordings
from streamd.speakers.local import Local
from streamd_pipeline.units import SAMPLE_RATE, to_bytes
from streamd_pipeline.voiceprints.enrolment import TwoVoices
from streamd_pipeline.voiceprints.screening import customer_speech


def part(entry, start_s, end_s):
    return read_clip(entry.clip)[start_s * SAMPLE_RATE : end_s * SAMPLE_RATE]


def report(name, outcomes):
    print(f"| {name} | {np.mean(outcomes):.1%} of {len(outcomes)} |", flush=True)


def identification(model, first, calls, halves):
    closed, named, misnamed, strangers = [], [], [], []
    for group in (*halves, set(first)):
        with (
            tempfile.TemporaryDirectory() as home,
            Local(Settings(home=home, model=model, step_down=False)) as local,
        ):
            for speaker in sorted(group):
                try:
                    local.enroll(speaker, to_bytes(part(first[speaker], 0, 30)))
                except StreamdError as error:
                    print(f"{speaker} was refused: {error}")
            for call in calls:
                is_everyone = len(group) == len(first)
                if is_everyone or call.speaker not in group:
                    found = local.identify(to_bytes(part(call, 30, 40)))
                if is_everyone:
                    closed.append(found.candidates[0].speaker_id != call.speaker)
                    named.append(found.speaker_id == call.speaker)
                    misnamed.append(found.speaker_id not in (None, call.speaker))
                elif call.speaker not in group:
                    strangers.append(found.speaker_id is not None)
    report(f"1:n among {len(first)}, 10 s: wrong", closed)
    report("1:(n+1): an enrolled caller is named", named)
    report("1:(n+1): an enrolled caller gets another's name", misnamed)
    report("1:(n+1): a stranger is named", strangers)


def two_voices(profile, entries):
    def is_refused(*parts):
        try:
            customer_speech(profile, [profile.extractor().whole(np.concatenate(parts))])
        except TwoVoices:
            return True
        return False

    report("One voice for 30 s is refused", [is_refused(part(entry, 0, 30)) for entry in entries])
    mixed = []
    for entry in entries:
        others = [
            e
            for e in entries
            if e.speaker != entry.speaker and (e.line, e.sex) == (entry.line, entry.sex)
        ]
        if others:
            mixed.append(is_refused(part(entry, 0, 20), part(others[0], 0, 10)))
    report("A second voice for 10 of 30 s, same sex and line, is refused", mixed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--part", default="eval")
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    threadpool_limits(1)
    profile, entries = (
        load_profile(Settings(model=options.model)),
        read_recordings(options.corpus / options.part),
    )
    first = {entry.speaker: entry for entry in reversed(entries)}
    calls = [entry for entry in entries if entry.session != first[entry.speaker].session]
    halves = [set(sorted(first)[start::2]) for start in (0, 1)]
    print(f"| | `{profile.name}` |\n|---|---|")
    two_voices(profile, entries)
    identification(options.model, first, calls, halves)


if __name__ == "__main__":
    main()
