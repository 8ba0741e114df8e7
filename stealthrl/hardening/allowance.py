"""The allowance for kinds of writing that the data lacks, estimated by short fine-tunings that leave domains out.

Each fine-tuning has its own scale. So what carries over is a threshold's position, which is 0 at a detector's mean
score of held-out human text and 1 at that of AI text.
"""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from stealthrl.bootstrap import threshold_at
from stealthrl.config import TARGETS, DetectorConfig
from stealthrl.errors import UserError
from stealthrl.hardening.comparison import MAIN_TARGET
from stealthrl.hardening.splits import MIN_AI_ROWS, MIN_HUMAN_ROWS, RepairRows, domain_of, is_human
from stealthrl.hardening.thresholds import Scored, named, threshold_entry
from stealthrl.models.hub import THRESHOLDS_FILE, ModelRef, file_beside_weights
from stealthrl.records import Row

_LEEWAY = 2  # One new domain may be flagged at this many times the target, if they meet it together.


@dataclass(frozen=True)
class Allowance:
    positions: Mapping[str, float] = field(default_factory=dict)  # The lowest for a threshold, by target.
    domains: Sequence[str] = ()  # Those that were left out to estimate it.

    @classmethod
    def measured(cls, held_out: Scored, unseen: Scored) -> Self:
        """What one fine-tuning needed for the human texts of the domains that it never saw."""
        human, ai = _means(held_out)
        # On a scale that is shorter than the noise, a position means nothing.
        if not unseen or ai - human <= statistics.pstdev([s for row, s in held_out if row.label == "human"] or [0]):
            return cls()
        by_domain, pooled = defaultdict(list), [score for _, score in unseen]
        for row, score in unseen:
            by_domain[str(domain_of(row))].append(score)

        def needed(target: float) -> float:
            return max(
                threshold_at(pooled, target), *(threshold_at(own, _LEEWAY * target) for own in by_domain.values())
            )

        return cls({str(target): (needed(target) - human) / (ai - human) for target in TARGETS}, sorted(by_domain))

    @classmethod
    def of_repair(cls, model: ModelRef) -> Self:
        """The allowance that a model carries, which is none unless it is a repair."""
        path = file_beside_weights(model, THRESHOLDS_FILE)
        try:
            return cls(**json.loads(path.read_bytes()).get("allowance", {})) if path else cls()
        except (ValueError, TypeError, AttributeError):
            raise UserError(f"{path} is damaged. Without it, a repair estimates its allowance anew.") from None

    def __or__(self, other: Self) -> "Allowance":
        """The allowance that covers both."""
        known = [each.positions for each in (self, other) if each.positions]
        highest = {target: max(each[target] for each in known) for target in self.positions or other.positions}
        return Allowance(highest, sorted({*self.domains, *other.domains}))

    def added_to(self, thresholds: Row, detector: DetectorConfig, held_out: Scored) -> Row:
        """A detector's thresholds, with each recommended one raised to its position if it lies lower."""
        human, ai = _means(held_out)
        if not self.domains or ai <= human:
            return thresholds
        raised = {}
        for target, safe in thresholds["recommended"].items():
            score = max(safe["score"], human + self.positions[target] * (ai - human))
            raised[target] = (
                safe | threshold_entry(detector, score, safe["rows"]) | {"allowance": score - safe["score"]}
            )
        return thresholds | {"recommended": raised, "allowance": asdict(self)}


def domains_to_leave_out(rows: RepairRows, tunings: int, known: Container[str | None] = ()) -> list[set[str]]:
    """The domains that each short fine-tuning goes without, in turns by size. The detector has `known` some before."""
    humans = Counter(map(domain_of, filter(is_human, rows.training)))
    ((with_most_ai, _),) = Counter(map(domain_of, rows.sources)).most_common(1)  # Every fine-tuning keeps it.
    able = [name for name, size in humans.most_common() if name and name not in known and size >= MIN_HUMAN_ROWS]
    turns = [set([name for name in able if name != with_most_ai][first::2]) for first in range(tunings)]
    return [domains for domains in turns if domains and _is_enough(rows.without(domains))]


def allowance_in_words(thresholds: Row) -> str:
    if "allowance" not in thresholds:
        return "No other kind of writing was checked or allowed for: no fine-tuning without a domain gave an estimate."
    added, domains = thresholds["recommended"][MAIN_TARGET]["allowance"], named(thresholds["allowance"]["domains"])
    how = f"was raised by {added:.2f} log-odds" if added else "was high enough as it stood"
    return (
        f"For other kinds of writing, the threshold for 5% {how}. That goes by short fine-tunings which left out "
        f"{domains}, so a kind that is further from the data can still be flagged more often."
    )


def _is_enough(rows: RepairRows) -> bool:
    """Whether these rows can fine-tune a detector, and show its scale."""
    counts = [Counter(row.label for row in part) for part in (rows.training, rows.held_out)]
    return all(each["human"] >= MIN_HUMAN_ROWS and each["ai"] >= MIN_AI_ROWS for each in counts)


def _means(scored: Scored) -> tuple[float, float]:
    """The mean scores of the human texts and of the AI texts. Without both, nothing is told apart."""
    human, ai = ([score for row, score in scored if row.label == label] for label in ("human", "ai"))
    return (statistics.fmean(human), statistics.fmean(ai)) if human and ai else (0.0, 0.0)
