"""What has happened on one call so far, gathered from its events. It outlives a transfer."""

import secrets
import time

import msgspec
from msgspec.structs import replace

from streamd.store.call_records import Point, Progress, Stored, with_claims
from streamd.store.rights import key_at
from streamd.wire.events import DecisionEvent, timestamp
from streamd.wire.history import CallClaim, CallRecord, CallVoice, outcome_for
from streamd_pipeline.decision.state import Alarms

_MOST_CLAIMS = _MOST_VOICES = 200
_MOST_POINT_BYTES = 500_000
_FULL_DETAIL_S = 600
"""Past this, a timeline's steps grow with the call's length, so a day takes 3,600 points."""
_ENCODER = msgspec.json.Encoder()


class CallHistory:
    def __init__(self, first: DecisionEvent, model: str, actor: str) -> None:
        self._started = time.time()
        self.id = key_at(self._started) + secrets.token_hex(4)
        self.last, self._alarms, self.model = first, Alarms(), model
        self.was_refused, self.actor = first.final, actor
        """Who made the latest claim."""
        self.is_changed, self.saved = False, 0.0
        self._state: tuple[object, ...] = ()
        self._claims: list[CallClaim] = []
        self._voices = [CallVoice(0, "undecided")]
        self._points, self._written_bytes, self._written_seq = bytearray(), 0, 0
        self._audio_s = self._speech_s = self._next_point_s = 0.0
        self._earlier_audio_s = self._earlier_speech_s = 0.0
        self._spent_s = {"accept": 0.0, "reject": 0.0, "undecided": 0.0}
        self._first_accept_s: float | None = None
        self._streams, self._lost, self._dropped = 1, 0, 0

    @property
    def has_progress(self) -> bool:
        return self.last.seq != self._written_seq

    def note(self, event: DecisionEvent, alarms: Alarms) -> None:
        """This runs for every event of every call, so most events must pass through quickly."""
        before, self.last, self._alarms = self.last, event, alarms
        if before.final and self._state:
            self._earlier_audio_s, self._earlier_speech_s = self._audio_s, self._speech_s
            self._streams += 1
        audio_s = round(self._earlier_audio_s + event.audio_s, 3)
        self._spent_s[before.decision] += audio_s - self._audio_s
        self._audio_s, self._speech_s = audio_s, round(self._earlier_speech_s + event.speech_s, 3)
        state = (
            *(event.decision, event.reason, event.speaker_id, event.holder, event.final),
            *(event.ever_rejected, event.speaker_changes, event.watchlist_hit, event.risks),
            *(event.false_accept, event.calibration),
        )
        if state != self._state:
            self._state, self.is_changed = state, True
            self._note_change(before)
        elif audio_s < self._next_point_s:
            return
        self._next_point_s = audio_s + max(audio_s, 1) / _FULL_DETAIL_S
        if len(self._points) < _MOST_POINT_BYTES or event.final:
            changed_s = self._voices[-1].audio_s if len(self._voices) > 1 else None
            numbers = audio_s, self._speech_s, event.llr
            changes, claims = event.speaker_changes, len(self._claims)
            point = Point(*numbers, event.decision, changes, changed_s, event.reason, claims)
            self._points += _ENCODER.encode(point) + b"\n"

    def take_progress(self) -> Progress:
        points = bytes(self._points[self._written_bytes :])
        self._written_bytes, self._written_seq = len(self._points), self.last.seq
        numbers = self._audio_s, self._speech_s, self.last.llr
        return Progress(self.last.seq, *numbers, self._alarms, points)

    def take_whole(self, node: str) -> Stored:
        self.take_progress()
        self.is_changed, self.saved = False, time.monotonic()
        return self.whole(node)

    def whole(self, node: str = "") -> Stored:
        last = self.last
        ended_by = last.summary.ended_by if last.summary else None
        record = CallRecord(
            record=self.id,
            call_id=last.call_id,
            speaker_id=None,
            holder=None,
            started=timestamp(self._started),
            ended=max(last.time, timestamp(self._started)) if last.final else None,
            outcome=outcome_for(last.decision, ended_by),
            ended_by=ended_by,
            decision=last.decision,
            reason=last.reason,
            message=last.message,
            llr=last.llr,
            audio_s=self._audio_s,
            speech_s=self._speech_s,
            first_accept_s=self._first_accept_s,
            accepted_s=round(self._spent_s["accept"], 3),
            rejected_s=round(self._spent_s["reject"], 3),
            ever_rejected=last.ever_rejected,
            speaker_changes=last.speaker_changes,
            watchlist_hit=last.watchlist_hit,
            risks=last.risks,
            false_accept=last.false_accept,
            profile=last.profile,
            model=self.model,
            calibration=last.calibration,
            streams=self._streams,
            lost_packets=self._lost,
            dropped_packets=self._dropped,
            seq=last.seq,
            claims=(),
            voices=tuple(self._voices),
        )
        return Stored(with_claims(record, self._claims), self._alarms, node, bytes(self._points))

    def _note_change(self, before: DecisionEvent) -> None:
        event, voices = self.last, self._voices
        if event.speaker_id:
            self._note_claim(event.speaker_id)
        if event.speaker_changes > before.speaker_changes and event.speaker_changed_s is not None:
            del voices[_MOST_VOICES - 1 :]
            changed_s = round(self._earlier_audio_s + event.speaker_changed_s, 3)
            voices.append(CallVoice(changed_s, event.decision))
        elif event.decision != "undecided":
            voices[-1] = replace(voices[-1], decision=event.decision)
        if event.decision == "accept" and self._first_accept_s is None:
            self._first_accept_s = self._audio_s
        if event.summary:
            self._lost += event.summary.lost_packets
            self._dropped += event.summary.dropped_packets

    def _note_claim(self, speaker_id: str) -> None:
        claims, event = self._claims, self.last
        is_accepted = event.decision == "accept"
        is_same = bool(claims) and claims[-1].speaker_id == speaker_id
        if not is_same or (
            is_accepted and claims[-1].accepted and claims[-1].holder != event.holder
        ):
            del claims[_MOST_CLAIMS - 1 :]
            claims.append(CallClaim(speaker_id, event.time, self._audio_s, self.actor))
        if is_accepted:
            claims[-1] = replace(claims[-1], accepted=True, holder=event.holder)
