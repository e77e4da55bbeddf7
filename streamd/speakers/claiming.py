"""Sets up calls from the store, as the daemon's workers would, for when no daemon is running."""

from collections.abc import Mapping
from typing import NamedTuple

from streamd.base.errors import StreamdError
from streamd.speakers import groups, memory
from streamd.speakers.agents import Agents
from streamd.speakers.packing import unpack_parts
from streamd.speakers.records import Records
from streamd.speakers.site import SiteCalibration
from streamd.speakers.voiceprints import Voiceprints, whole_voiceprints
from streamd.store import voices
from streamd.store.voices import Kind
from streamd_pipeline.call import Call
from streamd_pipeline.decision.history import History
from streamd_pipeline.decision.state import Reason, State
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.voiceprints.enrolment import models_of
from streamd_pipeline.voiceprints.strangers import Strangers
from streamd_pipeline.voiceprints.watchlist import Watchlist


class Account(NamedTuple):
    """The arguments of `Call.claim`."""

    first: Voiceprint | Reason
    holders: Mapping[str, Voiceprint]
    own_agents: tuple[str, ...]
    history: History


class StoredSite:
    """The store as it is now. Calls that are set up from it leave nothing there."""

    def __init__(self, records: Records, saves: bool = True) -> None:
        """`saves` is whether voiceprints that had to be made again are stored."""
        self.records, self._voiceprints = records, Voiceprints(records, saves)
        settings, load = records.settings, self._voiceprints.usable
        self.profile = SiteCalibration(self._voiceprints.profile, records).profile()
        models = models_of(self.profile)
        with records.vault.read() as t:
            listed, strangers = voices.where(t, Kind.WATCHED), groups.strangers(t, settings)[0]
            whole = whole_voiceprints(t, listed, models)
        watched = {v.id: found for v in listed if (found := whole.get(v.id) or load(v))}
        self._watchlist = Watchlist(self.profile, watched, settings.false_alarm)
        usable = {
            name: unpack_parts(own) for name, own in strangers.items() if own.keys() >= set(models)
        }
        self._strangers = Strangers(self.profile, usable, settings.false_alarm)
        self._agents = Agents(records.vault, self._voiceprints).gallery()

    def account(self, speaker_id: str) -> Account:
        lookup = self.records.look_up(speaker_id, ())
        if lookup.reason is Reason.NOT_ENROLLED:
            raise StreamdError(f"{speaker_id!r} is not enrolled in {self.records.vault.name}")
        # One holder's damaged voiceprint must not shut out the others.
        load = self._voiceprints.usable if len(lookup.voices) > 1 else self._voiceprints.of
        loaded = {name: found for name, voice in lookup.voices.items() if (found := load(voice))}
        first = loaded.get(None) or lookup.reason or Reason.NEEDS_ENROLMENT
        with self.records.vault.read() as t:
            history = memory.recall(t, self.records.settings, speaker_id)
        holders = {name: found for name, found in loaded.items() if name}
        return Account(first, holders, lookup.own_agents, history)

    def start(self, account: Account, profile: Profile | None = None) -> tuple[Call, State]:
        """A call with the lists and the claim, and its first state."""
        call = Call(profile or self.profile, self.records.settings.policy)
        call.watch(self._watchlist)
        call.set_agents(self._agents)
        call.set_strangers(self._strangers)
        return call, call.claim(*account)
