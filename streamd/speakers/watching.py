"""Puts a voice on the watchlist: from recordings, from a live call, or from a fraud group."""

from collections.abc import Sequence

import numpy as np

from streamd.base.errors import StreamdError
from streamd.speakers import groups
from streamd.speakers.agents import Agents
from streamd.speakers.enroller import MOST_KEPT_SAMPLES, MakeEvent
from streamd.speakers.packing import pack_part, pack_speech, unpack_parts, unpack_speech
from streamd.speakers.records import Records, refuse_if_erased
from streamd.speakers.search import Search, speaker_ids_of
from streamd.speakers.voiceprints import Voiceprints
from streamd.store import rights, voices
from streamd.store.voices import Kind, Packed
from streamd.wire.requests import Reply, Watch
from streamd_pipeline.evidence.gallery import Probe
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.units import Pcm, seconds
from streamd_pipeline.voiceprints.enrolment import models_of, voiceprint_of
from streamd_pipeline.voiceprints.learning import merged

MOST_LISTED = 10_000


class Watcher:
    def __init__(
        self, records: Records, voiceprints: Voiceprints, search: Search, agents: Agents
    ) -> None:
        self._records, self._voiceprints, self._search = records, voiceprints, search
        self._agents, self._profile, self._vault = agents, voiceprints.profile, records.vault

    def watch(
        self, request: Watch, recordings: Sequence[Pcm], event: MakeEvent, asked: float
    ) -> Reply:
        name = request.entry_id
        with self._vault.read() as t:
            before = voices.find(t, Kind.WATCHED, name)
            earlier = voices.speech_of(t, before) if before else None
        if bool(before) != request.add:
            if before:
                message = f"{name!r} is already on the watchlist; --add gives it more speech"
                raise StreamdError(message, "speaker_exists")
            raise StreamdError(f"{name!r} is not on the watchlist", "unknown_speaker")
        pieces = [unpack_speech(earlier)] if earlier else []
        if request.group:
            made, new_s = self._of_group(request.group), None
        else:
            speech, heard = self._voiceprints.one_voice(recordings, self._agents.gallery())
            made, new_s = voiceprint_of(self._profile, heard), seconds(len(speech))
            pieces.append(speech)
        probe = Probe.of_voiceprint(self._profile, made)
        other_ids, warning = self._customers(request, probe)
        speech_s = new_s or probe.sums.seconds
        if before and (old := self._voiceprints.usable(before)):
            self._check_same(request, probe, old)
            made, speech_s = merged(self._profile, [old, made]), speech_s + before.speech_s
        packed, kept = self._packed(made, pieces)
        with self._vault.write() as t:
            refuse_if_erased(t, Kind.WATCHED, name, asked)
            if voices.find(t, Kind.WATCHED, name) != before:
                raise StreamdError(f"{name!r} was changed meanwhile; try again", "conflict")
            if not before and voices.count(t, Kind.WATCHED) >= MOST_LISTED:
                raise StreamdError(f"the watchlist holds at most {MOST_LISTED} voices")
            note, speech_s = request.note or (before.note if before else None), round(speech_s, 1)
            columns = {"speech_s": speech_s, "note": note, "call_id": request.call_id}
            voices.add(t, Kind.WATCHED, name, packed, kept, **columns)
            override = request.override and f"override: {request.override}"
            rights.record(t, event("watch", outcome=name, note=override))
            if request.group:
                groups.forget(t, request.group)
        return Reply(ok=True, speech_s=speech_s, warning=warning, other_ids=other_ids or None)

    def _packed(self, made: Voiceprint, pieces: Sequence[Pcm]) -> tuple[Packed, bytes | None]:
        """The parts and the speech to store. A group's voice comes with no speech."""
        if not pieces:
            return {model: pack_part(part) for model, part in made.items()}, None
        speech = np.concatenate(pieces)[-MOST_KEPT_SAMPLES:]
        kept = pack_speech(speech) if self._records.settings.keep_speech else None
        return self._voiceprints.packed(speech, made), kept

    def _of_group(self, group: str) -> Voiceprint:
        with self._vault.read() as t:
            held = groups.voices_of(t, self._records.settings, group)
        if not (usable := [own for own in held if own.keys() >= set(models_of(self._profile))]):
            raise StreamdError(f"the voices of {group!r} were heard by other models", "conflict")
        return merged(self._profile, [unpack_parts(own) for own in usable])

    def _customers(self, request: Watch, probe: Probe) -> tuple[list[str], str | None]:
        """The accounts that have this voice, and a warning of them."""
        if not (other_ids := sorted(speaker_ids_of(self._search.owners(probe)))):
            return [], None
        warning = (
            f"the voice matches the enrolled customer {', '.join(map(repr, other_ids))}, "
            "whose calls are rejected while it is on the watchlist"
        )
        if (request.careful or request.group) and not request.override:
            raise StreamdError(f"{warning}; adding it needs an override", "voice_on_other_accounts")
        return other_ids, warning

    def _check_same(self, request: Watch, probe: Probe, old: Voiceprint) -> None:
        """An entry made of two people would find neither."""
        if probe.match(old).llr < -self._profile.tuning.even_nats and not request.override:
            message = (
                f"the voice is different from {request.entry_id!r}; give it an entry of its own"
            )
            raise StreamdError(message, "two_voices")
