"""Commands about stored voices: `speakers`, `watchlist` and `agents`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.cli import connect, importing
from streamd.cli.enrolment import Holder, Override, read_recordings
from streamd.cli.options import (
    By,
    Channel,
    Config,
    FromCall,
    Json,
    Profile,
    Recordings,
    Speaker,
    Yes,
)
from streamd.cli.output import named, print_json, print_rows
from streamd.wire.records import Export
from streamd.wire.requests import AddAgent, Speakers

app = typer.Typer()
speakers = typer.Typer(help="List, import, export and erase speakers.", no_args_is_help=True)
watchlist = typer.Typer(help="Keep the voices of known fraudsters.", no_args_is_help=True)
agents = typer.Typer(help="Keep the voices that are never the customer.", no_args_is_help=True)
speakers.add_typer(importing.speakers)
watchlist.add_typer(importing.watchlist)
app.add_typer(speakers, name="speakers")
app.add_typer(watchlist, name="watchlist")
app.add_typer(agents, name="agents")

_Search = Annotated[str, Argument(help="A part of the id.")]
_Entry = Annotated[str, Argument(help="Your name for this voice.")]
_Zip = Annotated[Path, Argument(help="The ZIP file to write.")]


@speakers.command("list")
def list_speakers(search: _Search = "", as_json: Json = False, config: Config = None) -> None:
    """List the speakers, each with any further holders."""
    columns = "id", "status", "speech_s", "enrolled", "expires", "consent", "holder"
    with connect.voices(config) as api:
        found = api.speakers(search)
        people = (record for first in found for record in (first, *first.holders))
        print_rows(found if as_json else people, as_json, *columns)


@speakers.command()
def show(
    speaker: Speaker,
    holder: Holder = None,
    as_json: Json = False,
    by: By = None,
    config: Config = None,
) -> None:
    """Show one speaker, or one holder."""
    with connect.voices(config, by) as api:
        record = api.show(speaker, holder)
    if as_json:
        return print_json(record)
    holders = ", ".join(f"{each.holder} ({each.status})" for each in record.holders)
    learnt = ", ".join(f"{each.call_id} ({each.time})" for each in record.learnt or ())
    texts = {"holders": holders or None, "learnt": learnt or None}
    for name, value in (msgspec.structs.asdict(record) | texts).items():
        if value is not None:
            print(f"{name}: {value}")


@speakers.command()
def export(
    speaker: Speaker, file: _Zip, holder: Holder = None, by: By = None, config: Config = None
) -> None:
    """Write all that is held about one person."""
    with connect.voices(config, by) as api:
        _write_export(api.export(speaker, holder), file)


@speakers.command()
def delete(
    speaker: Speaker, holder: Holder = None, yes: Yes = False, by: By = None, config: Config = None
) -> None:
    """Erase an account or one holder, and pseudonymise their audit entries. An opt-out stays."""
    who = named(speaker, holder)
    connect.confirm(f"Erase {who}{'' if holder else ', with any further holders,'} for good?", yes)
    with connect.voices(config, by) as api:
        is_erased = api.delete(speaker, holder)
    print(f"deleted {who}" if is_erased else f"deleted the records of {who}, who had no voiceprint")


@speakers.command()
def opt_out(
    speaker: Speaker, holder: Holder = None, yes: Yes = False, by: By = None, config: Config = None
) -> None:
    """Erase one person's voiceprint and speech, and block their enrolment and verification."""
    who = named(speaker, holder)
    connect.confirm(f"Erase the voice of {who} for good, and block enrolment?", yes)
    with connect.voices(config, by) as api:
        erased = "their voiceprint was" if api.opt_out(speaker, holder) else "nothing was"
        print(f"{who} has opted out, and {erased} erased")
        accounts = [] if holder else api.ask(Speakers(speaker, whole=True)).speakers or []
        for other in (each for first in accounts if first.id == speaker for each in first.holders):
            print(f"{named(speaker, other.holder)} is still {other.status}")


@speakers.command()
def opt_in(speaker: Speaker, holder: Holder = None, by: By = None, config: Config = None) -> None:
    """End an opt-out, when the person asks to be enrolled after all."""
    with connect.voices(config, by) as api:
        api.opt_in(speaker, holder)
    print(f"{named(speaker, holder)} may be enrolled again")


@speakers.command()
def unlearn(
    speaker: Speaker,
    holder: Holder = None,
    call: Annotated[str | None, Option(metavar="CALL_ID", help="Only this call's lesson.")] = None,
    by: By = None,
    config: Config = None,
) -> None:
    """Undo what a voiceprint has learnt from calls."""
    with connect.voices(config, by) as api:
        api.unlearn(speaker, holder, call)
    print(f"{named(speaker, holder)} has unlearnt " + (f"call {call}" if call else "every call"))


