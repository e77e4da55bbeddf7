"""Calibrates a profile to a site without labels: its speakers are a sample of its impostors.

Pairs of voiceprints stand in for impostors' calls. The constants were chosen by drawing sites from
three groups of speakers, and playing the calls of those who were left out against them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from streamd_pipeline.evidence.gallery import Gallery, Probe
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.networks import Embedder, SmallNetwork
from streamd_pipeline.scoring.site import Site, SiteCohort
from streamd_pipeline.units import Floats

_PROFILE_SPEAKERS = 30
"""The profile's own cohort counts for this many of the site's speakers."""
_LEAST_GAP_SHARE = 0.6
_MOST_PAIRS, _MOST_PROBES = 6000, 150
_SCORED_SHARE, _TAIL_SHARE = 0.25, 0.1
"""Of the pairs, the first are scored in full, and the second describe the tail."""
_SHARE, _SAME_SEX = 0.01, 0.5
_CALL_NATS = 1.5
"""At most, a long call's many looks reach this much higher than the tail of pairs says."""
_SMALL_NETWORK_PAIRS = 2.5
"""Where it is the best scorer, this many times as many pairs as calls pass a threshold."""
_SPREAD_SHARE, _SMALL_SPREAD_SHARE = 0.25, 0.4
"""The cohort moves the tail of whole calls outwards, by this share of the offset.

That holds against the claim. Where the small network is the best scorer, it holds both ways.
"""
_DOUBT_NATS = 7.0
"""Twice the deviation of that tail from one site to another, times the root of their speakers."""
_MOST_EASED_NATS = 0.7
"""Whoever enrols many voices can lower the threshold by no more than this."""
_TAIL_HITS, _LEAST_SLOPE = 4, 1.5
"""So few of a list's best matches say little of the tail's slope, which is seldom under this."""


def measured(profile: Profile, speakers: Sequence[Voiceprint]) -> Site:
    """Gives the profile's site, which `site_of` made of these speakers, its offset and level."""
    site = profile.site
    pairs, count = _like_pairs(profile, speakers)
    before, after = (
        np.sort(_llrs(profile.at(each), speakers, pairs))[-round(_TAIL_SHARE * count) :]
        for each in (Site(), site)
    )
    offset_nats = float(before.mean() - after.mean())
    is_small = isinstance(profile.best, SmallNetwork)
    spread_nats = abs(offset_nats) * (_SMALL_SPREAD_SHARE if is_small else _SPREAD_SHARE)
    excess = _SMALL_NETWORK_PAIRS if is_small else 1
    found = _extrapolated(after, excess * _SHARE * _SAME_SEX * count) + offset_nats
    # The profile's threshold moves only as far as the site's speakers show it to be wrong.
    lowest = found - profile.accept_level(_SHARE)
    usual = spread_nats * is_small
    highest = max(usual + lowest + _CALL_NATS + _doubt_nats(len(speakers)), -_MOST_EASED_NATS)
    accept_nats = min(max(usual, lowest), highest)
    return replace(
        site,
        offset_nats=round(offset_nats, 2),
        accept_nats=round(accept_nats, 2),
        reject_nats=round(spread_nats, 2),
    )


def site_of(profile: Profile, name: str, speakers: Sequence[Voiceprint]) -> Site:
    """With its cohorts, but with nothing measured yet."""
    cohorts, share = {}, len(speakers) / (len(speakers) + _PROFILE_SPEAKERS)
    for network in [s for s in profile.scorers.values() if isinstance(s, Embedder)]:
        parts = [voiceprint[network.fingerprint] for voiceprint in speakers]
        whole = SiteCohort(network.directions(parts), 1, -math.inf)
        placed = [network.backend.place(part["embedding"]) for part in parts[:_MOST_PROBES]]
        gaps = [whole.without(p.direction).gap(p.direction, p.nearest_mean) for p in placed]
        usual_gap = float(np.median(gaps))
        least_gap = min(usual_gap, _LEAST_GAP_SHARE * usual_gap)
        cohorts[network.name] = SiteCohort(whole.directions, share, least_gap)
    return Site(name, len(speakers), round(share, 2), cohorts)


