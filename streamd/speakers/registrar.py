"""The requests that listen to a voice: to enrol it, to watch for it, or to search for it."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from streamd.base.errors import StreamdError
from streamd.speakers.packing import pack_speech, unpack_speech
from streamd.speakers.records import DELETED_MEANWHILE, Records
from streamd.speakers.search import Search
from streamd.speakers.voiceprints import Voiceprints
from streamd.store import rights, voices
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction
from streamd.store.voices import Kind, Voice
from streamd.wire import requests
from streamd.wire.records import Identification
from streamd.wire.requests import Reply
from streamd_pipeline.evidence.gallery import SEARCHED_BLOCKS
from streamd_pipeline.units import SAMPLE_RATE, Pcm, from_bytes, seconds
from streamd_pipeline.voiceprints.enrolment import voiceprint_of
from streamd_pipeline.voiceprints.screening import is_someone_else

_MOST_WATCHED = 10_000
_SHORTEST_SEARCH_S = 1.8
_MOST_KEPT_SAMPLES = 300 * SAMPLE_RATE

_MakeEvent = partial[AuditEvent]
"""Makes an audit entry, given the action and what else is known."""


class Registrar:
    def __init__(self, records: Records) -> None:
        self.records, self.voiceprints = records, Voiceprints(records)
        self._profile, self._vault = self.voiceprints.profile, records.vault
        self.search = Search(self._profile, records, self.voiceprints.usable)

    def answer(
        self,
        request: requests.VoiceRequest,
        audio: Sequence[bytes],
        actor: str,
        since: float | None = None,
    ) -> Reply:
        """`since` is when the request came; for a search of a live call, when that call began."""
        recordings = [from_bytes(data) for data in audio]
        event = partial(
            AuditEvent, actor=actor, call_id=request.call_id, model=self._profile.version
        )
        since = since or time.time()
        match request:
            case requests.Enroll():
                speech_s = self._enrol(request, recordings, event, since)
                return Reply(ok=True, speech_s=speech_s)
            case requests.Watch():
                return Reply(ok=True, speech_s=self._watch(request, recordings, event, since))
            case requests.Identify():
                found = self._identify(request, recordings[0], event, since)
                return Reply(ok=True, identification=found)

    def _enrol(
        self, request: requests.Enroll, recordings: Sequence[Pcm], event: _MakeEvent, asked: float
    ) -> float:
        name = request.speaker_id
        with self._vault.read() as t:
            present = self.records.allow(t, request)
            earlier = voices.speech_of(t, present) if present and request.add else None
        speech, heard = self.voiceprints.one_voice(recordings)
        if self.search.watched(heard):
            with self._vault.write() as t:
                rights.record(t, event("refuse", speaker_id=name, outcome="watchlist"))
            raise StreamdError("the voice is on the watchlist", "watchlist")
        if present and earlier:
            old = self.voiceprints.of(present)
            if old and is_someone_else(self._profile, old, heard):
                raise StreamdError(f"the voice is not the one that {name!r} enrolled", "two_voices")
            speech = np.concatenate([unpack_speech(earlier), speech])[-_MOST_KEPT_SAMPLES:]
        packed = self.voiceprints.packed(
            speech, {} if earlier else voiceprint_of(self._profile, heard)
        )
        kept, speech_s = self._kept(speech), round(seconds(len(speech)), 1)

        with self._vault.write() as t:
            present = self._allow_still(t, request, present, asked)
            consent = request.consent or (present.consent if present else None)
            columns = {"speech_s": speech_s, "consent": consent, "call_id": request.call_id}
            voices.add(t, Kind.SPEAKER, name, packed, kept, **columns)
            action = "enroll" if not present else "add" if request.add else "replace"
            notes = {"consent": consent, "override": request.override}
            note = "; ".join(f"{kind}: {text}" for kind, text in notes.items() if text) or None
            outcome = "override" if request.override else None
            rights.record(t, event(action, speaker_id=name, outcome=outcome, note=note))
        return speech_s

    def _allow_still(
        self, t: Transaction, request: requests.Enroll, before: Voice | None, asked: float
    ) -> Voice | None:
        present = self.records.allow(t, request)
        _refuse_if_erased(t, Kind.SPEAKER, request.speaker_id, asked)
        if request.add and present and before and present.serial != before.serial:
            raise StreamdError("the voiceprint was changed meanwhile; try again", "conflict")
        return present

    def _watch(
        self, request: requests.Watch, recordings: Sequence[Pcm], event: _MakeEvent, asked: float
    ) -> float:
        speech, heard = self.voiceprints.one_voice(recordings)
        packed = self.voiceprints.packed(speech, voiceprint_of(self._profile, heard))
        name, speech_s = request.entry_id, round(seconds(len(speech)), 1)
        with self._vault.write() as t:
            _refuse_if_erased(t, Kind.WATCHED, name, asked)
            if voices.find(t, Kind.WATCHED, name):
                raise StreamdError(f"{name!r} is already on the watchlist", "speaker_exists")
            if voices.count(t, Kind.WATCHED) >= _MOST_WATCHED:
                raise StreamdError(f"the watchlist holds at most {_MOST_WATCHED} voices")
            columns = {"speech_s": speech_s, "note": request.note, "call_id": request.call_id}
            voices.add(t, Kind.WATCHED, name, packed, self._kept(speech), **columns)
            rights.record(t, event("watch", outcome=name))
        return speech_s

    def _identify(
        self, request: requests.Identify, recording: Pcm, event: _MakeEvent, since: float
    ) -> Identification:
        claimed = None
        if request.speaker_id is not None:
            lookup = self.records.look_up(request.speaker_id, ())
            if lookup.reason:
                message = f"{request.speaker_id!r} has no voiceprint: {lookup.reason}"
                raise StreamdError(message, "unknown_speaker")
            claimed = lookup.voice
        speech = list(islice(self.voiceprints.listen(recording), SEARCHED_BLOCKS))
        if sum(heard.seconds for heard in speech) < _SHORTEST_SEARCH_S:
            raise StreamdError("identification needs 2 s of speech", "too_little_speech")
        call = (request.call_id, since) if request.call_id else None
        found = self.search.identify(speech, claimed, call)
        with self._vault.write() as t:
            rights.record(t, event("identify", speaker_id=found.speaker_id))
        return found

    def _kept(self, speech: Pcm) -> bytes | None:
        return pack_speech(speech) if self.records.settings.keep_speech else None


def _refuse_if_erased(t: Transaction, kind: Kind, name: str, since: float) -> None:
    if (erasure := rights.erasure(t, kind, name)) and erasure.erased > since:
        raise StreamdError(DELETED_MEANWHILE, "conflict")
