"""What an evaluation concludes of each detector at each threshold, and whether it meets the requirements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from stealthrl.bootstrap import Estimate
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import EVASIONS, Analysis, Entry
from stealthrl.evaluation.comparisons import compare
from stealthrl.evaluation.fairness import MIN_ROWS, SafeThreshold, SliceRate, human_slices, safe_threshold, slice_rates
from stealthrl.evaluation.requirements import Check, Requirement
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Method
from stealthrl.evaluation.thresholds import GIVEN, STRICTEST, as_shown

STEADY_ABOVE = 3  # With fewer calibration texts above it than this, a threshold is mostly chance.
NO_SLICE = f"No group, domain, band of length or --by value has {MIN_ROWS} tested human texts."

_LADDER = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Attack:
    method: Method
    evasion: Estimate
    faithful_evasion: Estimate
    strict_evasion: Estimate


@dataclass(frozen=True)
class InnocentEdit:
    method: Method
    fpr: Estimate
    rise: Estimate  # Over the same texts as they were written.

    @property
    def beyond_chance(self) -> bool:
        return bool(self.rise.interval and self.rise.interval[0] > 0)


@dataclass(frozen=True)
class Verdict:
    """One detector at one threshold."""

    card: Scorecard
    target: str
    original: Entry  # Its results on the original texts.
    slices: list[SliceRate]  # The worst first.
    attacks: list[Attack]
    innocent_edits: list[InnocentEdit]  # The worst first.
    safe: SafeThreshold | None
    safe_tpr: Estimate

    @property
    def tpr(self) -> Estimate:
        return self.original["tpr"][self.target]

    @property
    def fpr(self) -> Estimate:
        return self.original["achieved_fpr"][self.target]

    def slice_fpr(self, rate: SliceRate) -> Estimate:
        return self.card.fpr(self.target, rate.slice.rows)

    def shown(self, threshold: float) -> str:
        return as_shown(self.card.detector, threshold, self.card.next_score(threshold))

    def worst_attack(self, by: str = "evasion") -> Attack | None:
        """The attack with the highest rate. One with few texts ranks by its lower bound, so that luck cannot win."""

        def strength(attack: Attack) -> tuple[float, ...]:
            rate = getattr(attack, by)
            proven = rate.value if rate.count >= MIN_ROWS else rate.interval[0]
            return proven if rate.value else -1, attack.faithful_evasion.value or 0, rate.count

        return max((each for each in self.attacks if getattr(each, by).value is not None), key=strength, default=None)

    def check(self, requirement: Requirement) -> Check:
        """Tests the estimate. A bound on the worst slice or attack holds for every one, be it chance or not."""
        name = requirement.name
        if name == "worst_fpr":
            if worst := max(self.slices, key=lambda rate: rate.fpr, default=None):
                return Check(requirement, worst.fpr, of=f"{worst.slice.column} {worst.slice.value}")
            return Check(requirement, None, self.fpr.reason or NO_SLICE)
        if name in ("evasion", "faithful_evasion"):
            if not self.attacks:
                return Check(requirement, None, "No attack was run.")
            # No evasion at all is no faithful evasion, with a judge or without.
            rates = {a.method.name: a.evasion if a.evasion.value == 0 else getattr(a, name) for a in self.attacks}
            method = max(rates, key=lambda each: (rates[each].value is None, rates[each].value))
            return Check(requirement, rates[method].value, rates[method].reason, method)
        figures = {"auroc": self.original["auroc"], "fpr_gap": self.original["fpr_gap"][self.target]}
        figure = (figures | {"tpr": self.tpr, "fpr": self.fpr})[name]
        return Check(requirement, figure.value, figure.reason)


class Audit:
    """An analysis with its verdicts. `lead` is the target that they are worded for, if it is not to be chosen here."""

    def __init__(self, analysis: Analysis, requirements: Sequence[Requirement] = (), lead: str | None = None) -> None:
        self.analysis, self.table = analysis, analysis.table
        self._slices = list(human_slices(self.table.texts))
        self.verdicts = {
            card.detector.name: {target: self._verdict(card, target) for target in card.thresholds}
            for card in analysis.cards
        }
        self.leading = {
            name: self.verdicts[name][lead or self._lead(card, bool(requirements))]
            for name, card in zip(self.verdicts, analysis.cards, strict=True)
        }
        self.checks = {name: list(map(verdict.check, requirements)) for name, verdict in self.leading.items()}
        self.threshold_tables = {card.detector.name: list(self._threshold_table(card)) for card in analysis.cards}
        self.comparisons = [compare(analysis, *pair) for pair in combinations(analysis.cards, 2)]

    def passed(self, detector: str) -> bool | None:
        """None without requirements, and until every method has run."""
        checks = self.checks[detector]
        return all(check.passed for check in checks) if checks and not self.table.pending else None

    def _threshold_table(self, card: Scorecard) -> Iterator[tuple[str, float | None, Estimate, Estimate]]:
        """Each usual target that the data supports, with its threshold, TPR and FPR."""
        at, rows = card.at_targets(sorted({*_LADDER, *map(float, self.analysis.targets)})), self.analysis.rows
        for target, threshold in at.thresholds.items():
            if threshold.by_domain:
                yield target, threshold.value, at.tpr(self.table.original, target, rows), at.fpr(target, rows)

    def _lead(self, card: Scorecard, is_gate: bool) -> str:
        """The user's threshold, or else the lowest target. Unless requirements are tested there, it must be steady."""
        targets = self.analysis.targets
        if GIVEN in card.thresholds or is_gate:
            return GIVEN if GIVEN in card.thresholds else targets[0]
        for target in (target for target in targets if card.thresholds[target].by_domain):
            if all(
                count * float(target) >= STEADY_ABOVE for count in card.thresholds[target].calibration_counts.values()
            ):
                return target
        return STRICTEST if STRICTEST in card.thresholds else targets[-1]

    def _verdict(self, card: Scorecard, target: str) -> Verdict:
        analysis, name, texts = self.analysis, card.detector.name, self.table.texts
        rates = slice_rates(card, target, texts, self._slices)
        attacks = []
        for method in (each for each in self.table.methods[1:] if (each.present & texts.is_ai).any()):
            entry = analysis.result(method.name, name)
            attacks.append(Attack(method, *(entry[key][target] for key in EVASIONS)))
        edits = [
            InnocentEdit(
                self.table.method(one["method"]), analysis.result(one["method"], name)["achieved_fpr"][target], rise
            )
            for one in analysis.differences
            if one["detector"] == name and "achieved_fpr" in one and (rise := one["achieved_fpr"][target]).interval
        ]
        edits.sort(key=lambda edit: (not edit.beyond_chance, -(edit.rise.value or 0)))
        safe, safe_tpr = None, Estimate(reason="There is no safe threshold.")
        if target in analysis.targets:
            safe = safe_threshold(card, target, texts, self._slices, [r.slice for r in rates if r.beyond_chance])
            if safe.value is not None:
                safe_tpr = card.tpr_above(safe.value, analysis.rows)
        return Verdict(card, target, analysis.result(ORIGINAL, name), rates, attacks, edits, safe, safe_tpr)
