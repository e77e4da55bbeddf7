"""Enrols speakers and finds their voiceprints, for the profile in use."""

from collections.abc import Sequence
from typing import Self

from streamd.errors import StreamdError
from streamd.models import load_profile, policy_of
from streamd.settings import Settings
from streamd.store.voiceprints import Store
from streamd.wire.requests import check_id
from streamd_pipeline.enrolment import TooLittleSpeech, Voiceprint, enrol, enrolment_speech
from streamd_pipeline.units import Pcm, seconds


class Speakers:
    def __init__(self, settings: Settings) -> None:
        self.profile, self.policy = load_profile(settings), policy_of(settings)
        settings.folder.create()
        self._store = Store(settings.folder.path / "voiceprints.db")

    def enrol(self, speaker_id: str, recordings: Sequence[Pcm], replace: bool) -> float:
        """The seconds of speech that the voiceprint was made from."""
        check_id("speaker_id", speaker_id)
        if not replace:
            self._store.require_new(speaker_id)
        try:
            speech = enrolment_speech(self.profile, recordings, self.policy.speech_gate)
        except TooLittleSpeech as error:
            raise StreamdError(str(error), "too_little_speech") from None
        self._store.add(
            speaker_id, speech, enrol(self.profile, speech, self.policy.speech_gate), replace
        )
        return round(seconds(len(speech)), 1)

    def voiceprint(self, speaker_id: str) -> Voiceprint | None:
        """If other models enrolled this speaker, ours make their parts from the kept speech."""
        parts = self._store.parts(speaker_id)
        if all(scorer.fingerprint in parts for scorer in self.profile.scorers.values()):
            return parts
        speech = self._store.speech(speaker_id)
        if speech is None:
            return None
        rebuilt = enrol(self.profile, speech, self.policy.speech_gate)
        self._store.add_parts(speaker_id, speech, rebuilt)
        return rebuilt

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()
