"""Enrols a speaker, if the voice may be theirs: not an agent's, a fraudster's or many people's."""

from collections.abc import Callable, Sequence

import numpy as np

from streamd.base.errors import StreamdError
from streamd.speakers import memory
from streamd.speakers.agents import Agents
from streamd.speakers.packing import pack_speech, unpack_speech
from streamd.speakers.records import Records, person_of, refuse_if_erased
from streamd.speakers.search import Search, speaker_ids_of
from streamd.speakers.voiceprints import Voiceprints
from streamd.store import rights, traces, voices
from streamd.store.rights import SAME_VOICE, AuditEvent
from streamd.store.voices import Kind, Voice
from streamd.wire.requests import Enroll, Reply
from streamd_pipeline.evidence.gallery import Gallery, Probe, threshold
from streamd_pipeline.units import SAMPLE_RATE, Pcm, seconds
from streamd_pipeline.voiceprints.enrolment import voiceprint_of

MOST_KEPT_SAMPLES = 300 * SAMPLE_RATE
_MOST_IDS = 2
"""One person may well have a second account. A third suggests a mix-up, or fraud."""

MakeEvent = Callable[..., AuditEvent]
"""Makes an audit entry, given the action and what else is known."""


class Enroller:
    def __init__(
        self, records: Records, voiceprints: Voiceprints, search: Search, agents: Agents
    ) -> None:
        self._records, self._voiceprints, self._search = records, voiceprints, search
        self._agents, self._profile, self._vault = agents, voiceprints.profile, records.vault

    def enrol(
        self, request: Enroll, recordings: Sequence[Pcm], event: MakeEvent, asked: float
    ) -> Reply:
        try:
            return self._enrol(request, recordings, event, asked)
        except StreamdError as error:
            if error.code != "store":
                self._records.note_refusal(request, event("refuse", outcome=error.code), asked)
            raise

    def _enrol(
        self, request: Enroll, recordings: Sequence[Pcm], event: MakeEvent, asked: float
    ) -> Reply:
        person = person_of(request)
        with self._vault.read() as t:
            account = self._records.allow(t, request)
            before = account.voices.get(person.holder)
            earlier = voices.speech_of(t, before) if before and request.add else None
        agents = self._agents.gallery(but=account.own_agents)
        speech, heard = self._voiceprints.one_voice(recordings, agents)
        probe = Probe.of(self._profile, heard)
        self._refuse_listed(probe, agents)
        change = self._change_of_voice(request, before, probe) if before else None
        owners = self._search.owners(probe)
        if earlier:
            speech = np.concatenate([unpack_speech(earlier), speech])[-MOST_KEPT_SAMPLES:]
        made = {} if earlier else voiceprint_of(self._profile, heard)
        packed, speech_s = self._voiceprints.packed(speech, made), round(seconds(len(speech)), 1)
        kept = pack_speech(speech) if self._records.settings.keep_speech else None

        with self._vault.write() as t:
            present = self._records.allow(t, request).voices.get(person.holder)
            refuse_if_erased(t, Kind.SPEAKER, person.key, asked)
            if present and (not before or present.serial != before.serial):
                raise StreamdError("the voiceprint was changed meanwhile; try again", "conflict")
            # Under the write lock, so that enrolments on other cores and nodes are counted.
            owners = self._search.owners_now(t, probe, owners)
            other_ids = sorted(speaker_ids_of(owners) - {person.speaker_id})
            is_new_voice = not present or bool(change)
            if len(other_ids) >= _MOST_IDS and is_new_voice and not request.override:
                message = f"{_enrolled_under(other_ids)}; check the channel, or give an override"
                raise StreamdError(message, "voice_on_other_accounts")
            inherited = present.consent if present and (request.add or not change) else None
            consent = request.consent or inherited
            self._records.check_consent(consent, f"{change}, so " if change else "")
            columns = {"speech_s": speech_s, "consent": consent, "call_id": request.call_id}
            if not present:  # an expired voiceprint may not have been erased yet
                traces.erase(t, person)
            elif not request.add:
                memory.forget_voiceprint(t, person, voices.open_parts(t, present).parts)
            voices.add(t, Kind.SPEAKER, person.key, packed, kept, **columns)

            action = "enroll" if not present else "add" if request.add else "replace"
            notes = {"consent": consent, "override": request.override}
            note = "; ".join(f"{kind}: {text}" for kind, text in notes.items() if text) or None
            flags = {"override": request.override, "voice_changed": change, SAME_VOICE: other_ids}
            outcome = "; ".join(flag for flag, is_set in flags.items() if is_set) or None
            who = {"speaker_id": person.speaker_id, "holder": person.holder}
            rights.record(
                t,
                event(action, outcome=outcome, note=note, **who),
                *(event(SAME_VOICE, other_id=name, **who) for name in other_ids),
            )
        warnings = [change] if change else []
        if change and present and present.consent and not consent:
            warnings.append("the old consent reference was not carried over")
        if other_ids:
            warnings.append(_enrolled_under(other_ids))
        return Reply(
            ok=True,
            speech_s=speech_s,
            warning="; ".join(warnings) or None,
            other_ids=other_ids or None,
            voice_changed=True if change else None,
        )

    def _refuse_listed(self, probe: Probe, agents: Gallery) -> None:
        """No override lifts these."""
        if self._search.watched(probe):
            raise StreamdError("the voice is on the watchlist", "watchlist")
        name, match = agents.nearest(probe)
        if match.nats >= threshold(self._profile, self._records.settings.false_alarm, len(agents)):
            message = (
                f"the voice is that of the agent {name!r}; check the channel, or if this is their "
                "own account, link it with `streamd agents add --speaker`"
            )
            raise StreamdError(message, "agent_voice")

    def _change_of_voice(self, request: Enroll, before: Voice, probe: Probe) -> str | None:
        """None if the voice would be accepted as the enrolled one. Only that may be added."""
        person, old = person_of(request), self._voiceprints.usable(before)
        match = probe.match(old) if old else None
        to_accept = threshold(self._profile, self._records.settings.false_accept, 1)
        if match and match.llr < 0:
            change, code = (
                f"the voice is different from the one that {person} enrolled",
                "two_voices",
            )
        elif (match and match.nats >= to_accept) or (request.call_id and not request.override):
            return None  # without an override, a live call gives only speech under an accept
        else:
            change = f"the voice may be different from the one that {person} enrolled"
            code = "not_accepted"
        if request.add and not request.override:
            raise StreamdError(f"{change}; adding it needs an override", code)
        return change


def _enrolled_under(other_ids: Sequence[str]) -> str:
    return f"the voice is already enrolled under {', '.join(map(repr, other_ids))}"
