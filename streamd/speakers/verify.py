"""Judges a recording without a daemon, as the daemon would judge it as a call."""

from collections.abc import Iterator

from streamd.base.settings import Settings
from streamd.host.access import user_name
from streamd.speakers.claiming import StoredSite
from streamd.speakers.fetching import fetch_if_wanted
from streamd.speakers.local import Local
from streamd.speakers.records import outcome_of
from streamd.store import rights
from streamd.wire.events import DecisionEvent
from streamd.wire.reporter import Reporter
from streamd_pipeline.units import Pcm


def verify(
    settings: Settings, speaker_id: str, name: str, pcm: Pcm, agent: Pcm | None = None
) -> Iterator[DecisionEvent]:
    fetch_if_wanted(settings)
    with Local(settings) as local:
        site = StoredSite(local.records)
        profile, (call, claimed) = site.profile, site.start(site.account(speaker_id))
        reporter = Reporter(name, speaker_id, profile.name, settings.valid_for_s)
        for state in (claimed, *call.push(pcm, agent)):
            yield reporter.event(state)
        last = reporter.event(call.finish(), "end")
        with local.records.vault.write() as t:
            rights.record(t, outcome_of(last, user_name(), profile.version, "verify"))
        yield last
