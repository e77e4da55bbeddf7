"""Fetches the accurate profile's network when it is first needed."""

import logging
import os
import time
from contextlib import suppress

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.base.settings import Settings
from streamd.host import hub

log = logging.getLogger(__name__)

_QUIET_S = 86400  # after a failure, so that each command neither waits nor says it again


def fetch_if_wanted(settings: Settings) -> None:
    """Without the network, `auto` goes on as `embedded`. A running daemon keeps its profile."""
    home = settings.folder
    failed = home.path / "cache" / "not-fetched"
    if settings.profile != "auto" or settings.model or (home.models / hub.PULLED_FILE).exists():
        return
    if home.has_daemon() or (failed.exists() and time.time() - failed.stat().st_mtime < _QUIET_S):
        return
    try:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
            raise StreamdError("HF_HUB_OFFLINE is set")
        _check_nothing_is_lost(settings)
        hub.check_reachable()
        log.info("fetching CAM++ (28 MB) for the accurate profile")
        hub.pull(home.models)
    except (StreamdError, OSError) as error:
        log.warning(
            "CAM++ was not fetched (%s), so the embedded profile is used, which leaves about twice "
            "as many genuine callers unverified. `streamd models pull` fetches it",
            str(error).partition("\n")[0],
        )
        with suppress(OSError):
            home.create()
            write_whole(failed, b"")


def _check_nothing_is_lost(settings: Settings) -> None:
    from streamd.store import voices
    from streamd.store.vault import Vault

    if (settings.folder.models / "embedded.npz").exists():
        raise StreamdError("your own calibration is for embedded")
    if settings.database or (settings.folder.path / "voiceprints.db").exists():
        with Vault.of(settings) as vault, vault.read() as t:
            if voices.any_without_speech(t):
                raise StreamdError("voices that were stored without speech would be of no use")
