"""Sets up a call from the store, as the daemon's workers would, for when no daemon is running."""

from streamd.base.errors import StreamdError
from streamd.speakers.agents import Agents
from streamd.speakers.records import Records
from streamd.speakers.voiceprints import Voiceprints
from streamd.store import voices
from streamd.store.voices import Kind
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Reason, State
from streamd_pipeline.voiceprints.watchlist import Watchlist


def claim_from_store(
    call: Call, speaker_id: str, records: Records, voiceprints: Voiceprints
) -> State:
    """Gives a new call the watchlist, the agents and the claim. Returns its first state."""
    lookup = records.look_up(speaker_id, ())
    if lookup.reason is Reason.NOT_ENROLLED:
        raise StreamdError(f"{speaker_id!r} is not enrolled in {records.vault.name}")
    with records.vault.read() as t:
        listed = voices.where(t, Kind.WATCHED)
    watched = {voice.id: found for voice in listed if (found := voiceprints.usable(voice))}
    call.watch(Watchlist(voiceprints.profile, watched, records.settings.false_alarm))
    call.set_agents(Agents(records.vault, voiceprints).gallery())
    # One holder's damaged voiceprint must not shut out the others.
    load = voiceprints.usable if len(lookup.voices) > 1 else voiceprints.of
    loaded = {holder: found for holder, voice in lookup.voices.items() if (found := load(voice))}
    first = loaded.get(None) or lookup.reason or Reason.NEEDS_ENROLMENT
    holders = {holder: found for holder, found in loaded.items() if holder}
    return call.claim(first, holders, lookup.own_agents)
