"""Writes trial lists that are harder than the benchmark's, for `streamd evaluate` to run.

    python benchmarks/safety.py CORPUS OUT --unheard speechocean an4
    streamd evaluate OUT/short-enrolment.tsv

short-enrolment   dev's genuine and impostor calls, enrolled from barely 10 s of speech
conversation      ten-minute calls from dev: short replies, silences, and an echo of another voice
loop              impostors who play one to three seconds over and over
GROUP-one-line    voices of a group that training left out, enrolled and calling on the same line
GROUP-two-lines   the same, on different lines
shared-KIND       dev's voices with one distortion in both the enrolment and the call (needs sox)
softer-N-dB       dev's takeovers on the same line, by someone so much softer
"""

import argparse
import csv
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile

from streamd.audio import read_audio
from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.offline.codecs import telephone_codecs
from streamd.offline.lists import read_clip, read_recordings, read_trials
from streamd_pipeline.training.corpus import Recording, by_speaker, pitch_hz
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import SAMPLE_RATE, to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import TooLittleSpeech, enrolment_speech

LINES, LONG_CALLS, CLAIMS_EACH = 4, 40, 12
DISTORTIONS = {
    "wrong-rate": "speed 0.5",
    "higher": "pitch 500",
    "lower": "speed 0.8",
    "narrow": "sinc -3000",
    "overdriven": "overdrive 30",
    "hall": "reverb 95",
    "backwards": "reverse",
}


class Lists:
    def __init__(self, out):
        self._out, self._rows = out, {}
        out.mkdir(parents=True, exist_ok=True)

    def save(self, name, pcm):
        soundfile.write(self._out / f"{name}.flac", pcm, SAMPLE_RATE)
        return f"{name}.flac"

    def add(self, name, enroll, call, is_genuine, change_s=""):
        rows = self._rows.setdefault(name, [("trial", "enroll", "call", "truth", "change_s")])
        truth = "takeover" if change_s else "genuine" if is_genuine else "impostor"
        rows.append((len(rows), enroll, call, truth, change_s))

    def write(self):
        for name, rows in self._rows.items():
            with (self._out / f"{name}.tsv").open("w", newline="") as file:
                csv.writer(file, delimiter="\t").writerows(rows)


def short_enrolments(lists, corpus):
    profile, shortest = load_profile(Settings(profile="embedded")), {}
    for trial in read_trials(corpus / "dev/calls.tsv"):
        path = trial.enroll[0].path
        if path not in shortest:
            pcm = read_clip(trial.enroll)
            lengths = (n for n in range(10, 31) if can_enrol(profile, pcm[: n * SAMPLE_RATE]))
            shortest[path] = f"{path}@0-{next(lengths, 30)}"
        if not trial.change_s:
            lists.add(
                "short-enrolment", shortest[path], trial.call[0].path, trial.truth == "genuine"
            )


def can_enrol(profile, pcm):
    try:
        return len(enrolment_speech(profile, [pcm])) > 0
    except TooLittleSpeech:
        return False


def conversation(own, other, rng):
    """Replies of 0.5 to 3 s. Between them, line noise and the agent 25 to 35 dB down."""
    level, parts, at = own.std(), [], 0
    echo = other * (level / other.std() * 10 ** (-rng.uniform(25, 35) / 20))
    while sum(map(len, parts)) < 600 * SAMPLE_RATE:
        reply, pause = (int(rng.uniform(*span) * SAMPLE_RATE) for span in ((0.5, 3), (2, 20)))
        parts.append(np.take(own, range(at, at + reply), mode="wrap"))
        parts.append(np.resize(np.roll(echo, rng.integers(len(echo))), pause))
        at += reply
    call = np.concatenate(parts)
    return to_pcm(call + rng.normal(0, level * 10 ** (-45 / 20), len(call)))


