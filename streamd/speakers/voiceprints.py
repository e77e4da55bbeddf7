"""Makes voiceprints for the profiles in use, and makes them again when the models change."""

import logging
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from streamd.base.errors import StreamdError
from streamd.models import load_ladder
from streamd.speakers.packing import pack_part, unpack_parts, unpack_speech
from streamd.speakers.records import Records
from streamd.store import voices
from streamd.store.vault import Transaction
from streamd.store.voices import DamagedRow, Packed, Voice
from streamd_pipeline.decision.history import RECORDING
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.units import Pcm
from streamd_pipeline.voiceprints.enrolment import (
    Unenrollable,
    audio_of,
    enrol,
    models_of,
    recording_of,
)
from streamd_pipeline.voiceprints.screening import customer_speech

log = logging.getLogger(__name__)


class Voiceprints:
    def __init__(self, records: Records, saves: bool = True) -> None:
        """`saves` is whether the parts that are made again are stored."""
        self._saves = saves
        self.profiles, self._vault = load_ladder(records.settings), records.vault
        self.profile, self._is_gated = self.profiles[0], records.settings.speech_gate

    def of(self, voice: Voice) -> Voiceprint | None:
        """Rebuilt if need be. None if other models made it, and no speech was kept."""
        models = models_of(self.profile)
        with self._vault.read() as t:
            packed, damage = voices.open_parts(t, voice, [*models, RECORDING])
        if len(packed) <= len(models):
            packed = self.rebuild(voice) or packed
        if not packed.keys() >= set(models):
            if damage:
                raise damage[0]
            return None
        for error in damage:
            log.warning("%s; it was made again from the kept speech", error)
        return unpack_parts(packed)

    def usable(self, voice: Voice) -> Voiceprint | None:
        """The same for one voice of many: damage that cannot be repaired is only logged."""
        try:
            return self.of(voice)
        except DamagedRow as error:
            log.error("%s; the voice is left out", error)
            return None

    def rebuild(self, voice: Voice) -> Packed:
        with self._vault.read() as t:
            kept, present = voices.speech_of(t, voice), voices.open_parts(t, voice).parts
        if kept is None:
            return {}
        packed = self.packed(unpack_speech(kept), unpack_parts(present))
        if self._saves:
            with self._vault.write() as t:
                voices.add_parts(t, voice, packed)
        return packed

    def packed(self, speech: Pcm, made: Voiceprint) -> Packed:
        """Adds the cheaper profiles' parts now: under load there is no time to make them."""
        for profile in self.profiles:
            if not made.keys() >= set(models_of(profile)):
                made = {**enrol(profile, speech, self._is_gated), **made}
        if RECORDING not in made:
            detector = self.profile.detector if self._is_gated else None
            made = {**made, **recording_of(Extractor({}, detector).whole(speech))}
        return {model: pack_part(arrays) for model, arrays in made.items()}

    def one_voice(
        self, recordings: Sequence[Pcm], agents: Gallery | None = None
    ) -> tuple[Pcm, list[SpeechBlock]]:
        """The customer's speech to keep, and its blocks. No other voice is in it."""
        try:
            found = customer_speech(self.profile, [*map(self.listen, recordings)], agents)
        except Unenrollable as error:
            raise StreamdError(str(error), error.code) from None
        pieces = [audio_of(speech) for speech in found if speech]
        # Heard again as it is kept, so that a voiceprint that is rebuilt comes out alike.
        return np.concatenate(pieces), [block for piece in pieces for block in self.listen(piece)]

    def listen(self, pcm: Pcm) -> Iterator[SpeechBlock]:
        return self.profile.extractor(self._is_gated).whole(pcm)


def whole_voiceprints(
    t: Transaction, found: Sequence[Voice], models: Collection[str]
) -> dict[str, Voiceprint]:
    """By id, those that have every part and need no rebuilding. One query reads them all."""
    each = voices.open_many(t, found, models)
    return {name: unpack_parts(own) for name, own in each.items() if len(own) == len(models)}
