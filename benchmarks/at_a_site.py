"""Error rates once a site has learnt: from its speakers, from calls, and of fraudsters.

    python benchmarks/at_a_site.py CORPUS [PART...] [--set dev] [--model campplus.onnx]

The parts are calls, pairs, attack, watchlist and links. Each of the set's speakers is enrolled at
the site from 30 s. An impostor is first taken out of the site's cohort, as if not enrolled.
"""

import argparse
import random
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd.offline.codecs import telephone_codecs
from streamd.offline.figures import decision_at, first
from streamd.offline.lists import read_clip, read_recordings, read_trials
from streamd.offline.trials import judge
from streamd_pipeline.calibration import site
from streamd_pipeline.call import Call
from streamd_pipeline.decision.history import MOST_LESSONS, History
from streamd_pipeline.decision.risks import Attempts
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.evidence.gallery import Probe
from streamd_pipeline.metrics import ErrorCurve
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import SAMPLE_RATE
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech
from streamd_pipeline.voiceprints.learning import merged
from streamd_pipeline.voiceprints.strangers import Strangers
from streamd_pipeline.voiceprints.watchlist import Watchlist

EARLIER_CALLS, RINGS, LONG_LIST, FALSE_ALARM = 3, 20, 1000, 0.01
MOST_ATTEMPTS = Settings().most_attempts


def report(name, *columns):
    print(f"| {name} |", *(f"{np.mean(each):.1%} of {len(each)} |" for each in columns), flush=True)


def cut(entry, start_s, end_s):
    return (replace(entry.clip[0], start_s=start_s, end_s=end_s),)


class Bench:
    def __init__(self, corpus, name, plain):
        self.corpus, self.folder, self.plain = corpus, corpus / name, plain
        self.entries = read_recordings(self.folder)
        self.by_file = {entry.clip[0].path: entry for entry in self.entries}
        self.firsts = {entry.speaker: entry for entry in reversed(self.entries)}
        self.later = [e for e in self.entries if e.session != self.firsts[e.speaker].session]
        self.voiceprint, self.ticks = cache(self.voiceprint), cache(self.ticks)
        self.lessons = cache(self.lessons)
        self.enrolled = {s: self.voiceprint(cut(e, 0, 30)) for s, e in self.firsts.items()}
        self.profile = self.site_of(list(self.enrolled.values()))
        print(self.profile.site)

    def site_of(self, speakers):
        twice = site.doubles(self.plain, speakers)
        speakers = [speaker for number, speaker in enumerate(speakers) if number not in twice]
        unmeasured = self.plain.at(site.site_of(self.plain, "site", speakers))
        return self.plain.at(site.measured(unmeasured, speakers))

    def voiceprint(self, clip):
        return enrol(self.plain, enrolment_speech(self.plain, [read_clip(clip)]))

    def ticks(self, clip):
        return self.plain.extractor(is_call=True).ticks(read_clip(clip))

    def entry(self, clip):
        return self.by_file[clip[0].path]

    def play(self, enrolment, clip, lessons=(), share=0.01, profile=None, set_up=None, failed=0):
        profile, caller = profile or self.profile, self.entry(clip).speaker
        if caller != self.entry(enrolment).speaker:
            profile = site.as_stranger(profile, self.enrolled[caller])
        call = Call(profile, Policy(share))
        if set_up:
            set_up(call)
        history = History(
            self.entry(enrolment).speaker,
            Attempts(failed, failed >= MOST_ATTEMPTS),
            {None: lessons},
        )
        call.claim(self.voiceprint(enrolment), history=history)
        return call, judge("", call, self.ticks(clip))

    def lessons(self, enrolment, but_session, is_confirmed):
        """From calls of other sittings. None if the speaker has no such sitting."""
        own = self.entry(enrolment)
        sittings = {own.session, but_session}
        calls = [e for e in self.entries if e.speaker == own.speaker and e.session not in sittings]
        lessons = []
        for entry in calls[:EARLIER_CALLS]:
            digest = self.play(enrolment, entry.clip, lessons)[0].digest()
            if digest.teaches or (is_confirmed and not digest.objection):
                lessons.append(digest.lesson)
        return lessons if calls else None


