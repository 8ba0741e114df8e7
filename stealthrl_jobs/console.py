"""Data goes to standard output as JSON Lines. All else goes to standard error."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    # Texts and model output pass through here, and must not be able to steer the terminal.
    console.print("".join(char if char.isprintable() or char == "\n" else " " for char in message), style=style)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")


def emit(row: Mapping[str, Any]) -> None:
    print(json.dumps(row, allow_nan=False), flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def quiet_libraries() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    ours = logging.getLogger("stealthrl")
    ours.handlers, ours.propagate = [_Handler()], False
    ours.setLevel(logging.INFO)
    for name in ("ray.serve", "ray.rllib.utils.actor_manager"):
        # What they have to say of a lost process, we say in one line.
        logging.getLogger(name).addFilter(lambda record: False)
