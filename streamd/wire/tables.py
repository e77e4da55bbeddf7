"""Records as CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterable

import msgspec

from streamd.wire.history import CallClaim, CallVoice


def inert(text: str) -> str:
    """Quotes what a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def csv_header(kind: type[msgspec.Struct]) -> str:
    """The byte order mark makes spreadsheets read the file as UTF-8."""
    return "\ufeff" + _lines([kind.__struct_fields__])


def csv_rows(rows: Iterable[msgspec.Struct]) -> str:
    return _lines(map(_cell, msgspec.structs.astuple(row)) for row in rows)


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case tuple():
            return "; ".join(map(as_text, value))
        case CallClaim():
            who = f"{value.speaker_id} ({value.holder})" if value.holder else value.speaker_id
            return f"{who} from {value.audio_s:g} s"
        case CallVoice():
            return f"{value.decision} from {value.audio_s:g} s"
    return str(value)


def _cell(value: object) -> str:
    return as_text(value) if isinstance(value, int | float) else inert(as_text(value))


def _lines(rows: Iterable[Iterable[str]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()
