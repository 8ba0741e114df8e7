"""Progress and warnings, which go to the logger `stealthrl`."""

import logging

log = logging.getLogger("stealthrl")


def say(message: str, style: str | None = None) -> None:
    log.info("%s", message, extra={"style": style})


def warn(message: str) -> None:
    log.warning("%s", message)


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun, as in "1,200 rows". Give `many` for another ending, or with a verb: "rows are"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < abs(share) < 0.1 or 0.99 < abs(share) < 1 else f"{share:.0%}"
