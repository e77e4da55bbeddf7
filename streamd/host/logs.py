"""Log lines for a terminal, for the journal, or as JSON."""

import json
import logging
import os
import sys

from streamd.wire.events import timestamp

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        stream = os.fstat(sys.stderr.fileno())
        self._to_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if self._as_json:
            fields = {"time": timestamp(record.created), "level": record.levelname.lower()}
            text = json.dumps(fields | {"logger": record.name, "message": text})
        if self._to_journal:  # it adds the time, and reads each line's priority from a prefix
            prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 3)}>"
            return prefix + text.replace("\n", f"\n{prefix}")
        return text if self._as_json else f"{record.levelname}: {text}"


def set_up_logs(level: str = "info", form: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("streamd").setLevel(level.upper())
