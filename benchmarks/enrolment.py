"""Whose voice enrolment takes from a conversation, and how often it refuses one voice by mistake.

    python benchmarks/enrolment.py CONVERSATIONS [--alone FOLDER] [--model campplus.onnx]

CONVERSATIONS is a folder made by the corpus's conversations.py. `--alone` adds recordings of one
voice each, such as a part of the corpus. An enrolment counts as the agent's if more than half of
its blocks are, and a block is the agent's if the agent is the louder in it. Where the agent
talks for longer than in the conversation, the agent's turns are played again.
"""

import argparse
import zlib
from collections import Counter, defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.offline.lists import read_clip, read_recordings
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.units import SAMPLE_RATE, to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import Unenrollable, enrol, enrolment_speech
from streamd_pipeline.voiceprints.screening import customer_speech

LOPSIDED_S = ((9, 51), (6, 114), (3, 57))
"""How long the customer talks, and how long the agent. Pauses within a turn count."""


def read(folder, number, name):
    return soundfile.read(folder / "audio" / f"{number}-{name}.wav", dtype="float32")[0]


def turns(legs, of_agent):
    """The stretches of a call in which only one of the two talks, joined."""
    frames = np.abs(legs[: len(legs) // 400 * 400, 1]).reshape(-1, 400).max(1) > 0
    # Replies overlap by up to 0.5 s, and pauses between turns last up to 0.9 s.
    reach = 21 if of_agent else 37
    is_inside = np.convolve(frames != of_agent, np.ones(reach), "same") == 0
    return legs[np.flatnonzero(np.repeat(is_inside, 400))]


def alternate(customer, agent, customer_s, agent_s, turns_s):
    """Both are pairs of legs. The customer's turns have these lengths, and are evenly spread."""
    ends, lengths = [0], cycle(turns_s)
    while ends[-1] < customer_s:
        ends.append(min(customer_s, ends[-1] + next(lengths)))
    cuts = [round(end * SAMPLE_RATE) for end in ends[1:]]
    replies = [*np.split(customer, cuts)[:-1], customer[:0]]
    talk = np.take(agent, range(round(agent_s * SAMPLE_RATE)), axis=0, mode="wrap")
    pairs = zip(np.array_split(talk, len(replies)), replies, strict=True)
    return np.concatenate([turn for pair in pairs for turn in pair])


def second_call(customer, agent):
    """Another conversation of the same customer, from two recordings of one voice each."""
    customer, agent = (0.05 * x[:, None] / x.std() for x in (customer, agent))
    return alternate(customer * [1, 0], agent * [0, 1], 25, 30, (3, 1.5, 5))


def cases(folder, number):
    """A name, recordings as (customer, agent) columns, and whose voice is a known agent's."""
    legs, caller = read(folder, number, "two-legs"), read(folder, number, "caller")
    yield "Mixed, the agent known", [legs], "agent"
    yield "Mixed, the agent unknown", [legs], None
    yield "Mixed, only another agent known, of the customer's sex", [legs], "stranger"
    for customer_s, agent_s in LOPSIDED_S:
        mixed = alternate(turns(legs, False), turns(legs, True), customer_s, agent_s, (1.5, 0.8, 3))
        share = agent_s / (agent_s + customer_s)
        yield f"An unknown agent talks {share:.0%} of {agent_s + customer_s} s", [mixed], None
    for db in (6, 10):
        softer = legs * [10 ** (-db / 20), 1]
        yield f"Mixed, the customer {db} dB under an unknown agent", [softer], None
    for name, other in (("two unknown agents", "stranger"), ("one unknown agent", "agent")):
        second = second_call(caller, read(folder, number, other))
        yield f"Two mixed calls with {name}", [legs, second], None
    for db in (-20, -10):
        echo = read(folder, number, f"one-leg{db}") - legs[:, 0]
        yield f"One leg, echo at {db} dB", [np.stack([legs[:, 0], echo], 1)], None
    alone = [x[:, None] * [1, 0] for x in (legs[:, 0], caller)]
    yield "One leg, no echo, the agent known", alone[:1], "agent"
    yield "The customer alone, in two sittings", alone, None
    yield "The agent alone, known", [legs * [0, 1]], "agent"


def outcome(profile, recordings, agents, heard):
    """Who is enrolled, or the code of the refusal. `heard` saves hearing a recording twice."""
    speech = []
    for legs in recordings:
        pcm = to_pcm(legs.sum(1))
        if (key := zlib.crc32(pcm)) not in heard:
            heard[key] = list(profile.extractor().whole(pcm))
        speech.append(heard[key])
    try:
        taken = customer_speech(profile, speech, agents)
    except Unenrollable as error:
        return error.code
    louder = [
        np.square(legs[round(block.start_s * SAMPLE_RATE) :][: len(block.audio)]).sum(0).argmax()
        for legs, blocks in zip(recordings, taken, strict=True)
        for block in blocks
    ]
    return "agent" if np.mean(louder) > 0.5 else "customer"


def conversations(profile, folder):
    for number in range(len(list(folder.glob("audio/*-mixed.wav")))):
        known, heard = {}, {}
        for who in ("agent", "stranger"):
            speech = enrolment_speech(profile, [to_pcm(read(folder, number, who))])
            known[who] = Gallery(profile, {who: enrol(profile, speech)})
        for name, recordings, who in cases(folder, number):
            yield name, outcome(profile, recordings, known.get(who), heard)


def single_voices(profile, folder):
    for entry in read_recordings(folder):
        legs = to_float(read_clip(entry.clip))[:, None] * [1, 0]
        for length_s in (30, 60):
            part = legs[: length_s * SAMPLE_RATE]
            yield f"One voice for {length_s} s", outcome(profile, [part], None, {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--alone", type=Path)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    threadpool_limits(1)
    profile, counts = load_profile(Settings(model=options.model)), defaultdict(Counter)
    singles = single_voices(profile, options.alone) if options.alone else ()
    for name, result in (*conversations(profile, options.conversations), *singles):
        counts[name][result] += 1
    print(f"| `{profile.name}` | Cases | Customer | Agent | Refusals |\n|---|---|---|---|---|")
    for name, count in counts.items():
        total = count.total()
        customer, agent = (count.pop(who, 0) / total for who in ("customer", "agent"))
        refusals = ", ".join(f"{n} `{code}`" for code, n in count.most_common())
        print(f"| {name} | {total} | {customer:.1%} | {agent:.1%} | {refusals} |")


if __name__ == "__main__":
    main()
