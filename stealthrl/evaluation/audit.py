"""An analysis with its verdicts, the checks of its requirements, and the comparisons of its detectors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from stealthrl.bootstrap import Estimate
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.comparisons import compare
from stealthrl.evaluation.fairness import human_slices, safe_threshold, slice_rates
from stealthrl.evaluation.requirements import Requirement, check
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.thresholds import GIVEN, STRICTEST
from stealthrl.evaluation.verdicts import Attack, InnocentEdit, Verdict

STEADY_ABOVE = 3  # With fewer calibration texts above it than this, a threshold is mostly chance.

_IDLE = Estimate(reason="The edit found nothing to change in any AI text.")
_LADDER = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


class Audit:
    def __init__(self, analysis: Analysis, requirements: Sequence[Requirement] = ()) -> None:
        self.analysis, self.table = analysis, analysis.table
        self._idle = self.table.idle_edits()
        self._slices = list(human_slices(self.table.texts))
        self.verdicts = {card.detector.name: self._verdicts(card) for card in analysis.cards}
        # Requirements are tested at the user's threshold, or else at the lowest target.
        self.gated = {name: own.get(GIVEN) or own[analysis.targets[0]] for name, own in self.verdicts.items()}
        self.checks = {name: [check(each, at, self.table) for each in requirements] for name, at in self.gated.items()}
        self.leading = {name: own[self._lead(name)] for name, own in self.verdicts.items()}
        self.threshold_tables = {card.detector.name: list(self._threshold_table(card)) for card in analysis.cards}
        self.comparisons = [compare(analysis, *pair) for pair in combinations(analysis.cards, 2)]

    @property
    def shared_target(self) -> str:
        """The target at which detectors are compared: a leading one, if they all have it."""
        targets = (*(verdict.target for verdict in self.leading.values()), self.analysis.targets[-1])
        return next(target for target in targets if all(target in own for own in self.verdicts.values()))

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

    def _lead(self, detector: str) -> str:
        """The user's threshold, or the one that requirements are tested at, or else the lowest steady target."""
        targets, gated = self.analysis.targets, self.gated[detector]
        card = gated.card
        if gated.target == GIVEN or (self.checks[detector] and card.thresholds[gated.target].by_domain):
            return gated.target
        supported = [target for target in targets if card.thresholds[target].by_domain]
        for target in supported:
            fewest = min(card.thresholds[target].calibration_counts.values(), default=0)  # A shipped one has none.
            if fewest * float(target) >= STEADY_ABOVE:
                return target
        return STRICTEST if STRICTEST in card.thresholds else (supported or targets)[-1]

    def _verdicts(self, card: Scorecard) -> dict[str, Verdict]:
        """A stricter target holds fewer slices alone, which must not lower its safe threshold."""
        found, least = {}, -math.inf
        for target in reversed(card.thresholds):
            found[target] = verdict = self._verdict(card, target, least)
            if verdict.safe and verdict.safe.value is not None:
                least = verdict.safe.value
        return dict(reversed(found.items()))

    def _verdict(self, card: Scorecard, target: str, least_safe: float) -> Verdict:
        analysis, name, texts = self.analysis, card.detector.name, self.table.texts
        rates = slice_rates(card, target, texts, self._slices)
        attacks = []
        for method in (each for each in self.table.methods[1:] if (each.present & texts.is_ai).any()):
            entry = analysis.result(method.name, name)
            if method.name in self._idle:
                attacks.append(Attack(method, _IDLE, _IDLE, is_idle=True))
            else:
                attacks.append(Attack(method, entry["evasion"][target], entry["faithful_evasion"][target]))
        edits = [
            InnocentEdit(
                self.table.method(one["method"]), analysis.result(one["method"], name)["achieved_fpr"][target], rise
            )
            for one in analysis.differences
            if one["detector"] == name and "achieved_fpr" in one and (rise := one["achieved_fpr"][target]).interval
        ]
        edits.sort(key=lambda edit: (not edit.beyond_chance, -(edit.rise.value or 0)))
        safe, safe_rates = None, [Estimate(reason="There is no safe threshold.")] * 2
        if target in analysis.targets:
            safe = safe_threshold(card, target, texts, self._slices, [r.slice for r in rates if r.beyond_chance])
            if safe.value is not None:
                safe = replace(safe, value=(value := max(safe.value, least_safe)))
                at = card.at_value(value)
                safe_rates = [at.tpr(self.table.original, GIVEN, analysis.rows), at.fpr(GIVEN, analysis.rows)]
        small = sum(texts.in_data[each.rows].any() for each in self._slices) - len(rates)
        return Verdict(
            card, target, analysis.result(ORIGINAL, name), rates, int(small), attacks, edits, safe, *safe_rates
        )
