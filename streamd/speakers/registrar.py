"""The requests that listen to a voice: to enrol it, to put it on a list, or to search for it."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from streamd.base.errors import StreamdError
from streamd.speakers.agents import Agents
from streamd.speakers.enroller import Enroller, MakeEvent
from streamd.speakers.packing import pack_speech
from streamd.speakers.records import Records, refuse_if_erased
from streamd.speakers.search import Search, speaker_ids_of
from streamd.speakers.site import SiteCalibration
from streamd.speakers.voiceprints import Voiceprints
from streamd.speakers.watching import MOST_LISTED, Watcher
from streamd.store import rights, voices
from streamd.store.rights import AuditEvent
from streamd.store.voices import Kind
from streamd.wire import requests
from streamd.wire.records import Identification
from streamd.wire.requests import Reply
from streamd_pipeline.evidence.gallery import SEARCHED_BLOCKS, Probe
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import Pcm, from_bytes, seconds
from streamd_pipeline.voiceprints.enrolment import voiceprint_of

_SHORTEST_SEARCH_S = 1.8
_SHORTEST_PROMPT_S = 3


class Registrar:
    def __init__(self, records: Records) -> None:
        self.records, self.voiceprints = records, Voiceprints(records)
        self._profile, self._vault = self.voiceprints.profile, records.vault
        self.search = Search(self._profile, records, self.voiceprints.usable)
        self._agents = Agents(self._vault, self.voiceprints)
        self._enroller = Enroller(records, self.voiceprints, self.search, self._agents)
        self._watcher = Watcher(records, self.voiceprints, self.search, self._agents)
        self.site = SiteCalibration(self._profile, records)

    def refresh(self) -> None:
        """Takes erased voices out of memory."""
        self.search.refresh()
        self._agents.refresh()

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
                return self._enroller.enrol(request, recordings, event, since)
            case requests.Watch():
                return self._watcher.watch(request, recordings, event, since)
            case requests.AddAgent():
                return self._add_agent(request, recordings, event, since)
            case requests.Identify():
                found = self._identify(request, recordings[0], event, since)
                return Reply(ok=True, identification=found)

    def _add_agent(
        self, request: requests.AddAgent, recordings: Sequence[Pcm], event: MakeEvent, asked: float
    ) -> Reply:
        try:
            speech, heard = self.voiceprints.one_voice(recordings)
        except StreamdError as error:
            if error.code != "too_little_speech":
                raise
            speech, heard = self._prompt(recordings)
        owners = self.search.owners(Probe.of(self._profile, heard))
        other_ids = sorted(speaker_ids_of(owners) - {request.name, request.speaker_id})
        outcome = rights.SAME_VOICE if other_ids else None
        entry = event("add_agent", other_id=request.name, outcome=outcome)
        speech_s = self._store_agent(request, speech, heard, entry, asked)
        if not other_ids:
            return Reply(ok=True, speech_s=speech_s)
        warning = (
            f"the voice is also enrolled under {', '.join(map(repr, other_ids))}, where it can no "
            "longer be verified; if that is the agent's own account, add them again with "
            "--replace --speaker ID, and if not, enrol the real customer again"
        )
        return Reply(ok=True, speech_s=speech_s, warning=warning, other_ids=other_ids)

    def _prompt(self, recordings: Sequence[Pcm]) -> tuple[Pcm, list[SpeechBlock]]:
        """A recorded prompt is the same every time, so less of it will do than of a person."""
        heard = [b for pcm in recordings for b in self.voiceprints.listen(pcm) if not b.is_repeat]
        speech_s = seconds(sum(len(block.audio) for block in heard))
        if speech_s < _SHORTEST_PROMPT_S:
            message = (
                f"only {int(speech_s * 10) / 10} s of speech, and an agent needs "
                f"{_SHORTEST_PROMPT_S} s; give several prompts in that voice together"
            )
            raise StreamdError(message, "too_little_speech")
        if (fault := Sums({}, heard).fault) is not None:
            raise StreamdError(fault.message, "unusable_audio")
        return np.concatenate([block.audio for block in heard]), heard

    def _store_agent(
        self,
        request: requests.AddAgent,
        speech: Pcm,
        heard: Sequence[SpeechBlock],
        entry: AuditEvent,
        asked: float,
    ) -> float:
        """Returns its seconds of speech."""
        name, speech_s = request.name, round(seconds(len(speech)), 1)
        columns = {"speech_s": speech_s, "note": request.note, "call_id": request.call_id}
        packed = self.voiceprints.packed(speech, voiceprint_of(self._profile, heard))
        kept = pack_speech(speech) if self.records.settings.keep_speech else None
        with self._vault.write() as t:
            refuse_if_erased(t, Kind.AGENT, name, asked)
            if (is_present := voices.find(t, Kind.AGENT, name)) and not request.replace:
                raise StreamdError(f"{name!r} is already an agent; use --replace", "speaker_exists")
            if not is_present and voices.count(t, Kind.AGENT) >= MOST_LISTED:
                raise StreamdError(f"the list of agents holds at most {MOST_LISTED} voices")
            voices.add(t, Kind.AGENT, name, packed, kept, account=request.speaker_id, **columns)
            rights.record(t, entry)
        return speech_s

    def _identify(
        self, request: requests.Identify, recording: Pcm, event: MakeEvent, since: float
    ) -> Identification:
        claimed = []
        if request.speaker_id is not None:
            lookup = self.records.look_up(request.speaker_id, ())
            if lookup.reason:
                message = f"{request.speaker_id!r} has no voiceprint: {lookup.reason}"
                raise StreamdError(message, "unknown_speaker")
            claimed = list(lookup.voices.values())
        speech = list(islice(self.voiceprints.listen(recording), SEARCHED_BLOCKS))
        if sum(heard.seconds for heard in speech) < _SHORTEST_SEARCH_S:
            raise StreamdError("identification needs 2 s of speech", "too_little_speech")
        call = (request.call_id, since) if request.call_id else None
        found = self.search.identify(Probe.of(self.site.profile(), speech), claimed, call)
        with self._vault.write() as t:
            rights.record(t, event("identify", speaker_id=found.speaker_id, holder=found.holder))
        return found
