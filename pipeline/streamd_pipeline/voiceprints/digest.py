"""Sums up a call's caller: what they may teach the voiceprint, or that they are a stranger."""

import math

from streamd_pipeline.decision.history import Digest
from streamd_pipeline.decision.risks import REPEATED_ATTEMPTS
from streamd_pipeline.decision.state import Alarms, State
from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import as_voiceprint
from streamd_pipeline.units import BLOCK_S, CHUNK_BLOCKS
from streamd_pipeline.voiceprints.learning import SHORTEST_S, STRICTER, lesson_of
from streamd_pipeline.voices.voice import Voice

_CHUNKS = 3  # a voice that was soon judged has hardly been heard by the large network


def digest_of(
    profile: Profile, weigher: Weigher, state: State, chance: float, is_accepted: bool
) -> Digest:
    """`chance` is the level that the call is judged at.

    It `is_accepted` also if only a hold or a silence has followed the accept.
    """
    caller, alarms = _main_voice(weigher, profile.tuning.even_nats), state.alarms
    if caller and weigher.evidence and not weigher.is_left_alone(caller):
        missing = _CHUNKS - round(caller.sums.embedded_s / (CHUNK_BLOCKS * BLOCK_S))
        weigher.tracker.embed(caller, max(0, missing))
    if not caller or not (found := weigher.own_match(caller)):
        doubt = _doubt(alarms)
        return Digest(objection=doubt, is_doubtful=True) if doubt else Digest()
    (holder, llr), sums = found, caller.sums
    is_stranger = llr < -profile.tuning.even_nats
    doubt = "the voice is clearly someone else's" if is_stranger else _doubt(alarms)
    strict = profile.accept_level(chance / STRICTER)
    looks = weigher.evidence.looks if weigher.evidence else math.inf
    is_quiet = not (alarms.risks or alarms.ever_rejected)
    return Digest(
        speech_s=round(sums.new_seconds, 1),
        holder=holder,
        lesson={} if doubt else lesson_of(profile, sums),
        objection=doubt or (Digest.objection if sums.new_seconds < SHORTEST_S else None),
        is_doubtful=bool(doubt),
        is_certain=is_accepted and is_quiet and llr >= strict + math.log(looks),
        stranger=as_voiceprint(profile.scorers, sums) if is_stranger else {},
    )


def _main_voice(weigher: Weigher, even_nats: float) -> Voice | None:
    """The caller's last few words may have been taken for a new voice, though both match."""
    caller, evidence = weigher.floor.caller, weigher.evidence
    if not caller or caller.sums.new_seconds >= SHORTEST_S or not evidence or evidence.llr <= 0:
        return caller
    longest = max(weigher.tracker.voices, key=lambda voice: voice.sums.new_seconds)
    found = weigher.own_match(longest)
    return longest if found and found[1] > even_nats and longest.agent_nats < 0 else caller


def _doubt(alarms: Alarms) -> str | None:
    if alarms.watchlist_hit:
        return "a voice on the call is on the watchlist"
    if risks := [risk for risk in alarms.risks if risk != REPEATED_ATTEMPTS]:
        return f"the call has the risk {risks[0]}"
    return "the speaker changed during the call" if alarms.speaker_changes else None
