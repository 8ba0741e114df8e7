"""Progress and warnings, which go to the logger `stealthrl`."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger("stealthrl")

_PROGRESS_S = 30.0


def say(message: str, style: str | None = None) -> None:
    log.info("%s", message, extra={"style": style})


def warn(message: str) -> None:
    log.warning("%s", message)


@contextmanager
def progress(what: str, total: int, now_and_then: Callable[[], None] = lambda: None) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts finished texts. A terminal gets a bar, and a log a copy of it every 30 s."""
    done, start = 0, time.monotonic()
    last, is_quiet = start, not log.isEnabledFor(logging.INFO)

    def advance(count: int) -> None:
        nonlocal done, last
        done += count
        bar.update(count)
        if (now := time.monotonic()) > last + _PROGRESS_S:
            last = now
            if bar.disable:
                say(f"  {tqdm.format_meter(done, total, now - start, prefix=what, ascii=True, unit='text')}", "dim")
            now_and_then()

    with tqdm(desc=what, total=total, unit="text", delay=2, leave=False, disable=is_quiet or None) as bar:
        yield advance


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun, as in "1,200 rows". Give `many` for another ending, or with a verb: "rows are"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def percent(share: float) -> str:
    if 0 < abs(share) < 0.001:
        return f"{100 * share:.2g}%"
    return f"{share:.1%}" if 0 < abs(share) < 0.1 or 0.99 < abs(share) < 1 else f"{share:.0%}"


def printable(text: str) -> str:
    """The text on one line, with a space for each control or invisible character."""
    return "".join(char if char.isprintable() else " " for char in text)
