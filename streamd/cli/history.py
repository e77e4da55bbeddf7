"""Commands about what has happened: `calls` and `audit`."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.cli import connect
from streamd.cli.options import By, Config
from streamd.cli.output import print_json, print_rows, print_table
from streamd.wire.history import CallRecord, concerns_of
from streamd.wire.records import AuditEntry
from streamd.wire.tables import as_text, csv_header, csv_rows

app = typer.Typer()
calls = typer.Typer(help="Search the records of calls.", no_args_is_help=True)
app.add_typer(calls, name="calls")

_TABLE_ROWS = 100
_Call = Annotated[str | None, Option(metavar="CALL_ID", help="Only this call.")]
_Since = Annotated[
    str | None, Option(metavar="TIME", help="Such as 2027-01-31, or 2027-01-31T09:30+01:00.")
]
_Until = Annotated[
    str | None, Option(metavar="TIME", help="A date includes that day. With no zone, it is UTC.")
]
_Outcome = Annotated[
    str | None, Option(metavar="WORD", help="accept, reject, undecided or cut_off.")
]
_Risk = Annotated[str | None, Option(metavar="NAME", help="Such as replay or watchlist, or any.")]
_Json = Annotated[bool, Option("--json", help="Print one JSON object per line.")]
_Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


@calls.command("list")
def list_calls(
    call: _Call = None,
    speaker: Annotated[str | None, Option(metavar="ID", help="Calls that claimed this id.")] = None,
    since: _Since = None,
    until: _Until = None,
    outcome: _Outcome = None,
    risk: _Risk = None,
    limit: Annotated[
        int | None, Option(min=1, help=f"By default {_TABLE_ROWS} in a table, and otherwise all.")
    ] = None,
    after: Annotated[str, Option(metavar="RECORD", help="Go on after this record.")] = "",
    as_json: _Json = False,
    as_csv: _Csv = False,
    by: By = None,
    config: Config = None,
) -> None:
    """List calls, the newest first, with or without a daemon."""
    limit = limit or (None if as_json or as_csv else _TABLE_ROWS)
    filters = _filters(call, since, until, outcome, risk) | {"speaker_id": speaker, "after": after}
    with connect.voices(config, by) as api:
        found = api.history(**filters, limit=min(1000, (limit or 1000) + 1))
        if as_json or as_csv:
            return _print_data(islice(found, limit), CallRecord, as_json, as_csv)
        page, is_more = list(islice(found, limit)), next(found, None)
    columns = "started", "call_id", "speaker_id", "outcome", "reason", "audio_s"
    rows = [
        [as_text(getattr(record, name)) or "-" for name in columns]
        + [", ".join(sorted(concerns_of(record))) or "-"]
        for record in page
    ]
    print_table([(*columns, "risks"), *rows], str.ljust)
    if is_more:
        typer.echo(f"there are more; go on with --after {page[-1].record}", err=True)


@calls.command()
def show(
    call_id: Annotated[str, Argument(help="A call that has ended, or is in progress.")],
    record: Annotated[
        str | None, Option(metavar="ID", help="An earlier call of that id, from `list --json`.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False,
    by: By = None,
    config: Config = None,
) -> None:
    """Show one call, with the points at which its decision or claim changed."""
    with connect.voices(config, by) as api:
        found = api.show_call(call_id, record)
        timeline = api.timeline(call_id, found.record)
    if as_json:
        return print_json(msgspec.structs.asdict(found) | {"timeline": timeline})
    for name, value in msgspec.structs.asdict(found).items():
        if text := as_text(value):
            print(f"{name}: {text}")
    rows, before = [("audio_s", "decision", "reason", "llr", "speaker_id")], None
    for moment in timeline:
        state = moment.decision, moment.reason or "-", moment.speaker_id or "-"
        if state != before or moment is timeline[-1]:
            rows.append((f"{moment.audio_s:.1f}", *state[:2], f"{moment.llr:+.1f}", state[2]))
        before = state
    print()
    print_table(rows, str.ljust)


@app.command()
def audit(
    speaker: Annotated[str | None, Argument(help="Only this speaker's or agent's entries.")] = None,
    call: _Call = None,
    since: _Since = None,
    until: _Until = None,
    outcome: _Outcome = None,
    risk: _Risk = None,
    action: Annotated[str | None, Option(metavar="WORD", help="Such as enroll or view.")] = None,
    as_json: _Json = False,
    as_csv: _Csv = False,
    config: Config = None,
) -> None:
    """Print the audit trail, oldest first."""
    columns = "time", "action", "speaker_id", "call_id", "actor", "outcome", "note"
    with connect.voices(config) as api:
        found = api.audit(speaker, **_filters(call, since, until, outcome, risk), action=action)
        if as_json or as_csv:
            return _print_data(found, AuditEntry, as_json, as_csv)
        print_rows(found, False, *columns, "holder", "other_id")


def _filters(*values: str | None) -> dict[str, Any]:
    return dict(zip(("call_id", "since", "until", "outcome", "risk"), values, strict=True))


def _print_data(
    rows: Iterable[msgspec.Struct], kind: type[msgspec.Struct], as_json: bool, as_csv: bool
) -> None:
    if as_json and as_csv:
        raise StreamdError("give either --json or --csv")
    if as_json:
        return print_rows(rows, True)
    sys.stdout.write(csv_header(kind))
    sys.stdout.writelines(csv_rows([row]) for row in rows)
