import subprocess
import sys

BENCHMARK = """
import os, subprocess
from streamd.demo.launch import tied_to_us
with tied_to_us(subprocess.Popen(["sleep", "100"], process_group=0).pid):
    os.kill(os.getpid(), 9)
"""


def test_a_killed_benchmark_leaves_nothing_that_holds_its_output_open():
    done = subprocess.run([sys.executable, "-c", BENCHMARK], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-9, b"")
