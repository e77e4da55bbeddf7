"""A site's calibration on its own speakers. They are made up: Allison's voiceprint, varied."""

import numpy as np
import pytest

from streamd.base.settings import Settings
from streamd.client import Client
from streamd.demo.launch import launched
from streamd.speakers.local import Local
from streamd.speakers.packing import pack_part
from streamd.speakers.records import Records
from streamd.speakers.site import SiteCalibration
from streamd.store import voices
from streamd_pipeline.calibration.site import doubles, measured, site_of
from streamd_pipeline.evidence.gallery import Probe
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.claim import CONDITIONS

SHARE = 0.01


@pytest.fixture
def people(profile):
    """Makes people who share so much of one voice, as those of one accent do."""
    rng, model = np.random.default_rng(0), profile.best.fingerprint

    def make(like, count, shared):
        own = unit(rng.normal(size=(count, profile.best.sums_size)))
        embeddings = shared * unit(like[model]["embedding"]) + (1 - shared) * own
        return [{**like, model: {"embedding": row.astype("f")}} for row in embeddings]

    return make


def at_site(profile, speakers):
    return profile.at(measured(profile.at(site_of(profile, "site", speakers)), speakers))


def accepted(profile, callers, claimed):
    probes = [Probe.of_voiceprint(profile, caller) for caller in callers]
    llrs = [probe.match(voiceprint).llr for probe in probes for voiceprint in claimed]
    return np.mean(np.array(llrs) >= profile.accept_level(SHARE))


def test_a_site_of_like_voices_keeps_its_impostors_out(profile, people, allison):
    speakers, impostors = people(allison, 40, 0.85), people(allison, 10, 0.85)
    assert accepted(profile, impostors, speakers) > 10 * SHARE
    assert accepted(at_site(profile, speakers), impostors, speakers) <= SHARE


def test_many_unlike_voices_ease_the_threshold_only_a_little(profile, people, carlo):
    flooded = at_site(profile, people(carlo, 150, 0))
    assert profile.accept_level(SHARE) - flooded.accept_level(SHARE) <= np.log(2) + 0.01


def test_someone_who_is_enrolled_twice_counts_once(profile, people, allison):
    speakers = [*people(allison, 30, 0), allison, *people(allison, 1, 0.9)]
    assert doubles(profile, speakers) == [31]


def test_speakers_count_once_their_missing_parts_are_made(profile, people, allison):
    records, made = Records(Settings()), people(allison, 22, 0.1)
    packed = [{model: pack_part(part) for model, part in each.items()} for each in made]
    site = SiteCalibration(profile, records)
    with records.vault.write() as t:
        for number, parts in enumerate(packed):
            parts = {model: data for model, data in parts.items() if number or model != CONDITIONS}
            voices.add(t, voices.Kind.SPEAKER, str(number), parts, b"speech", speech_s=30)
    assert site.profile().site.speakers == 21
    with records.vault.write() as t:
        voices.add_parts(t, voices.find(t, voices.Kind.SPEAKER, "0"), packed[0])
    assert site.profile().site.speakers == 22
    records.vault.close()


def test_commands_and_daemons_agree_and_follow_an_erasure(profile, people, allison, home):
    records = Records(Settings())
    with records.vault.write() as t:
        for number, voiceprint in enumerate(people(allison, 20, 0.1)):
            packed = {model: pack_part(part) for model, part in voiceprint.items()}
            voices.add(t, voices.Kind.SPEAKER, str(number), packed, None, speech_s=30)
    found = SiteCalibration(profile, records).profile()
    cached = SiteCalibration(profile, records).profile()
    assert found.site.speakers == 20 and found.calibration != profile.version
    assert (cached.site.offset_nats, cached.calibration) == (
        found.site.offset_nats,
        found.calibration,
    )
    (home / "cache" / "site.json").unlink()
    with launched(home, step_down=False), Client() as client:
        assert client.status().calibration == found.calibration
        client.start("call", "0")
        assert client.end("call").calibration == found.calibration
        client.delete("7")
        status = client.status()
        assert (status.site_speakers, status.calibration) == (19, profile.version)
        assert client.show("0").status == "enrolled"
    with Local(Settings(profile="gmm-minimal")) as local:  # they have no speech to be rebuilt from
        assert {record.status for record in local.speakers()} == {"needs_enrolment"}
