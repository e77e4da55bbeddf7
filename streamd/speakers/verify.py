"""Judges a recording without a daemon, as the daemon would judge it as a call."""

from collections.abc import Iterator

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.access import user_name
from streamd.speakers.local import Local
from streamd.speakers.records import outcome_of
from streamd.speakers.voiceprints import Voiceprints
from streamd.store import rights, voices
from streamd.store.voices import Kind
from streamd.wire.events import DecisionEvent
from streamd.wire.reporter import Reporter
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Reason
from streamd_pipeline.units import Pcm
from streamd_pipeline.voiceprints.watchlist import Watchlist


def verify(
    settings: Settings, speaker_id: str, name: str, pcm: Pcm, agent: Pcm | None = None
) -> Iterator[DecisionEvent]:
    with Local(settings) as local:
        lookup = local.records.look_up(speaker_id, ())
        if lookup.reason is Reason.NOT_ENROLLED:
            raise StreamdError(f"{speaker_id!r} is not enrolled in {local.records.vault.name}")
        voiceprints = Voiceprints(local.records)
        profile = voiceprints.profile
        with local.records.vault.read() as t:
            listed = voices.where(t, Kind.WATCHED)
        watched = {voice.id: found for voice in listed if (found := voiceprints.usable(voice))}
        own = voiceprints.of(lookup.voice) if lookup.voice and not lookup.reason else None

        call = Call(profile, settings.policy)
        call.watch(Watchlist(profile, watched, settings.false_alarm))
        reporter = Reporter(name, speaker_id, profile.name, settings.valid_for_s)
        for state in (
            call.claim(own or lookup.reason or Reason.NEEDS_ENROLMENT),
            *call.push(pcm, agent),
        ):
            yield reporter.event(state)
        last = reporter.event(call.finish(), "end")
        with local.records.vault.write() as t:
            rights.record(t, outcome_of(last, user_name(), profile.version, "verify"))
        yield last
