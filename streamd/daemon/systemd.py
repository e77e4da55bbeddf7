"""Tells systemd how the daemon is (sd_notify)."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def has_watchdog() -> bool:
    own = str(os.getpid())
    return "WATCHDOG_USEC" in os.environ and os.environ.get("WATCHDOG_PID", own) == own
