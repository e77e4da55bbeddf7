import subprocess
import sys
from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest

from streamd.base.errors import StreamdError
from streamd.bench.measure import Stage, Usage
from streamd.bench.traffic import Counts

BENCHMARK = """
import os, subprocess
from streamd.demo.launch import tied_to_us
with tied_to_us(subprocess.Popen(["sleep", "100"], process_group=0).pid):
    os.kill(os.getpid(), 9)
"""


def test_a_killed_benchmark_leaves_nothing_that_holds_its_output_open():
    done = subprocess.run([sys.executable, "-c", BENCHMARK], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-9, b"")


def test_a_benchmark_fails_if_its_genuine_callers_are_taken_for_replays(monkeypatch):
    monkeypatch.setattr("streamd.bench.measure._SETTLING_S", 0)
    counts = Counts(10, [0.01], endings=Counter(replay=3, match=1))
    traffic = SimpleNamespace(run=lambda *_: counts, call_s=1, calls=1)
    used = (Usage(seconds, seconds, 0, 0) for seconds in count())
    monkeypatch.setattr("streamd.bench.measure.usage", lambda _: next(used))
    stage = Stage(None, None, traffic, accepts_most=True)
    with pytest.raises(StreamdError, match="3 as replay, 1 as match"):
        stage.measure(1, 1)
    counts.endings["stale"] = 2
    assert stage.measure(1, 1).accepted == 3
