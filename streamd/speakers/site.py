"""Calibrates the profile on the stored speakers. The same store gives the same result anywhere."""

import hashlib
import time
from contextlib import suppress
from dataclasses import replace

import msgspec

from streamd.base.files import write_whole
from streamd.speakers.records import Records
from streamd.speakers.voiceprints import whole_voiceprints
from streamd.store import voices
from streamd.store.voices import Kind
from streamd_pipeline.calibration.site import doubles, measured, site_of, watchlist_level
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.site import FEWEST_SPEAKERS, MOST_SPEAKERS, Site
from streamd_pipeline.voiceprints.enrolment import models_of

_METHOD = 1  # raise it when the same speakers would give other figures


class _Figures(msgspec.Struct):
    """The slow part of the work. It holds nothing of anyone's voice."""

    name: str
    doubles: list[int]
    offset_nats: float
    accept_nats: float
    reject_nats: float
    watchlist_nats: float | None


class SiteCalibration:
    def __init__(self, profile: Profile, records: Records) -> None:
        self._plain = self._latest = profile
        self._records, self._cache = records, records.settings.folder.path / "cache" / "site.json"

    def profile(self) -> Profile:
        """At the site as it is now."""
        plain, records = self._plain, self._records
        with records.vault.read() as t:
            models, oldest = models_of(plain), time.time() - records.lifetime_s
            sample = voices.sample(t, Kind.SPEAKER, models, MOST_SPEAKERS, oldest)
            if len(sample) < FEWEST_SPEAKERS or plain.matcher.needs_frames:
                self._latest = plain.at(Site(speakers=len(sample)))
                return self._latest
            listed = voices.sample(t, Kind.WATCHED, models)
            facts = [(voice.serial, voice.enrolled) for voice in (*sample, *listed)]
            text = repr([_METHOD, plain.version, records.settings.false_alarm, facts])
            if (name := hashlib.sha256(text.encode()).hexdigest()[:8]) == self._latest.site.name:
                return self._latest
            speakers, figures = [*whole_voiceprints(t, sample, models).values()], self._cached(name)
            watched = {} if figures else whole_voiceprints(t, listed, models)
        if len(speakers) < FEWEST_SPEAKERS:
            self._latest = plain.at(Site(speakers=len(speakers)))
            return self._latest
        twice = figures.doubles if figures else doubles(plain, speakers)
        speakers = [speaker for number, speaker in enumerate(speakers) if number not in twice]
        site = site_of(plain, name, speakers)
        if not figures:
            found = measured(plain.at(site), speakers)
            level = watchlist_level(
                plain.at(found), speakers, watched, records.settings.false_alarm
            )
            figures = _Figures(
                name, twice, found.offset_nats, found.accept_nats, found.reject_nats, level
            )
            with suppress(OSError):  # it is only measured again
                write_whole(self._cache, msgspec.json.encode(figures))
        fields = msgspec.structs.asdict(figures)
        del fields["doubles"]
        self._latest = plain.at(replace(site, **fields))
        return self._latest

    def _cached(self, name: str) -> _Figures | None:
        with suppress(OSError, msgspec.DecodeError):
            figures = msgspec.json.decode(self._cache.read_bytes(), type=_Figures)
            return figures if figures.name == name else None
        return None
