"""Keeps passages so that their length says nothing of their label or their writer's group."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from stealthrl.records import Record

_BIN_WORDS = (1, 4, 12)  # What finds no partner of its own length may find one nearby.


def matched(passages: Sequence[Record], groups: Sequence[str], has_both_labels: bool) -> list[Record]:
    """As many of each of the `groups`, and of each label. Of several that would do, the earlier stay."""
    humans = [row for row in passages if row.label == "human"]
    if len(groups) > 1:
        teams = _teams([[row for row in humans if row.group == group] for group in groups])
        teams += [(row,) for row in humans if row.group is None]
    else:
        teams = [(row,) for row in sorted(humans, key=lambda row: row.group is None)]
    if not has_both_labels:
        return list(chain.from_iterable(teams)) if humans else list(passages)
    pairs = _teams([list(chain.from_iterable(teams)), [row for row in passages if row.label == "ai"]])
    partners = {pair[0]: pair[1] for pair in pairs}
    whole = (team for team in teams if all(row in partners for row in team))
    return [each for team in whole for row in team for each in (row, partners[row])]


def _teams(kinds: Sequence[Sequence[Record]]) -> list[tuple[Record, ...]]:
    """Each has one passage of every kind, all of about one length."""
    teams: list[tuple[Record, ...]] = []
    for width in _BIN_WORDS:
        taken = set(chain.from_iterable(teams))
        bins: dict[int, list[list[Record]]] = defaultdict(lambda: [[] for _ in kinds])
        for index, kind in enumerate(kinds):
            for row in kind:
                if row not in taken:
                    bins[len(row.text.split()) // width][index].append(row)
        teams += (team for by_kind in bins.values() for team in zip(*by_kind, strict=False))
    return teams
