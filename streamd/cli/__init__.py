"""The `streamd` command. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import io
import logging
import os
import signal
import sys

import typer

from streamd.base.errors import StreamdError
from streamd.cli import calls, enrolment, fraud, history, models, operator, service, speakers
from streamd.host.logs import set_up_logs

app = typer.Typer(
    help="Keeps checking who is speaking during a telephone call.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (service, enrolment, calls, fraud, speakers, history, operator, models):
    app.add_typer(commands.app)


def main() -> None:
    # The matrices are small: threads inside the maths library only get in each other's way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for garbage among the libraries' objects would take a third of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # ids are in any script, whatever the locale
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that children and scratch files go too
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    set_up_logs()
    try:
        app(prog_name="streamd")
    except (StreamdError, OSError) as error:
        print(f"streamd: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        logging.exception("unexpected failure")
        sys.exit(2)  # not 1, which `verify` uses for a verdict
