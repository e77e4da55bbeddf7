"""The state folder, through which every command and client finds the daemon."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from streamd.base.errors import StreamdError

CONTROL, FEED = "control.sock", "feed.sock"
_LONGEST_SOCKET_PATH = 103  # sun_path holds 104 bytes on macOS and 108 on Linux


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "streamd")
        return cls(Path(path or os.environ.get("STREAMD_HOME") or state).expanduser().absolute())

    @property
    def models(self) -> Path:
        return self.path / "models"

    def create(self) -> Path:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.path

    def has_daemon(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(str(self.path / CONTROL))
            except PermissionError:
                raise StreamdError(f"{self.path} belongs to another user", "no_daemon") from None
            except OSError:
                return False
        return True

    def endpoint(self, name: str) -> str:
        if len(os.fsencode(self.path / name)) > _LONGEST_SOCKET_PATH:
            raise StreamdError(f"{self.path} is too long for a socket; shorten STREAMD_HOME")
        return f"ipc://{self.path / name}"
