"""Each row's weight in a fine-tuning's loss: by its label, by the detector's misses, and by its slices' losses."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stealthrl.config import HardenConfig
from stealthrl.data.cells import cell_text, is_original
from stealthrl.evaluation.table import length_band
from stealthrl.hardening.splits import domain_of
from stealthrl.records import Record

Step = Mapping[str, Any]  # A line of metrics.jsonl.
Slices = tuple[str, ...]  # A human row's, one for each of `harden.weighted_by`.

_MEMORY = 0.7  # What a step's losses still count for, one step later.
_PRIOR_ROWS = 5  # Each slice starts with this many rows of the mean loss, so that one row cannot decide its weight.


@dataclass
class Misses:
    """The training texts that a detector got wrong before it learnt from them."""

    accused: set[str] = field(default_factory=set)
    evaded: set[str] = field(default_factory=set)

    def among(self, rows: Iterable[Record]) -> set[str]:
        """The accused human texts, and each of these rewrites that got past, with its source."""
        rewrites = [row for row in rows if row.text in self.evaded]
        sources = (cell_text(row.columns.get("source")) for row in rewrites)
        return {*self.accused, *(row.text for row in rewrites), *filter(None, sources)}


def label_weights(rows: Sequence[Record], settings: HardenConfig, missed: Container[str] = ()) -> list[float]:
    """Each row's weight before that of its slices. The two labels weigh the same in total, and the mean weight is 1."""
    raw = [
        (settings.rewrite_weight if row.label == "ai" and not is_original(row) else 1.0)
        * (settings.miss_weight if row.text in missed else 1.0)
        for row in rows
    ]
    weighted = [(row.label, weight) for row, weight in zip(rows, raw, strict=True)]
    totals = {label: sum(weight for own, weight in weighted if own == label) for label in ("human", "ai")}
    return [weight * len(rows) / 2 / totals[str(label)] for label, weight in weighted]


def slices_of(row: Record, columns: Sequence[str]) -> Slices:
    names = {
        "group": row.group or "(no group)",
        "domain": f"domain: {domain_of(row) or '(none)'}",
        "length": f"length: {length_band(row.text)}",
    }
    return tuple(names[column] for column in columns)


def slice_weights(sizes: Counter[Slices], steps: Sequence[Step], max_weight: float) -> dict[Slices, float]:
    """Weights a human row by its worst slice's recent loss over the mean, which stands in for a false positive rate.

    The ratio is clipped to between 1 and `max_weight`, and scaled so that the human rows' mean weight is 1.
    """
    losses, counts = defaultdict[str, float](float), defaultdict[str, float](float)
    for age, step in enumerate(reversed(steps)):
        for name, seen in step["groups"].items():
            counts[name] += _MEMORY**age * seen["rows"]
            losses[name] += _MEMORY**age * seen["rows"] * seen["loss"]
    if not any(losses.values()):
        return dict.fromkeys(sizes, 1.0)
    mean = sum(losses.values()) / sum(counts.values())

    def ratio(name: str) -> float:
        return (losses[name] / mean + _PRIOR_ROWS) / (counts[name] + _PRIOR_ROWS)

    raw = {own: min(max(1.0, *map(ratio, own)), max_weight) for own in sizes}
    scale = sizes.total() / sum(raw[own] * size for own, size in sizes.items())
    return {own: weight * scale for own, weight in raw.items()}


def by_slice(losses: Iterable[tuple[Slices, float]], weights: Mapping[Slices, float]) -> dict[str, Any]:
    """A step's count, mean loss and mean weight of the human rows of each slice."""
    seen = defaultdict(list)
    for own, loss in losses:
        for name in own:
            seen[name].append((loss, weights[own]))
    means = {name: [*map(statistics.fmean, zip(*rows, strict=True))] for name, rows in seen.items()}
    return {name: {"rows": len(seen[name]), "loss": loss, "weight": weight} for name, (loss, weight) in means.items()}
