"""Tells an operator how many calls their machine holds."""

from pathlib import Path

from streamd.base.settings import Settings
from streamd.bench.cast import bundled_cast, cast_of
from streamd.bench.measure import staged
from streamd.calls.load import REFUSE_AT
from streamd.daemon.process import allow_many_files
from streamd.host.cores import cores
from streamd.offline.lists import read_trials

_CALLS_EACH_CORE, _MOST_CALLS = 100, 600  # one process has to send them all


def report(settings: Settings, trials: Path | None, calls: int | None, duration_s: float) -> None:
    cast = cast_of(read_trials(trials)) if trials else bundled_cast()
    count = settings.workers or cores()
    calls = calls or min(_MOST_CALLS, _CALLS_EACH_CORE * count)
    allow_many_files()
    print("Making a site to call...", flush=True)
    with staged(settings, cast, calls, duration_s) as stage:
        profile, total_s = stage.client.status().profile, stage.traffic.call_s + duration_s
        print(f"Playing {calls} calls at once over AudioSocket, for {total_s:.0f} s...", flush=True)
        found = stage.measure(calls, duration_s)
    full = min(found.calls_per_core * count, found.calls_per_daemon)
    print(f"profile {profile}, {count} cores, {found.calls:.0f} calls measured")
    if found.endings:
        print(f"genuine calls that ended accepted: {found.accepted} of {found.endings.total()}")
    print(f"calls per core: {found.calls_per_core:.0f}")
    print(f"latency, 99th percentile: {1000 * found.latency_p99_s:.0f} ms")
    print(f"memory per call: {found.bytes_per_call / 1e6:.2f} MB")
    print(f"From these, this machine holds about {REFUSE_AT * full:.0f} such calls.")
