"""Runs `streamd` under the unit's own filters of system calls and address families."""

import errno
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pyseccomp as seccomp

from streamd.cli import main

UNIT = (Path(__file__).parent.parent / "systemd/streamd.service").read_text()
LISTING = subprocess.check_output(["systemd-analyze", "syscall-filter"], text=True)


def calls(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"(?m)^ +([@\w-]+)$", re.search(rf"(?ms)^{name}\n(.*?)^$", LISTING)[1])
    return set().union(*map(calls, members))


allowed = set()
for is_denied, names in re.findall(r"(?m)^SystemCallFilter=(~?)(.*)", UNIT):
    named = set().union(*map(calls, names.split()))
    allowed = allowed - named if is_denied else allowed | named
rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
for name in allowed - {"socket"}:
    with suppress(OSError):  # not one of this architecture
        rules.add_rule(seccomp.ALLOW, name)
for family in re.search(r"RestrictAddressFamilies=(.*)", UNIT)[1].split():
    rules.add_rule(seccomp.ALLOW, "socket", seccomp.Arg(0, seccomp.EQ, getattr(socket, family)))
rules.load()
main()
