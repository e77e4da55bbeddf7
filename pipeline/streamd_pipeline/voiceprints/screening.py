"""Which voice of some recordings is the customer's. Where that is not clear, none is taken."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S
from streamd_pipeline.voiceprints.enrolment import (
    LONGEST_S,
    SHORTEST_S,
    AgentVoice,
    TwoVoices,
    audio_s,
    first,
    require_enough,
    require_usable,
)
from streamd_pipeline.voiceprints.separation import RecordedVoice, voices_of
from streamd_pipeline.voices.floor import presence_db

MOST_HEARD_S = 1200
"""Of speech, shared out among the recordings. It bounds the time and the memory."""
_BRIEFEST_S = 1.5 * BLOCK_S  # a cough or a laugh sounds like someone else too

_ONE_RECORDING = (
    "there are two voices in the audio, and nothing says which is the customer's: give the "
    "customer's leg alone (--channel), make the other voice known (streamd agents add), or add a "
    "recording of the customer without that voice"
)
_SEVERAL_SHARED = (
    "there are two voices that the recordings share, and nothing says which is the customer's: "
    "give the customer's leg alone (--channel), make the other voice known (streamd agents add), "
    "or add a recording of the customer without that voice"
)
_NONE_SHARED = (
    "there are two voices or more in the audio, and none is clearly in several of the recordings: "
    "check that all are this customer's, give the customer's leg alone (--channel), or make the "
    "other voices known (streamd agents add)"
)


class _Appearance(NamedTuple):
    """One person in one recording."""

    recording: int
    voice: RecordedVoice
    llr: float
    """That it is the person of the first appearance."""


def customer_speech(
    profile: Profile, recordings: Sequence[Iterable[SpeechBlock]], agents: Gallery | None = None
) -> list[list[SpeechBlock]]:
    """What to enrol from each recording, `LONGEST_S` at most in all. Raises `Unenrollable`."""
    candidates, agent_ids = [], set()
    for recording in recordings:
        voices = _usable_voices(profile, first(MOST_HEARD_S / len(recordings), recording), agents)
        known = _known_agents(voices, agents) if agents else {}
        agent_ids |= set(known.values())
        others = [voice for voice in voices if voice not in known]
        if known:  # beside an agent and a customer, a moment of a third voice is the two at once
            others[1:] = [voice for voice in others[1:] if voice.sums.seconds > 2 * _BRIEFEST_S]
        candidates.append(_without_echo(profile.tuning, others))
    names = ", ".join(map(repr, sorted(agent_ids)))
    if names and not any(candidates):
        raise AgentVoice(
            f"the only voice is that of the agent or prompt {names}; check the channel, or if this "
            "is their own account, link it with `streamd agents add --speaker`"
        )
    what = f"speech besides that of the agent or prompt {names}" if names else "speech"
    require_enough((b for voices in candidates for voice in voices for b in voice.speech), what)

    customer = _customer(profile.tuning, candidates)
    speech = [customer[n].clean if n in customer else [] for n in range(len(recordings))]
    # Every recording has its share, since several days and lines make a better voiceprint.
    kept = set(first(LONGEST_S, (b for blocks in zip_longest(*speech) for b in blocks if b)))
    require_enough(kept, what)
    return [[block for block in blocks if block in kept] for blocks in speech]


def _usable_voices(
    profile: Profile, speech: Sequence[SpeechBlock], agents: Gallery | None
) -> list[RecordedVoice]:
    voices = voices_of(profile, speech, agents)
    usable = [voice for voice in voices if voice.sums.fault is None]
    if voices and not any(map(_says_enough, usable)):
        require_usable(voices[0].speech)
    return [voice for voice in usable if voice.sums.seconds > _BRIEFEST_S or voice is voices[0]]


def _says_enough(voice: RecordedVoice) -> bool:
    return audio_s(voice.speech) >= SHORTEST_S


def _known_agents(voices: Sequence[RecordedVoice], agents: Gallery) -> dict[RecordedVoice, str]:
    """The voices that are probably an agent's, each with the agent's id."""
    llrs = {voice: agents.any_of(voice.probe) for voice in voices}
    known = {voice: agents.nearest(voice.probe)[0] for voice in voices if llrs[voice] > 0}
    if any(_says_enough(voice) for voice in voices if voice not in known):
        return known

    # If nobody is left, a customer may be like an agent. That agent's best match in this very
    # recording is one more sample to tell them apart by.
    def fits_best_match(voice: RecordedVoice) -> bool:
        best = max((other for other in known if known[other] == known[voice]), key=llrs.__getitem__)
        return best is voice or llrs[voice] + voice.llr(best) > agents.profile.tuning.sure_nats

    return {voice: known[voice] for voice in filter(fits_best_match, known)}


def _without_echo(tuning: Tuning, voices: Sequence[RecordedVoice]) -> Sequence[RecordedVoice]:
    """Echo is a faint voice in the pauses of a caller. One that goes on alone for long is not."""
    caller = max(filter(_says_enough, voices), key=lambda voice: voice.sums.peak_db, default=None)
    if not caller:
        return voices
    start_s, end_s = caller.speech[0].start_s, caller.speech[-1].start_s

    def is_echo(voice: RecordedVoice) -> bool:
        under_db = presence_db(caller.sums, tuning) - presence_db(voice.sums, tuning)
        alone_s = audio_s(block for block in voice.speech if not start_s < block.start_s < end_s)
        return under_db > tuning.echo_db and alone_s < SHORTEST_S

    return [voice for voice in voices if not is_echo(voice)]


def _customer(
    tuning: Tuning, recordings: Sequence[Sequence[RecordedVoice]]
) -> dict[int, RecordedVoice]:
    """By recording: the only person there is, or the one who is clearly in the most of them."""
    person, *others = sorted(_people(tuning, recordings), key=len, reverse=True)
    if others:
        # Doubtful appearances count for the others alone: if the customer's were missed, an agent
        # who is in the same recordings would be taken.
        person = [appearance for appearance in person if appearance.llr > 0]
        if len(others[0]) > 1 and len(person) <= len(others[0]):
            raise TwoVoices(_SEVERAL_SHARED)
        if len(person) == 1:
            raise TwoVoices(_NONE_SHARED if sum(map(bool, recordings)) > 1 else _ONE_RECORDING)
    return {appearance.recording: appearance.voice for appearance in person}


def _people(
    tuning: Tuning, recordings: Sequence[Sequence[RecordedVoice]]
) -> list[list[_Appearance]]:
    """Each voice goes to the person it is most like, unless it is probably someone else's."""
    people: list[list[_Appearance]] = []
    # A person is known by the first appearance, so the longest voices come first.
    longest_s = [max((voice.sums.seconds for voice in voices), default=0) for voices in recordings]
    for number in sorted(range(len(recordings)), key=lambda number: -longest_s[number]):
        left = list(recordings[number])
        pairs = [(v.llr(person[0].voice), v, person) for v in left for person in people]
        for llr, voice, person in sorted(pairs, key=lambda pair: -pair[0]):
            if llr > -tuning.even_nats and voice in left and person[-1].recording != number:
                person.append(_Appearance(number, voice, llr))
                left.remove(voice)
        people += [[_Appearance(number, voice, math.inf)] for voice in left]
    return people
