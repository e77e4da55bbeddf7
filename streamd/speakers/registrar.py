"""All that is done with the store and needs the models: enrolling, rebuilding and searching."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from streamd.errors import StreamdError
from streamd.models import load_ladder
from streamd.speakers.packing import pack_part, pack_speech, unpack_parts, unpack_speech
from streamd.speakers.records import Records
from streamd.speakers.search import Search
from streamd.store import rights, voices
from streamd.store.rights import Act
from streamd.store.voices import Kind, Packed, Voice
from streamd.wire import requests
from streamd.wire.requests import Reply
from streamd_pipeline.decision.judge import ACCEPT_S
from streamd_pipeline.enrolment import (
    TooLittleSpeech,
    Voiceprint,
    enrol,
    models_of,
    speech_by_recording,
    voiceprint_of,
)
from streamd_pipeline.listener import Heard
from streamd_pipeline.screening import has_two_voices, is_someone_else
from streamd_pipeline.units import MEMORY_BLOCKS, SAMPLE_RATE, Pcm, from_bytes, seconds

MOST_WATCHED = 10_000
_MOST_KEPT_SAMPLES = 300 * SAMPLE_RATE


class Registrar:
    def __init__(self, records: Records) -> None:
        self._ladder, self.records = load_ladder(records.settings), records
        self.profile, self._vault = self._ladder[0], self.records.vault
        self._search = Search(self.profile, self.records, self.voiceprint)
        self.refresh = self._search.refresh

    def answer(self, request: requests.Request, audio: Sequence[bytes], actor: str) -> Reply:
        recordings = [from_bytes(data) for data in audio]
        match request:
            case requests.Enroll():
                return Reply(ok=True, speech_s=self._enrol(request, recordings, actor))
            case requests.Watch():
                return Reply(ok=True, speech_s=self._watch(request, recordings, actor))
            case requests.Identify():
                return self._identify(request, recordings[0], actor)
        raise TypeError(request)

    def voiceprint(self, voice: Voice) -> Voiceprint | None:
        """None if other models made it, and no speech was kept."""
        models = models_of(self.profile)
        with self._vault.read() as t:
            packed = voices.parts_of(t, voice, models)
        if len(packed) < len(models):
            packed = self.rebuild(voice)
        return unpack_parts(packed) if packed else None

    def rebuild(self, voice: Voice) -> Packed:
        with self._vault.read() as t:
            kept = voices.speech_of(t, voice)
        if kept is None:
            return {}
        packed = self._for_the_ladder(unpack_speech(kept), {})
        with self._vault.write() as t:
            voices.add_parts(t, voice, packed)
        return packed

    def _enrol(self, request: requests.Enroll, recordings: Sequence[Pcm], actor: str) -> float:
        with self._vault.read() as t:
            present = self.records.allow(t, request)
            earlier = voices.speech_of(t, present) if present and request.add else None
        speech, heard = self._one_voice(recordings)
        if self._search.watched(heard[:MEMORY_BLOCKS]):
            with self._vault.write() as t:
                act = Act(
                    "refuse",
                    actor,
                    request.speaker_id,
                    request.call_id,
                    self.profile.version,
                    "watchlist",
                )
                rights.record(t, act)
            raise StreamdError("the voice is on the watchlist", "watchlist")
        made = voiceprint_of(self.profile, heard)
        if present and earlier:
            if (old := self.voiceprint(present)) and is_someone_else(self.profile, old, heard):
                message = f"the voice is not the one that {request.speaker_id!r} was enrolled with"
                raise StreamdError(message, "two_voices")
            speech, made = (
                np.concatenate([unpack_speech(earlier), speech])[-_MOST_KEPT_SAMPLES:],
                {},
            )
        packed, kept = self._for_the_ladder(speech, made), self._kept(speech)
        speech_s = round(seconds(len(speech)), 1)
        with self._vault.write() as t:
            latest = self.records.allow(t, request)
            if latest and present and request.add and latest.serial != present.serial:
                raise StreamdError("the voiceprint was changed meanwhile; try again", "conflict")
            consent = request.consent or (latest.consent if latest else None)
            columns = {"speech_s": speech_s, "consent": consent, "call_id": request.call_id}
            voices.add(t, Kind.SPEAKER, request.speaker_id, packed, kept, **columns)
            action = "enroll" if not latest else "add" if request.add else "replace"
            notes = {"consent": consent, "override": request.override}
            note = "; ".join(f"{name}: {text}" for name, text in notes.items() if text) or None
            outcome = "override" if request.override else None
            act = Act(
                action,
                actor,
                request.speaker_id,
                request.call_id,
                self.profile.version,
                outcome,
                note,
            )
            rights.record(t, act)
        return speech_s

    def _watch(self, request: requests.Watch, recordings: Sequence[Pcm], actor: str) -> float:
        speech, heard = self._one_voice(recordings)
        packed = self._for_the_ladder(speech, voiceprint_of(self.profile, heard))
        name, speech_s = request.entry_id, round(seconds(len(speech)), 1)
        with self._vault.write() as t:
            if voices.find(t, Kind.WATCHED, name):
                raise StreamdError(f"{name!r} is already on the watchlist", "speaker_exists")
            if voices.count(t, Kind.WATCHED) >= MOST_WATCHED:
                raise StreamdError(f"the watchlist holds at most {MOST_WATCHED} voices")
            columns = {"speech_s": speech_s, "note": request.note, "call_id": request.call_id}
            voices.add(t, Kind.WATCHED, name, packed, self._kept(speech), **columns)
            rights.record(t, Act("watch", actor, None, request.call_id, self.profile.version, name))
        return speech_s

    def _identify(self, request: requests.Identify, recording: Pcm, actor: str) -> Reply:
        claimed = None
        if request.speaker_id is not None:
            standing = self.records.look_up(request.speaker_id, ())
            if standing.reason:
                message = f"{request.speaker_id!r} has no voiceprint: {standing.reason}"
                raise StreamdError(message, "unknown_speaker")
            claimed = standing.voice
        speech = list(islice(self._listen(recording), MEMORY_BLOCKS))
        if sum(heard.seconds for heard in speech) < ACCEPT_S:
            raise StreamdError("identification needs 2 s of speech", "too_little_speech")
        found = self._search.identify(speech, claimed, request.call_id)
        with self._vault.write() as t:
            rights.record(
                t, Act("identify", actor, found.speaker_id, request.call_id, self.profile.version)
            )
        return Reply(ok=True, identification=found)

    def _one_voice(self, recordings: Sequence[Pcm]) -> tuple[Pcm, list[Heard]]:
        try:
            pieces = speech_by_recording(
                self.profile, recordings, self.records.settings.speech_gate
            )
        except TooLittleSpeech as error:
            raise StreamdError(str(error), "too_little_speech") from None
        heard = [list(self._listen(piece)) for piece in pieces]
        if has_two_voices(self.profile, heard):
            raise StreamdError("there are two voices in the audio", "two_voices")
        return np.concatenate(pieces), [block for blocks in heard for block in blocks]

    def _listen(self, pcm: Pcm) -> Iterator[Heard]:
        return self.profile.listener(self.records.settings.speech_gate).whole(pcm)

    def _for_the_ladder(self, speech: Pcm, made: Voiceprint) -> Packed:
        """The cheaper profiles get their parts now, since they are used when there is no time."""
        for profile in self._ladder:
            if not made.keys() >= set(models_of(profile)):
                made = {**enrol(profile, speech, self.records.settings.speech_gate), **made}
        return {model: pack_part(arrays) for model, arrays in made.items()}

    def _kept(self, speech: Pcm) -> bytes | None:
        return pack_speech(speech) if self.records.settings.keep_speech else None