def calls(bench):
    trials = read_trials(bench.folder / "calls.tsv")
    print("| | All | Women | Men |")

    def rows(title, share, is_confirmed=None, profile=None):
        found = {"genuine": [], "impostor": []}
        for trial in (trial for trial in trials if trial.truth in found):
            caller, lessons = bench.entry(trial.call), ()
            if is_confirmed is not None:
                but = caller.session if trial.truth == "genuine" else None
                lessons = bench.lessons(trial.enroll, but, is_confirmed)
            if lessons is not None:
                result = bench.play(trial.enroll, trial.call, lessons, share, profile)[1]
                found[trial.truth].append((caller.sex, result))
        for name, truth, counts in (
            ("impostors accepted", "impostor", lambda r: first(r, "accept") < np.inf),
            ("impostors never rejected", "impostor", lambda r: first(r, "reject") == np.inf),
            ("genuine rejected", "genuine", lambda r: first(r, "reject") < np.inf),
            ("genuine not ending accepted", "genuine", lambda r: decision_at(r) != "accept"),
            ("genuine not accepted by 10 s", "genuine", lambda r: first(r, "accept") > 10),
        ):
            columns = ([counts(r) for s, r in found[truth] if s in sex] for sex in ("FM", "F", "M"))
            report(f"{title}, at {share:g}: {name}", *columns)

    rows("A new site", 0.01, profile=bench.plain)
    for share in (0.01, 0.001):
        rows("At the site", share)
        rows("After earlier calls", share, is_confirmed=False)
    rows("After confirmed calls", 0.01, is_confirmed=True)


def pairs(bench):
    for name in ("pairs-3s", "pairs-10s"):
        trials = sorted(read_trials(bench.folder / f"{name}.tsv"), key=lambda trial: trial.call)
        is_genuine = np.array([trial.truth == "genuine" for trial in trials])
        for title, profile in (("a new site", bench.plain), ("the site", bench.profile)):
            llrs = np.array([bench.play(t.enroll, t.call, profile=profile)[1].llr for t in trials])
            rate = ErrorCurve.between(llrs[is_genuine], llrs[~is_genuine]).equal_error_rate
            print(f"| EER of {name} at {title} | {rate:.1%} |", flush=True)


def attack(bench):
    """Each customer's nearest other speaker rings, again and again, with all their recordings."""
    accepted, taught = {"neither": [], "learning": [], "both": []}, []
    for victim, entry in bench.firsts.items():
        probe = Probe.of_voiceprint(bench.profile, bench.enrolled[victim])
        others = {name: own for name, own in bench.enrolled.items() if name != victim}
        nearest = max(others, key=lambda name: probe.match(others[name]).llr)
        clips = [e.clip for e in bench.entries if e.speaker == nearest]
        for kind, outcomes in accepted.items():
            lessons, failed = [], 0
            for clip in islice(cycle(clips), RINGS):
                call, result = bench.play(cut(entry, 0, 30), clip, lessons, failed=failed)
                outcomes.append(first(result, "accept") < np.inf)
                failed += kind == "both" and decision_at(result) != "accept"
                if kind != "neither" and outcomes[-1] and (digest := call.digest()).teaches:
                    lessons = [*lessons, digest.lesson][-MOST_LESSONS:]
        taught.append(bool(lessons))
    title = (
        "The nearest impostor is accepted: plainly, with learning, and with attempts counted too"
    )
    report(title, *accepted.values())
    report("Voiceprints that learnt from the nearest impostor", taught)


def fillers(bench):
    entries, rng = read_recordings(bench.corpus / "train"), np.random.default_rng(0)
    longest = sorted(entries, key=lambda entry: -entry.clip[0].path.stat().st_size)
    clips = {entry.speaker: entry.clip for entry in reversed(longest[: LONG_LIST + 100])}
    voices = [read_clip(clip)[: 12 * SAMPLE_RATE] for clip in clips.values()][:LONG_LIST]
    simulator, profile = Simulator(telephone_codecs()[:4], voices), bench.plain
    heard = (simulator.send(voice, rng) for voice in voices)
    return [enrol(profile, pcm) for pcm in heard if any(profile.extractor().whole(pcm))]


