"""How commands print events and tables."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from streamd.wire.events import DecisionEvent, EnrolmentEvent


def named(speaker_id: str, holder: str | None) -> str:
    return f"{speaker_id} (holder {holder})" if holder else speaker_id


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def print_event(
    event: DecisionEvent | EnrolmentEvent, as_json: bool = False, with_ids: bool = False
) -> None:
    if as_json:
        return print_json(event)
    if isinstance(event, EnrolmentEvent):
        how = event.message or event.warning or f"{event.speech_s:g} s of speech"
        who = named(event.speaker_id, event.holder)
        return print(
            f"enrolment of {who} from {event.call_id}: {event.state}, {how}",
            flush=True,
        )
    line = f"{event.audio_s:6.1f} s  {event.decision:9}  {event.reason:17}  llr {event.llr:+5.1f}"
    if with_ids:
        line += f"  {event.call_id} as {event.speaker_id or '-'}"
    if event.holder:
        line += f"  holder {event.holder}"
    if event.message:
        line += f"  {event.message}"
    if event.risks:
        line += f"  risks: {', '.join(event.risks)}"
    if event.watchlist_hit:
        line += f"  sounds like {event.watchlist_hit}"
    print(line + ("  (end)" if event.final else ""), flush=True)


def print_call(events: Iterable[DecisionEvent], as_json: bool) -> DecisionEvent:
    """Returns the last. For people, a message is said once, and nothing before there is audio."""
    told = None
    for event in events:
        if as_json or event.audio_s or event.final:
            is_told = not as_json and event.message == told
            print_event(msgspec.structs.replace(event, message=None) if is_told else event, as_json)
            told = event.message
    return event


def print_rows(rows: Iterable[msgspec.Struct], as_json: bool, *columns: str) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    else:
        cells = ([str(getattr(row, column) or "-") for column in columns] for row in rows)
        print_table([columns, *cells], str.ljust)


def print_table(rows: Sequence[Sequence[str]], pad: Callable[[str, int], str] = str.rjust) -> None:
    """The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print("  ".join([name.ljust(widths[0]), *map(pad, cells, widths[1:])]).rstrip())
