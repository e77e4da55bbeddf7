"""How commands print events and tables."""

from collections.abc import Sequence

import msgspec

from streamd.wire.events import DecisionEvent


def print_event(event: DecisionEvent, as_json: bool = False, with_ids: bool = False) -> None:
    if as_json:
        print(msgspec.json.encode(event).decode(), flush=True)
        return
    line = f"{event.audio_s:6.1f} s  {event.decision:9}  {event.reason:17}  llr {event.llr:+5.1f}"
    if with_ids:
        line += f"  {event.call_id} as {event.speaker_id or '-'}"
    print(line + ("  (end)" if event.final else ""), flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