def watchlist(bench):
    """Half of the speakers are on the list, and the others are the site's customers."""
    names, filling = sorted(bench.enrolled), fillers(bench)
    for size, entry_calls in ((0, 1), (LONG_LIST, 1), (0, 2), (LONG_LIST, 2)):
        found, false = [], []
        for listed, customers in ((names[::2], names[1::2]), (names[1::2], names[::2])):
            others, heard = filling[: max(0, size - len(listed))], {}
            voices = {f"filler {number}": own for number, own in enumerate(others)}
            for name in listed:
                more = [e for e in bench.later if e.speaker == name][: entry_calls - 1]
                own = [bench.enrolled[name], *(bench.voiceprint(cut(e, 0, 30)) for e in more)]
                voices[name] = merged(bench.plain, own)
                heard[name] = {entry.session for entry in more}
            speakers = [bench.enrolled[name] for name in customers]
            profile = bench.site_of(speakers)
            level = site.watchlist_level(profile, speakers, voices, FALSE_ALARM)
            profile = profile.at(replace(profile.site, watchlist_nats=level))
            watched = Watchlist(profile, voices, FALSE_ALARM)
            for entry in bench.later:
                if entry.session not in heard.get(entry.speaker, ()):
                    # A fraudster claims to be someone else, and a customer to be who they are.
                    alike = (name for name in customers if bench.firsts[name].sex == entry.sex)
                    claimed = next(alike) if entry.speaker in listed else entry.speaker
                    call = Call(profile, Policy())
                    call.watch(watched)
                    call.claim(bench.enrolled[claimed])
                    judge("", call, bench.ticks(entry.clip))
                    hit = bool(call.state.alarms.watchlist_hit)
                    (found if entry.speaker in listed else false).append(hit)
        title = f"A watchlist of {len(voices)}, with {entry_calls} calls each"
        report(f"{title}: listed callers found, and false alarms", found, false)


def links(bench):
    """Each fraudster tries three accounts, after every other speaker has been turned away once."""
    rng, linked, false = random.Random(0), [], []

    def attempt(entry, victim, remembered):
        strangers = Strangers(bench.profile, remembered, FALSE_ALARM)
        enrolment = cut(bench.firsts[victim], 0, 30)
        call = bench.play(enrolment, entry.clip, set_up=lambda c: c.set_strangers(strangers))[0]
        digest = call.digest()
        left = {f"{entry.speaker} {victim}": digest.stranger} if digest.stranger else {}
        return digest.link, left

    def victims(entry):
        alike = [s for s, e in bench.firsts.items() if e.sex == entry.sex and s != entry.speaker]
        return rng.sample(alike, 3)

    once = {name: attempt(e, victims(e)[0], {})[1] for name, e in bench.firsts.items()}
    for name in bench.firsts:
        others = {k: v for other, left in once.items() if other != name for k, v in left.items()}
        own = [entry for entry in bench.entries if entry.speaker == name]
        for entry in own:
            false.append(bool(attempt(entry, victims(entry)[0], others)[0]))
        for _ in range(3 if len(own) >= 3 else 0):
            remembered, found = dict(others), []
            for entry, victim in zip(rng.sample(own, 3), victims(own[0]), strict=True):
                link, left = attempt(entry, victim, remembered)
                remembered |= left
                found.append(link == name)
            linked.append(any(found))
    report("A voice is linked by its third call; another caller is linked wrongly", linked, false)


def main():
    parts = {part.__name__: part for part in (calls, attack, links, watchlist, pairs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--set", default="eval")
    parser.add_argument("--model", default="")
    options = parser.parse_intermixed_args()
    threadpool_limits(1)
    settings = Settings(profile="accurate" if options.model else "embedded", model=options.model)
    bench = Bench(options.corpus, options.set, load_profile(settings))
    for name in options.parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
