"""Compares a few stored scores with fresh ones. No hash sees a function's weights, or the server behind it."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
SPOT_CHECKS = 8
COARSE_SPOT_CHECKS = 128  # They catch a change in 3% of a yes-or-no detector's answers 49 times in 50.
_MIN_DISTINCT = 3
_ROUNDING = 1e-4  # Of the scores' range. Another batch or CPU moves a float32 score by less.
_LAST_BITS = 1e-6  # Of their size.


def spread_over(items: Sequence[Item], count: int = SPOT_CHECKS) -> list[Item]:
    """The items to check: the first, the last, and a few at even steps between."""
    places = {step * (len(items) - 1) // (count - 1) for step in range(count)}
    return [items[place] for place in sorted(places) if items]


def agree(stored: Sequence[float | None], fresh: Sequence[float | None]) -> bool:
    known = [score for score in stored if score is not None] or [0.0]
    tolerance = _ROUNDING * (max(known) - min(known)) + _LAST_BITS * max(map(abs, known))
    pairs = zip(stored, fresh, strict=True)
    return all(old == new if old is None or new is None else abs(old - new) <= tolerance for old, new in pairs)


def can_show_change(scores: Iterable[float | None]) -> bool:
    """Whether scores vary enough. Those of a detector that says yes or no can agree by chance after any change."""
    return len(set(scores) - {None}) >= _MIN_DISTINCT
