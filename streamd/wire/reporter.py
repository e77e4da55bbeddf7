"""Turns a call's states into numbered events, in the daemon and outside it."""

import time
from dataclasses import dataclass, field, replace

from streamd.wire.events import DecisionEvent, Summary, timestamp
from streamd_pipeline.decision.state import Decision, Reason, State


@dataclass
class Packets:
    """Counted by the RTP listener."""

    lost: int = 0
    dropped: int = 0


@dataclass
class Reporter:
    call_id: str
    speaker_id: str | None
    profile: str
    valid_for_s: float
    seq: int = 0
    packets: Packets = field(default_factory=Packets)

    def event(
        self, state: State, ended_by: str | None = None, *, late: bool = False
    ) -> DecisionEvent:
        """An accept that comes `late` is about a voice that may be gone, so it is withheld."""
        if late and state.decision is Decision.ACCEPT:
            state = replace(state, decision=Decision.UNDECIDED, reason=Reason.OVERLOADED)
        self.seq += 1
        return DecisionEvent(
            call_id=self.call_id,
            speaker_id=self.speaker_id,
            seq=self.seq,
            time=timestamp(time.time()),
            audio_s=round(state.audio_s, 3),
            speech_s=round(state.speech_s, 3),
            decision=state.decision.value,
            reason=state.reason.value,
            llr=round(state.llr, 3),
            valid_for_s=self.valid_for_s,
            profile=self.profile,
            ever_rejected=state.alarms.ever_rejected,
            speaker_changes=state.alarms.speaker_changes,
            speaker_changed_s=state.speaker_changed_s and round(state.speaker_changed_s, 3),
            holder=state.holder if state.decision is Decision.ACCEPT else None,
            message=state.fault,
            watchlist_hit=state.alarms.watchlist_hit,
            risks=state.alarms.risks,
            calibration=state.calibration,
            false_accept=state.false_accept,
            final=ended_by is not None,
            summary=None if ended_by is None else _summary(state, ended_by, self.packets),
        )

    def failure(self, state: State, ended_by: str) -> DecisionEvent:
        reason = Reason.OVERLOADED if ended_by == "overloaded" else Reason.INCONCLUSIVE
        return self.event(
            replace(state, decision=Decision.UNDECIDED, reason=reason, llr=0.0), ended_by
        )


def _summary(state: State, ended_by: str, packets: Packets) -> Summary:
    return Summary(
        ended_by=ended_by,
        first_accept_s=state.first_accept_s,
        accepted_s=round(state.accepted_s, 3),
        rejected_s=round(state.rejected_s, 3),
        undecided_s=round(abs(state.audio_s - state.accepted_s - state.rejected_s), 3),
        lost_packets=packets.lost,
        dropped_packets=packets.dropped,
    )
