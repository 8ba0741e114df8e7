"""Splits texts into the requests that a scorer gets. Needs no Ray."""

from collections.abc import Sequence

from stealthrl.records import Pair

REQUEST_TEXTS = 8


def requests_for(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Equal pairs are asked about once. A source's texts stay together, so it is embedded once, and go by length."""
    by_source: dict[str, list[Pair]] = {}
    for pair in dict.fromkeys(pairs):
        by_source.setdefault(pair.source, []).append(pair)
    requests: list[list[Pair]] = []
    for group in by_source.values():
        group.sort(key=lambda pair: len(pair.text))
        for part in (group[start : start + REQUEST_TEXTS] for start in range(0, len(group), REQUEST_TEXTS)):
            if requests and len(requests[-1]) + len(part) <= REQUEST_TEXTS:
                requests[-1] += part
            else:
                requests.append(part)
    return requests
