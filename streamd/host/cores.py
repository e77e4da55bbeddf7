"""How many cores there are, and processes to fill them."""

import gc
import math
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from threadpoolctl import threadpool_limits

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def cores() -> int:
    """Those that this process may run on, or fewer under a container's or a unit's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # no cgroup, or no quota
        group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        quota, period = map(int, Path("/sys/fs/cgroup", group, "cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


@contextmanager
def on_every_core() -> Iterator[Executor]:
    pool = ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """One thread for the maths, and one that ends the worker if the command is killed."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    gc.set_threshold(200_000)  # the libraries load much sooner
    os.environ.update(ONE_THREAD)  # for libraries that are yet to be loaded
    threadpool_limits(1)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
