"""A daemon for the benchmark alone, and what its processes use."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from streamd.base.settings import Settings
from streamd.bench.cast import enrolled
from streamd.bench.site import fill_store
from streamd.bench.traffic import Dial, Ports, Script, Traffic, dial_audiosocket, mean_length_s
from streamd.client import Client, StreamdError
from streamd.demo.launch import free_port, launched
from streamd.models import load_profile
from streamd_pipeline.decision.state import STILL_ACCEPTED

_SETTLING_S = 1.5  # for the workers to return the memory that they freed while starting


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    main_cpu_s: float
    memory_bytes: int
    descriptors: int


def usage(daemon: psutil.Process) -> Usage:
    """Of the daemon and its workers. Pages of libraries are left out, since they are shared."""
    family = [daemon, *daemon.children()]
    cpu_s = [sum(process.cpu_times()[:2]) for process in family]
    memory = sum(i.rss - getattr(i, "shared", 0) for i in map(psutil.Process.memory_info, family))
    return Usage(sum(cpu_s), cpu_s[0], memory, sum(process.num_fds() for process in family))


@dataclass(frozen=True)
class Measured:
    calls: float
    calls_per_core: float
    calls_per_daemon: float
    """As many as the main process can read."""
    latency_p99_s: float
    bytes_per_call: float
    refused: int
    endings: Counter[str]
    """The last reasons of the genuine calls."""

    @property
    def accepted(self) -> int:
        return sum(self.endings[reason] for reason in STILL_ACCEPTED)


@dataclass(frozen=True)
class Stage:
    daemon: psutil.Process
    client: Client
    traffic: Traffic
    accepts_most: bool
    """Only the profiles with a network accept most genuine callers on any line."""

    def measure(self, calls: int, duration_s: float) -> Measured:
        """After one call's length, calls of every age are in progress.

        Memory is compared with half-way there, so that what all calls share is left out.
        """
        time.sleep(_SETTLING_S)
        self.traffic.run(calls, self.traffic.call_s / 2)
        half, half_calls = usage(self.daemon), self.traffic.calls
        self.traffic.run(calls, self.traffic.call_s / 2)
        before, more_calls = usage(self.daemon), max(1, self.traffic.calls - half_calls)
        counts = self.traffic.run(calls, duration_s)
        after, audio_s = usage(self.daemon), counts.audio_s
        if not counts.latencies_s:
            raise StreamdError("no call was answered; try more --calls or --seconds")
        found = Measured(
            calls=audio_s / duration_s,
            calls_per_core=audio_s / (after.cpu_s - before.cpu_s),
            calls_per_daemon=audio_s / max(0.01, after.main_cpu_s - before.main_cpu_s),
            latency_p99_s=float(np.quantile(counts.latencies_s, 0.99)),
            bytes_per_call=max(0, after.memory_bytes - half.memory_bytes) / more_calls,
            refused=counts.profiles["refused"],
            endings=counts.endings,
        )
        if self.accepts_most and 2 * found.accepted < found.endings.total():
            reasons = ", ".join(f"{n} as {why}" for why, n in found.endings.most_common())
            raise StreamdError(
                "most genuine calls were not accepted, so their cost is not the usual one; "
                f"they ended {reasons}"
            )
        return found


@contextmanager
def staged(
    settings: Settings,
    cast: Sequence[Script],
    most_calls: float,
    duration_s: float,
    dial: Dial = dial_audiosocket,
    listener: str = "audiosocket",
    **more: object,
) -> Iterator[Stage]:
    """It has the site's models, but none of its speakers, keys or listeners.

    It has the accounts for `most_calls` at once, over one call's length and then `duration_s`.
    """
    profile = load_profile(settings)
    voiceprints = enrolled(profile, cast)
    scripts = list(voiceprints)
    with tempfile.TemporaryDirectory(prefix="streamd-") as folder:
        home, ports = Path(folder), Ports(free_port(), free_port())
        _share_models(settings.folder.path, home)
        calls = 2 + math.ceil(most_calls * (1 + duration_s / mean_length_s(scripts)))
        accounts = fill_store(Settings(home=folder), profile, list(voiceprints.values()), calls)
        given = {key: getattr(settings, key) for key in ("profile", "model", "workers")}
        given |= {"step_down": False, "log_level": "error", "max_calls": 100_000}
        given |= {listener: f"127.0.0.1:{ports.caller}"}
        given |= {"audiosocket_agent": f"127.0.0.1:{ports.agent}"} | more
        with (
            launched(home, None, **given) as daemon,
            Client(home) as client,
            closing(Traffic(client, ports, dial, scripts, accounts)) as traffic,
        ):
            yield Stage(psutil.Process(daemon.pid), client, traffic, bool(profile.networks))


def _share_models(own: Path, home: Path) -> None:
    """The rest of the cache is about the site's speakers, and must not be overwritten."""
    (home / "cache").mkdir()
    for path in (*own.glob("models"), *own.glob("cache/*.onnx")):
        (home / path.relative_to(own)).symlink_to(path.absolute())
