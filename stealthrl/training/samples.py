"""The samples that a run's report shows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from stealthrl.meaning.diffs import REASONS_SHOWN, mark_changes, quoted
from stealthrl.records import Row

_GROUPS_PER_STEP = 2


class ShownSamples:
    """Keeps the extremes of each step's first groups, so that no checkpoint has to read samples.jsonl again."""

    def __init__(self, samples: Iterable[Row]) -> None:
        self._by_step: dict[int, list[dict[str, Row]]] = defaultdict(list)
        self.add(samples)

    def add(self, samples: Iterable[Row]) -> None:
        shown = (row for row in samples if row["group_index"] < _GROUPS_PER_STEP and row["reward"] is not None)
        for (step, _), rows in groupby(shown, key=itemgetter("step", "group_index")):
            self._by_step[step].append(_extremes(list(rows)))

    def groups(self) -> list[list[Row]]:
        """Those of the latest step, the middle one and the first."""
        steps = sorted(self._by_step)
        chosen = dict.fromkeys([*steps[-1:], *steps[len(steps) // 2 :][:1], *steps[:1]])
        groups = (group for step in chosen for group in self._by_step[step])
        return [[_marked(rank, row) for rank, row in group.items()] for group in groups]


def _extremes(group: Sequence[Row]) -> dict[str, Row]:
    best, worst = (pick(group, key=itemgetter("reward")) for pick in (max, min))
    if best["reward"] > worst["reward"]:
        return {"Best": best, "Worst": worst}
    return {f"One of {len(group)} that tie" if len(group) > 1 else "The only one scored": best}


def _marked(rank: str, row: Row) -> Row:
    reasons = row.get("reasons", [])[:REASONS_SHOWN]  # Version 0.1.0 logged neither these nor the advantage.
    source, text = mark_changes(row["source"], row["text"], reasons)
    why = [(each["gate"], each["kind"], quoted(each)) for each in reasons]
    return row | {"rank": rank, "source": source, "text": text, "reasons": why, "advantage": row.get("advantage")}