def long_calls(lists, corpus, rng):
    entries, chooser = read_recordings(corpus / "dev"), random.Random(0)
    for number, entry in enumerate(chooser.sample(entries, 2 * LONG_CALLS)):
        own = to_float(read_clip(entry.clip))
        agent = chooser.choice([e for e in entries if e.speaker != entry.speaker])
        if number < LONG_CALLS:
            name, pcm = "conversation", conversation(own, to_float(read_clip(agent.clip)), rng)
        else:
            snippet = own[10 * SAMPLE_RATE :][: int(rng.uniform(1, 3) * SAMPLE_RATE)]
            name, pcm = "loop", to_pcm(np.resize(snippet, 120 * SAMPLE_RATE))
        call = lists.save(f"{name}-{number}", pcm)
        same = [e for e in entries if e.speaker == entry.speaker and e.session != entry.session]
        others = [e for e in entries if e.speaker not in (entry.speaker, agent.speaker)]
        claims = chooser.sample([e for e in others if e.sex == entry.sex], CLAIMS_EACH)
        for claimed in claims + (same if name == "conversation" else []):
            lists.add(name, f"{claimed.clip[0].path}@0-30", call, claimed.speaker == entry.speaker)


def unheard(lists, corpus, group, rng):
    """Impostors are drawn from the voices nearest in pitch, as the corpus names no sex."""
    entries = [e for e in read_recordings(corpus / "train") if e.speaker.startswith(group)]
    voices = by_speaker(Recording(e.speaker, "", read_clip(e.clip)) for e in entries)
    voices = sorted((voice for voice in voices if len(voice) > 25 * SAMPLE_RATE), key=pitch_hz)
    simulator = Simulator(telephone_codecs(), voices, [read_audio(corpus / "noise/steady.opus")])
    enrolments, calls = {}, {}
    for line_number in range(LINES):
        line = simulator.draw(rng)
        for number, voice in enumerate(voices):
            for side, half in zip((enrolments, calls), np.array_split(voice, 2), strict=True):
                name = f"{group}-{number}-{line_number}-{'call' if side is calls else 'enrol'}"
                side[number, line_number] = lists.save(name, simulator.send(half, rng, line))
    half = len(voices) // 2
    for (number, line), call in calls.items():
        alike = range(half) if number < half else range(half, len(voices))
        for claimed in (number, *rng.choice([n for n in alike if n != number], 4, replace=False)):
            for name, other in (("one-line", line), ("two-lines", (line + 1) % LINES)):
                lists.add(f"{group}-{name}", enrolments[claimed, other], call, claimed == number)


def shared_distortions(lists, corpus):
    """Sixteen women and sixteen men; each claims to be themselves and eight others."""
    own = {}
    for entry in read_recordings(corpus / "dev"):
        own.setdefault((entry.sex, entry.speaker), {}).setdefault(entry.session, entry)
    pairs = [list(own[key].values())[:2] for key in sorted(own) if len(own[key]) > 1]
    for kind, effect in DISTORTIONS.items():
        for group in (pairs[:16], pairs[-16:]):
            files = [[distorted(lists, entry, kind, effect) for entry in pair] for pair in group]
            for number, (_, call) in enumerate(files):
                for step in range(9):
                    lists.add(f"shared-{kind}", files[number - step][0], call, step == 0)


def distorted(lists, entry, kind, effect):
    raw = ["-t", "s16", "-r", str(SAMPLE_RATE), "-c", "1", "-"]
    data = read_clip(entry.clip)[: 20 * SAMPLE_RATE].tobytes()
    command = ["sox", "-V0", "-D", *raw, *raw, *effect.split()]
    changed = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    return lists.save(f"{kind}-{entry.speaker}-{entry.session}", np.frombuffer(changed, np.int16))


def softer_takeovers(lists, corpus):
    lines = {entry.clip[0].path: entry.line for entry in read_recordings(corpus / "dev")}
    trials = [t for t in read_trials(corpus / "dev/calls.tsv") if t.truth == "takeover"]
    for trial in [t for t in trials if len({lines[part.path] for part in t.call}) == 1][:60]:
        before, after = (to_float(read_clip((part,))) for part in trial.call)
        for db in (6, 12, 18):
            pcm = to_pcm(np.concatenate([before, after * 10 ** (-db / 20)]))
            call, enroll = lists.save(f"softer-{db}-{trial.name}", pcm), trial.enroll[0].path
            lists.add(f"softer-{db}-dB", f"{enroll}@0-30", call, False, trial.change_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--unheard", nargs="*", default=[])
    options = parser.parse_args()
    corpus, lists, rng = options.corpus.resolve(), Lists(options.out), np.random.default_rng(0)
    short_enrolments(lists, corpus)
    long_calls(lists, corpus, rng)
    for group in options.unheard:
        unheard(lists, corpus, group, rng)
    shared_distortions(lists, corpus)
    softer_takeovers(lists, corpus)
    lists.write()


if __name__ == "__main__":
    main()
