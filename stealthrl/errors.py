"""The two ways in which a command fails with a message instead of a traceback."""

import difflib
import reprlib
import textwrap
import unicodedata
from collections.abc import Iterable


class UserError(Exception):
    """The user's mistake: exit status 2."""


class RunError(Exception):
    """A failure at run time: exit status 1."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a mistyped name: the closest known one, or else all of them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(unicodedata.normalize("NFKC", name).lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def brief(value: object) -> str:
    """A value for a message, in at most a line however large it is."""
    shortener = reprlib.Repr()
    shortener.maxlevel = 2
    return textwrap.shorten(shortener.repr(value), 120, placeholder=" ...")


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
