"""Commands for whoever runs the daemon: `store` and `keys`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.base.settings import load_settings
from streamd.cli import connect
from streamd.cli.options import Config, Yes
from streamd.cli.output import print_table

app = typer.Typer()
store = typer.Typer(help="Back up, restore and re-encrypt the store.", no_args_is_help=True)
keys = typer.Typer(help="Make and revoke keys for ZeroMQ over TCP, and HTTP.", no_args_is_help=True)
app.add_typer(store, name="store")
app.add_typer(keys, name="keys")

_Backup = Annotated[Path, Argument(help="The backup file.")]
_Name = Annotated[str, Argument(help="The key's name, as the audit trail will show it.")]


@store.command()
def backup(file: _Backup, config: Config = None) -> None:
    """Write a backup, with or without a running daemon. It is encrypted, and lacks the key."""
    from streamd.host.access import user_name
    from streamd.store import backup
    from streamd.store.vault import Vault

    if file.exists():
        raise StreamdError(f"{file} exists already")
    damage: list[StreamdError] = []
    with Vault.of(load_settings(config), must_exist=True) as vault:
        count = backup.backup(vault, file, user_name(), damage.append)
    print(f"wrote {count} voices to {file}; it is of no use without {vault.keyring.path}")
    _report(damage, "the backup lacks these rows, and holds all others")


@store.command()
def restore(
    file: _Backup,
    skip_damaged: Annotated[
        bool, Option("--skip-damaged", help="Restore a damaged backup's other rows.")
    ] = False,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Bring back a backup's voices, except those deleted or opted out since."""
    from streamd.host.access import user_name
    from streamd.store import backup
    from streamd.store.vault import Vault

    connect.confirm(f"Set every voiceprint that is in {file} back to what it was then?", yes)
    settings = load_settings(config)
    damage: list[StreamdError] = []
    on_damage = damage.append if skip_damaged else None
    with Vault.of(settings, makes_key=False) as vault:
        count = backup.restore(vault, file, user_name(), settings.folder.path, on_damage)
    print(f"restored {count} voices")
    _report(damage, "these rows were not restored")


@store.command()
def rotate_key(config: Config = None) -> None:
    """Encrypt everything under a new key. If it is stopped, run it again."""
    from streamd.host.access import user_name
    from streamd.store import backup
    from streamd.store.vault import Vault

    damage: list[StreamdError] = []
    with Vault.of(load_settings(config), must_exist=True) as vault:
        backup.rotate(vault, user_name(), damage.append)
    print(f"the store now needs only the first line of {vault.keyring.path}; back that file up")
    _report(damage, "these rows were left as they are; all others have the new key")


@keys.command()
def add(
    name: _Name,
    role: Annotated[
        str, Option(help="read; audit or calls, which each add to it; or manage.")
    ] = "read",
    out: Annotated[Path | None, Option(metavar="FILE", help="By default it is printed.")] = None,
    config: Config = None,
) -> None:
    """Make a client's key and its HTTP token. They are shown this once."""
    from streamd.host.access import Keys, Role

    if role not in Role.__members__:
        raise StreamdError(f"--role is {role!r}, but must be one of {', '.join(Role.__members__)}")
    if out and out.exists():
        raise StreamdError(f"{out} exists already")
    settings = load_settings(config)
    settings.folder.create()
    text = msgspec.json.format(msgspec.json.encode(Keys(settings.folder).add(name, Role[role])))
    print(f"wrote {write_whole(out, text)}" if out else text.decode())


@keys.command("list")
def list_keys(config: Config = None) -> None:
    """List the keys."""
    from streamd.host.access import Keys

    senders = dict.fromkeys(Keys(load_settings(config).folder).senders().values())
    rows = [(sender.name.removeprefix("key "), sender.role.name) for sender in senders]
    print_table([("name", "role"), *rows], str.ljust)


@keys.command()
def revoke(name: _Name, yes: Yes = False, config: Config = None) -> None:
    """Revoke a key. A running daemon cuts off its connections."""
    from streamd.host.access import Keys

    connect.confirm(f"Revoke the key {name}?", yes)
    Keys(load_settings(config).folder).revoke(name)
    print(f"revoked {name}")


def _report(damage: list[StreamdError], consequence: str) -> None:
    """Exits 1 if there was any, so that a scheduled job does not pass it in silence."""
    if damage:
        for line in (*damage, consequence):
            typer.echo(f"streamd: {line}", err=True)
        raise typer.Exit(1)
