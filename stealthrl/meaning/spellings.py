"""Misspellings, and British and American spellings. They are codespell's, and derive from Wikipedia (CC BY-SA 3.0)."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

_ALSO_AMERICAN = ("analogue", "dialogue", "dialogues")
# British writers use these too, in some sense or in all, so they have no other spelling.
_ALSO_BRITISH = (
    "biased focused focuses focusing journaling judgment judgments license licensed licenses "
    "licensing math meter meters overwritable practice practices program routing stories story writable"
)


@cache
def misspellings() -> dict[str, list[str]]:
    """Each word's known misspellings. None of them is a word, or could stand for another one."""
    found = defaultdict(list)
    for wrong, right in _corrections("dictionary.txt"):
        found[right].append(wrong)
    return dict(found)


@cache
def other_spellings() -> dict[str, str]:
    """The American spelling of each British word, and the reverse."""
    pairs, shared = _corrections("dictionary_en-GB_to_en-US.txt"), _ALSO_BRITISH.split()
    american = {british: us for british, us in pairs if british not in _ALSO_AMERICAN}
    return american | {us: british for british, us in american.items() if us not in shared}


def _corrections(file: str) -> Iterator[tuple[str, str]]:
    path = Path(str(distribution("codespell").locate_file(f"codespell_lib/data/{file}")))
    for line in path.read_text("utf-8").splitlines():
        wrong, _, right = line.partition("->")
        if wrong.isalpha() and right.isalpha():
            yield wrong, right