@watchlist.command()
def add(
    entry: _Entry,
    audio: Recordings = None,
    call: FromCall = None,
    group: Annotated[str | None, Option(metavar="ID", help="Take a fraud group's voice.")] = None,
    more: Annotated[bool, Option("--add", help="Give an entry more of its voice.")] = False,
    note: Annotated[str | None, Option(metavar="TEXT", help="Such as a case number.")] = None,
    override: Override = None,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Put a voice on the watchlist, from files, a live call or a fraud group."""
    if group and audio:
        raise StreamdError("give either recordings or --group, not both")
    recordings = [] if group else read_recordings(audio, call, channel)
    with connect.daemon(config) if call else connect.voices(config, by, profile) as api:
        api.by, can_ask = by, sys.stdin.isatty()
        watch = partial(
            api.watch, entry, *recordings, note=note, call_id=call, group=group, add=more
        )
        try:
            speech_s = watch(careful=can_ask, override=override)
        except StreamdError as error:
            if error.code != "voice_on_other_accounts" or not can_ask:
                raise
            speech_s = watch(override=typer.prompt(f"{error}.\nWhy add it anyway", err=True))
    print(f"{entry} is on the watchlist, from {speech_s} s of speech")


@watchlist.command("list")
def list_watched(search: _Search = "", as_json: Json = False, config: Config = None) -> None:
    """List the watchlist."""
    with connect.voices(config) as api:
        print_rows(api.watchlist(search), as_json, "id", "speech_s", "enrolled", "note", "status")


@watchlist.command()
def remove(entry: _Entry, yes: Yes = False, by: By = None, config: Config = None) -> None:
    """Erase a voice from the watchlist."""
    connect.confirm(f"Erase {entry} from the watchlist for good?", yes)
    with connect.voices(config, by) as api:
        api.unwatch(entry)
    print(f"removed {entry}")


@agents.command("add")
def add_agent(
    name: _Entry,
    audio: Annotated[list[Path], Argument(help="Recordings of that voice alone.")],
    speaker: Annotated[
        str | None, Option(metavar="ID", help="Their own account, if they are also a customer.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Replace an agent of that name.")] = False,
    note: Annotated[str | None, Option(metavar="TEXT", help="Such as their consent.")] = None,
    by: By = None,
    channel: Annotated[
        int | None, Option(metavar="N", help="The channel with this voice: 1 is left, 2 right.")
    ] = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Add one of the staff, or a recorded prompt."""
    recordings = read_recordings(audio, None, channel)
    with connect.voices(config, by, profile) as api:
        reply = api.ask(AddAgent(name, speaker, replace, note, by=by), *recordings)
    print(f"{name} is an agent, from {reply.speech_s} s of speech")
    if reply.warning:
        print(f"warning: {reply.warning}")


@agents.command("list")
def list_agents(search: _Search = "", as_json: Json = False, config: Config = None) -> None:
    """List the agents."""
    with connect.voices(config) as api:
        columns = "id", "speech_s", "enrolled", "speaker_id", "note", "status"
        print_rows(api.agents(search), as_json, *columns)


@agents.command("export")
def export_agent(name: _Entry, file: _Zip, by: By = None, config: Config = None) -> None:
    """Write all that is held about one agent."""
    with connect.voices(config, by) as api:
        _write_export(api.export_agent(name), file)


@agents.command("remove")
def remove_agent(name: _Entry, yes: Yes = False, by: By = None, config: Config = None) -> None:
    """Erase an agent, and pseudonymise their audit entries."""
    connect.confirm(f"Erase the agent {name} for good?", yes)
    with connect.voices(config, by) as api:
        api.remove_agent(name)
    print(f"removed {name}")


def _write_export(held: Export, file: Path) -> None:
    from zipfile import ZipFile

    from streamd.base.files import replacing

    with replacing(file) as new, ZipFile(new, "w") as archive:
        parts: dict[str, object] = {"speaker": held.speaker, "audit": held.audit}
        if held.calls:
            parts |= {"calls": held.calls, "timelines": held.timelines}
        for name, part in parts.items():
            archive.writestr(f"{name}.json", msgspec.json.format(msgspec.json.encode(part)))
        if held.speech:
            archive.writestr("speech.flac", held.speech)
        for model, data in held.voiceprint.items():
            archive.writestr(f"voiceprint/{model}.msgpack", data)
    print(f"wrote {file}")
