"""The unit, and the daemon under as much of it as can be had without systemd running."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from streamd.base.home import Home
from streamd.client import Client
from support import HOST, ROOT, eventually, free_ports, needs, short_folder, voice

UNIT = ROOT / "systemd/streamd.service"
SERVICE, MEMBER, OUTSIDER, GROUP = 60001, 60002, 60003, 60010


def test_the_unit_is_valid_and_hardened(tmp_path):
    needs("systemd-analyze")
    (unit := tmp_path / UNIT.name).write_text(
        UNIT.read_text().replace("/opt/streamd/bin/streamd", "/bin/true")
    )
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, UNIT.name in checked.stderr) == (0, False)
    report = subprocess.check_output(
        ["systemd-analyze", "security", "--offline=true", unit], text=True
    )
    assert float(re.search(r"exposure level for .*: ([\d.]+)", report)[1]) <= 1.5


def confined(user, group, writable, *arguments, **variables):
    """Another user, on a file system that is read-only but for some folders, with no home,
    and under the unit's filters."""
    command = [
        "bwrap",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--die-with-parent",
        "--tmpfs",
        "/home",
    ]
    command += ["--tmpfs", "/root", "--perms", "1777", "--tmpfs", "/tmp"]
    for path in (sys.base_prefix, sys.prefix, ROOT):
        command += ["--perms", "0755", "--dir", path, "--ro-bind", path, path]
    for path in writable:
        command += ["--bind", path, path]
    command += [
        "--cap-add",
        "ALL",
        "setpriv",
        f"--reuid={user}",
        f"--regid={group}",
        "--clear-groups",
    ]
    command += ["--no-new-privs", "--bounding-set=-all", "env", "-i"]
    variables["PYTHONPATH"] = f"{ROOT}:{ROOT}/pipeline"
    settings = [f"{name}={value}" for name, value in variables.items()]
    return [*map(str, command), *settings, sys.executable, ROOT / "tests/filtered.py", *arguments]


def copy_kernels(cache, but):
    """Compiling all of them again would take half a minute. The folders are named as Numba does."""
    for kernel in (ROOT / "pipeline").rglob("*.nb[ic]"):
        if not kernel.name.startswith(but):
            package = kernel.parent.parent
            folder = cache / f"{package.name}_{hashlib.sha1(bytes(package)).hexdigest()}"
            folder.mkdir(exist_ok=True)
            shutil.copy(kernel, folder)


def test_it_runs_confined_and_only_its_group_may_read():
    needs("bwrap")
    needs("systemd-analyze")
    if os.getuid():
        pytest.skip("needs root, to act as other users")
    with short_folder() as state, short_folder() as shared, short_folder() as cache:
        copy_kernels(cache, but="gate.")
        for path in (state, shared, cache, *cache.rglob("*")):
            os.chown(path, SERVICE, GROUP)
        shared.chmod(0o750)
        variables = {
            "STREAMD_HOME": state,
            "STREAMD_SHARED_FOLDER": shared,
            "NUMBA_CACHE_DIR": cache,
        }
        for name, port in zip(("CONTROL_TCP", "FEED_TCP", "HTTP"), free_ports(3), strict=True):
            variables[f"STREAMD_{name}"] = f"{HOST}:{port}"
        command = confined(
            SERVICE, GROUP, (state, shared, cache), "serve", STREAMD_WORKERS=1, **variables
        )
        with subprocess.Popen(command) as daemon:
            try:
                eventually(lambda: Home(state).has_daemon() or daemon.poll() is not None, 300)
                with Client(state) as client:
                    client.enroll("allison", voice("allison-enrol").tobytes())
                    client.start("c", "allison")
                    client.send("c", voice("allison-call", 36, 46).tobytes())
                    assert client.end("c").decision == "accept"
                assert list(Path(cache).rglob("gate.*.nbc"))

                def run(user, group, home, *arguments):
                    command = confined(user, group, (state, shared), *arguments, STREAMD_HOME=home)
                    return subprocess.run(command, capture_output=True, text=True)

                assert run(MEMBER, GROUP, shared, "status").stdout.startswith("ready")
                refusal = run(MEMBER, GROUP, shared, "speakers", "delete", "allison", "--yes")
                assert f"user {MEMBER} has read" in refusal.stderr
                for user, group, home in ((MEMBER, GROUP, state), (OUTSIDER, OUTSIDER, shared)):
                    assert "Permission denied" in run(user, group, home, "status").stderr
            finally:
                for process in psutil.Process(daemon.pid).children(recursive=True):
                    process.kill()
