"""Sets up a call from the store, as the daemon's workers would, for when no daemon is running."""

from streamd.base.errors import StreamdError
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
    own = voiceprints.of(lookup.voice) if lookup.voice and not lookup.reason else None
    return call.claim(own or lookup.reason or Reason.NEEDS_ENROLMENT)
