"""Fills a benchmark's own store, so that its calls are checked as they would be at a large site."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import cycle, islice

import numpy as np

from streamd.audio import read_audio
from streamd.base.settings import Settings
from streamd.shipped import VOICES
from streamd.speakers.packing import pack_part, pack_whole
from streamd.store import schema, traces, voices
from streamd.store.person import Person
from streamd.store.vault import Transaction, Vault
from streamd.store.voices import Kind, Packed, Voice
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.claim import CONDITIONS, Voiceprint
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.scoring.site import MOST_SPEAKERS
from streamd_pipeline.voiceprints.enrolment import enrol

SPEAKERS, WATCHED, STRANGERS = 1000, 500, 50


def fill_store(
    settings: Settings, profile: Profile, callers: Sequence[Voiceprint], calls: int
) -> list[str]:
    """Returns an account for each call. They hold the voiceprints of the `callers` in turn.

    An account that had heard a recording before would take it for a replay. The site calibrates
    itself on a sample of its speakers, and those are all made up, since copies would mislead it.
    """
    others, copies = made_up_voices(profile), cycle(map(packed, callers))
    with closing(Vault.of(settings)) as vault, vault.write() as t:
        for number, voice in enumerate(islice(others, WATCHED)):
            voices.add(t, Kind.WATCHED, f"watched-{number}", packed(voice), None, speech_s=30)
        conditions = {CONDITIONS: pack_part(callers[0][CONDITIONS])}
        for number in range(max(SPEAKERS, MOST_SPEAKERS + calls)):
            voices.add(t, Kind.SPEAKER, f"speaker-{number}", conditions, None, speech_s=30)
        stored = voices.sample(t, Kind.SPEAKER, [CONDITIONS])
        for row in stored[:-calls]:
            _set_parts(t, row, packed(next(others)))
        for row in stored[-calls:]:
            _set_parts(t, row, next(copies))
        for row, voice in zip(stored[:STRANGERS], others, strict=False):
            columns = {"visit": row.id, "call_id": row.id, "started": row.enrolled, "mark": row.id}
            traces.add(t, traces.Kind.STRANGER, Person(row.id), pack_whole(voice), **columns)
    return [row.id for row in stored[-calls:]]


def made_up_voices(profile: Profile) -> Iterator[Voiceprint]:
    """Their embeddings are drawn with the mean and covariance of the profile's cohort."""
    rng, pattern = np.random.default_rng(0), enrol(profile, read_audio(VOICES / "ivrvoice.ogg"))
    cohorts = {
        network.fingerprint: unit(profile.parts[f"{name}_backend"]["cohort"].astype(np.float32))
        for name, network in profile.networks.items()
    }
    while True:
        voice = dict(pattern)
        for model, cohort in cohorts.items():
            weights = rng.standard_normal(len(cohort), np.float32) / len(cohort) ** 0.5
            voice[model] = {"embedding": (weights - weights.mean() + 1 / len(cohort)) @ cohort}
        if gmm := profile.scorers.get(Gmm.name):
            part = pattern[gmm.fingerprint]
            order = rng.permutation(len(part["counts"]))
            voice[gmm.fingerprint] = {name: array[order] for name, array in part.items()}
        yield voice


def packed(voiceprint: Voiceprint) -> Mapping[str, bytes]:
    return {model: pack_part(part) for model, part in voiceprint.items()}


def _set_parts(t: Transaction, voice: Voice, parts: Packed) -> None:
    t.execute(schema.parts.delete().where(schema.parts.c.serial == voice.serial))
    voices.insert_parts(t, voice.serial, voice.kind, voice.id, parts)
