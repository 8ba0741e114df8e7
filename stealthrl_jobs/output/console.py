"""Shows the library's messages on standard error."""

import logging
import os

from rich.console import Console

from stealthrl.messages import log, printable

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message, style = record.getMessage(), getattr(record, "style", None)
        if record.levelno >= logging.WARNING:
            message, style = f"Warning: {message}", "yellow"
        # Texts and model output pass through here, and must not be able to steer the terminal.
        console.print("\n".join(map(printable, message.split("\n"))), style=style)


def show_messages() -> None:
    """Shows progress and warnings, unless the program has set up logging for itself, and quiets the libraries."""
    log.setLevel(log.level or logging.INFO)
    if not log.hasHandlers():
        log.addHandler(ConsoleHandler())
        log.propagate = False
    for name in ("TRANSFORMERS_VERBOSITY", "HF_HUB_VERBOSITY"):
        os.environ.setdefault(name, "error")
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
