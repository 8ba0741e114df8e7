"""Splits texts into the requests that a scorer gets. Needs no Ray."""

from collections.abc import Sequence

from stealthrl.records import Pair

REQUEST_TEXTS = 8


def requests_for(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Equal pairs are asked about once. A source's texts stay together, by length, which spares padding."""
    by_source: dict[str, list[Pair]] = {}
    for pair in dict.fromkeys(pairs):
        by_source.setdefault(pair.source, []).append(pair)
    ordered = [pair for group in by_source.values() for pair in sorted(group, key=lambda pair: len(pair.text))]
    return [ordered[start : start + REQUEST_TEXTS] for start in range(0, len(ordered), REQUEST_TEXTS)]
