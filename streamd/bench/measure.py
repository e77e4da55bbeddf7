"""A daemon for the benchmark alone, and what its processes use."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from streamd.audio import read_audio
from streamd.base.settings import Settings
from streamd.bench.traffic import Dial, Script, Traffic, dial_audiosocket
from streamd.client import Client, StreamdError
from streamd.demo import VOICES
from streamd.demo.launch import free_port, launched
from streamd.offline.lists import Trial, read_call, read_clip
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_bytes

_MOST_TRIALS = 60


@dataclass(frozen=True)
class Cast:
    enrolments: Mapping[str, Pcm]
    scripts: Sequence[Script]


def bundled_cast() -> Cast:
    """Three genuine calls to one impostor's."""
    names = ("allison-enrol", "allison-call", "carlo")
    enrolment, genuine, impostor = (read_audio(VOICES / f"{name}.ogg") for name in names)
    calls = [np.roll(genuine, -at * 20 * SAMPLE_RATE) for at in range(3)] + [impostor]
    return Cast({"allison": enrolment}, [Script("allison", pcm) for pcm in calls])


def cast_of(trials: Sequence[Trial]) -> Cast:
    """A sample, evenly spread over the list."""
    chosen = trials[:: max(1, len(trials) // _MOST_TRIALS)]
    order = np.random.default_rng(0).permutation(len(chosen))
    scripts = [Script(chosen[index].name, read_call(chosen[index].call).caller) for index in order]
    return Cast({trial.name: read_clip(trial.enroll) for trial in chosen}, scripts)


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


@dataclass(frozen=True)
class Stage:
    daemon: psutil.Process
    client: Client
    traffic: Traffic

    def measure(self, calls: int, duration_s: float) -> Measured:
        """After one call's length, calls of every age are in progress."""
        idle = usage(self.daemon)
        self.traffic.run(calls, self.traffic.call_s)
        before = usage(self.daemon)
        self.traffic.run(calls, duration_s)
        after, audio_s = usage(self.daemon), self.traffic.audio_s
        if not self.traffic.latencies_s:
            raise StreamdError("no call was answered; try more --calls or --seconds")
        return Measured(
            calls=audio_s / duration_s,
            calls_per_core=audio_s / (after.cpu_s - before.cpu_s),
            calls_per_daemon=audio_s / max(0.01, after.main_cpu_s - before.main_cpu_s),
            latency_p99_s=float(np.quantile(self.traffic.latencies_s, 0.99)),
            bytes_per_call=(after.memory_bytes - idle.memory_bytes) * duration_s / audio_s,
            refused=self.traffic.profiles["refused"],
        )


@contextmanager
def staged(
    settings: Settings,
    cast: Cast,
    dial: Dial = dial_audiosocket,
    listener: str = "audiosocket",
    **more: object,
) -> Iterator[Stage]:
    """It has the site's models, but none of its speakers, keys or listeners."""
    with tempfile.TemporaryDirectory(prefix="streamd-") as folder:
        home, port = Path(folder), free_port()
        for name in ("models", "cache"):
            if (settings.folder.path / name).is_dir():
                (home / name).symlink_to(settings.folder.path / name)
        given = {key: getattr(settings, key) for key in ("profile", "model", "workers")}
        given |= {"step_down": False, "log_level": "error", "max_calls": 100_000}
        given |= {listener: f"127.0.0.1:{port}"} | more
        with (
            launched(home, None, **given) as daemon,
            _tied_to_us(daemon.pid),
            Client(home) as client,
        ):
            enrolled = {name for name, pcm in cast.enrolments.items() if _enrols(client, name, pcm)}
            if not (
                scripts := [script for script in cast.scripts if script.speaker_id in enrolled]
            ):
                raise StreamdError("every enrolment was refused")
            with closing(Traffic(client, port, dial, scripts)) as traffic:
                yield Stage(psutil.Process(daemon.pid), client, traffic)


@contextmanager
def _tied_to_us(pid: int) -> Iterator[None]:
    """Stops a process if this one is killed, as by a time limit.

    A daemon that is left behind keeps our output open, and whatever reads that waits for ever.
    """
    command = ["sh", "-c", f"read line; kill {pid}"]  # the read ends when we do
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()


def _enrols(client: Client, name: str, pcm: Pcm) -> bool:
    try:
        return bool(client.enroll(name, to_bytes(pcm)))
    except StreamdError as error:
        if error.code not in (
            "too_little_speech",
            "unusable_audio",
            "two_voices",
            "voice_on_other_accounts",
        ):
            raise
        return False
