"""Reads voiceprints from the store, and has missing or damaged parts made again."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.call_memory import CallMemory
from streamd.calls.workers import Workers
from streamd.speakers.memory import Visit, recall
from streamd.speakers.records import SpeakerLookup, is_from_call
from streamd.store import voices
from streamd.store.person import Person
from streamd.store.vault import Transaction
from streamd.store.voices import DamagedRow, Opened, Packed, Voice
from streamd.worker.messages import Rebuild
from streamd_pipeline.decision.history import RECORDING
from streamd_pipeline.decision.state import Reason

log = logging.getLogger(__name__)

_CHECKED_AT_ONCE, _CHECK_PAUSE_S = 10, 0.2  # about 15 MB a second, with kept speech


class VoiceLoader:
    def __init__(self, store: AsyncStore, workers: Workers) -> None:
        self._store, self._workers = store, workers
        self.memory = CallMemory(store, workers)
        self.damaged: set[int] = set()
        """The serials of the voices that are known to have a damaged row."""
        self.repaired = 0

    async def look_up(
        self, speaker_id: str, models: Collection[str], call_id: str, started: float
    ) -> SpeakerLookup:
        """What a call that `started` then is judged against. A failure gives `UNAVAILABLE`."""

        def read(t: Transaction) -> tuple[SpeakerLookup, dict[str | None, Opened]]:
            found = self._store.records.find(t, speaker_id)
            # For all its holders, or the caller would be rejected for not being one of the others.
            if any(is_from_call(voice, call_id, started) for voice in found.voices.values()):
                return replace(found, reason=Reason.ENROLLED_THIS_CALL), {}
            key = Visit(speaker_id, call_id, started).key
            history = recall(t, self._store.records.settings, speaker_id, but=key)
            return replace(found, history=history), {
                holder: voices.open_parts(t, voice, [*models, RECORDING])
                for holder, voice in found.voices.items()
            }

        try:
            await self.memory.catch_up(speaker_id)
            found, opened = await self._store.read(read)
            return found if found.reason else await self._with_parts(found, opened, models)
        except Exception as error:
            log.error("call %r has no voiceprint: %s", call_id, error)
            return SpeakerLookup(Reason.UNAVAILABLE)

    async def complete(self, voice: Voice, opened: Opened, models: Collection[str]) -> Packed:
        """The parts for these models. Some are lacking only if no speech was kept to make them."""
        packed = opened.parts
        if opened.damage:
            packed = await self._repair(voice, opened.damage)
        elif len(packed) < len(models):
            packed = await self._rebuild(voice) or packed
        return {model: packed[model] for model in models if model in packed}

    async def rebuild_outdated(self) -> None:
        """Gives every voice the parts of the models in use."""
        models, after = {*self._workers.models, RECORDING}, 0
        read = self._store.read
        while voice := await read(partial(voices.next_outdated, models=models, after=after)):
            after = voice.serial
            try:
                await self._rebuild(voice)
            except StreamdError as error:
                log.error("voice number %d was not rebuilt: %s", voice.serial, error)

    async def check_all(self) -> None:
        """Opens every row, slowly, so that damage is found before a call needs the voice."""
        after, check = 0, partial(voices.check_after, most=_CHECKED_AT_ONCE)
        while page := await self._store.read(partial(check, after=after)):
            for voice, damage in page:
                after = voice.serial
                if not damage:
                    self.damaged.discard(voice.serial)
                    continue
                with suppress(StreamdError):  # the voice stays among the damaged
                    await self._repair(voice, damage)
            await asyncio.sleep(_CHECK_PAUSE_S)

    async def forget_replaced(self) -> None:
        """A damaged voice stops counting once it is erased or enrolled afresh."""
        if known := set(islice(self.damaged, 10_000)):
            left = await self._store.read(partial(voices.still_stored, serials=known))
            self.damaged -= known - left

    async def _with_parts(
        self, found: SpeakerLookup, opened: Mapping[str | None, Opened], models: Collection[str]
    ) -> SpeakerLookup:
        """A holder whose voiceprint is of no use does not shut out the others."""
        loaded, damage = {}, None
        for holder, voice in found.voices.items():
            try:
                parts = await self.complete(voice, opened[holder], [*models, RECORDING])
                if parts.keys() >= set(models):
                    loaded[holder] = parts
            except DamagedRow as error:
                damage = error
        if damage and not loaded:
            raise damage
        return found.with_parts(loaded) if loaded else replace(found, reason=Reason.NEEDS_ENROLMENT)

    async def _repair(self, voice: Voice, damage: list[DamagedRow]) -> Packed:
        self._note(voice, damage)
        if not (packed := await self._rebuild(voice)):
            raise damage[0]
        if voice.serial in self.damaged:
            self.damaged.remove(voice.serial)
            self.repaired += 1
            log.warning(
                "the voiceprint of %s was made again from its kept speech", Person.of(voice.id)
            )
        return packed

    async def _rebuild(self, voice: Voice) -> Packed:
        """Empty if no speech was kept."""
        if not await self._store.read(partial(voices.has_speech, voice=voice)):
            return {}
        try:
            return await self._workers.enrolling.ask(Rebuild(voice))
        except DamagedRow as error:
            self._note(voice, [error])
            raise

    def _note(self, voice: Voice, damage: list[DamagedRow]) -> None:
        if voice.serial not in self.damaged:
            self.damaged.add(voice.serial)
            for error in damage:
                log.error("%s", error)
