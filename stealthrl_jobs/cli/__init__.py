"""The command line. Each command takes its options, calls the API and prints what that returns."""

import io
import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

import stealthrl
from stealthrl.errors import RunError, UserError
from stealthrl.messages import say
from stealthrl.scratch import clear_abandoned
from stealthrl_jobs.cli import data, doctor, evaluation, serve, training
from stealthrl_jobs.process import Interrupted, raise_on_signals

app = Typer(
    help="Shows where AI-text detectors break, by training a paraphraser against them, and repairs them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (data, training, evaluation, doctor):
    app.add_typer(_module.app)
app.add_typer(serve.app, name="serve")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, Option("--version", help="Prints the version.")] = False) -> None:
    if version:
        print(f"stealthrl {stealthrl.__version__}")
        raise Exit


def main() -> None:
    """Runs a command, and turns what ends it early into a line and a status."""
    raise_on_signals()
    clear_abandoned()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Its YAML and JSON are UTF-8 in every locale.
    try:
        app()
    except (UserError, RunError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except OSError as error:  # A full disk, a folder without permission.
        say(f"Error: {error.strerror or error}{f': {os.fsdecode(error.filename)}' if error.filename else ''}.", "red")
        sys.exit(1)
    except Interrupted as interruption:
        say("Interrupted.")
        sys.exit(interruption.exit_status)