def as_stranger(profile: Profile, speaker: Voiceprint) -> Profile:
    """For one of the site's speakers to call as an impostor would, who is in no cohort."""
    cohorts = {
        name: cohort.without(
            profile.scorers[name].direction(speaker[profile.scorers[name].fingerprint])
        )
        for name, cohort in profile.site.cohorts.items()
    }
    return profile.at(replace(profile.site, cohorts=cohorts))


def watchlist_level(
    profile: Profile,
    speakers: Sequence[Voiceprint],
    watched: Mapping[str, Voiceprint],
    false_alarm: float,
) -> float | None:
    """From how near the site's speakers come to the list, which may be of quite other people."""
    if not watched:
        return None
    gallery, speakers = Gallery(profile, watched), speakers[:_MOST_PROBES]
    best: dict[str, list[float]] = {}
    for speaker in speakers:
        probe = Probe.of_voiceprint(as_stranger(profile, speaker), speaker)
        for name, voiceprint in gallery.shortlist(probe, 3):
            best.setdefault(name, []).append(probe.match(voiceprint).llr)
    # A listed person may be a customer too, and that one match is no false alarm.
    same = profile.accept_level(_SHARE)
    llrs = [x for own in best.values() for x in sorted(own)[: len(own) - (max(own) >= same)]]
    if len(llrs) < _TAIL_HITS:
        return None
    found = _extrapolated(np.sort(llrs)[-_TAIL_HITS:], false_alarm * len(speakers), _LEAST_SLOPE)
    return round(found + _doubt_nats(len(speakers)) / 2, 2)


def doubles(profile: Profile, speakers: Sequence[Voiceprint]) -> list[int]:
    """The second of two ids of one person: each is the other's nearest, and would be accepted."""
    nearest = _cosines(profile, speakers).argmax(1).tolist()
    mutual = [(a, b) for a, b in enumerate(nearest) if nearest[b] == a and a < b]
    llrs, same = _llrs(profile, speakers, mutual), profile.accept_level(_SHARE)
    return [b for (_, b), llr in zip(mutual, llrs, strict=True) if llr >= same]


def _like_pairs(
    profile: Profile, speakers: Sequence[Voiceprint]
) -> tuple[list[tuple[int, int]], int]:
    """The most alike of a bounded number of pairs, and that number."""
    first, second = np.triu_indices(len(speakers), 1)
    drawn = np.argsort(second - first, kind="stable")[:_MOST_PAIRS]
    cosines = _cosines(profile, speakers)[first[drawn], second[drawn]]
    chosen = np.sort(drawn[np.argsort(cosines)[-round(_SCORED_SHARE * len(drawn)) :]])
    return list(zip(first[chosen].tolist(), second[chosen].tolist(), strict=True)), len(drawn)


def _cosines(profile: Profile, speakers: Sequence[Voiceprint]) -> Floats:
    scorer = profile.best
    directions = scorer.directions([speaker[scorer.fingerprint] for speaker in speakers])
    cosines: Floats = directions @ directions.T - 3 * np.eye(len(speakers))
    return cosines


def _llrs(
    profile: Profile, speakers: Sequence[Voiceprint], pairs: Sequence[tuple[int, int]]
) -> list[float]:
    """The first of each pair calls, and claims to be the second."""
    llrs = []
    for caller, group in groupby(pairs, key=lambda pair: pair[0]):
        probe = Probe.of_voiceprint(as_stranger(profile, speakers[caller]), speakers[caller])
        llrs += [probe.match(speakers[claimed]).llr for _, claimed in group]
    return llrs


def _extrapolated(tail: Floats, count: float, least_slope: float = 0) -> float:
    """The level that `count` values would pass, if the sorted tail falls off exponentially."""
    return float(tail[0] + max(least_slope, tail.mean() - tail[0]) * math.log(len(tail) / count))


def _doubt_nats(speakers: int) -> float:
    return _DOUBT_NATS / math.sqrt(speakers)
