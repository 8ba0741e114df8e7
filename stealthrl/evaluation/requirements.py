"""What `--require` asks of every detector, and whether a verdict meets it."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from stealthrl.bootstrap import Estimate
from stealthrl.errors import UserError, brief, suggest
from stealthrl.evaluation.table import Table
from stealthrl.evaluation.thresholds import parse_share
from stealthrl.evaluation.verdicts import NO_SLICE, Attack, Verdict
from stealthrl.messages import counted

NAMES = {
    "auroc": "The AUROC",
    "tpr": "The share of AI texts caught",
    "fpr": "The share of human texts flagged",
    "worst_fpr": "The highest share of a slice flagged",
    "fpr_gap": "The share of learners of English flagged, minus that of native writers,",
    "evasion": "The highest share that an attack gets past",
    "faithful_evasion": "The highest share that gets past with the meaning kept",
}

_FORM = re.compile(r"(?P<name>\w+)\s*(?P<sign>[<>])=(?P<bound>.+)")
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Requirement:
    name: str
    is_minimum: bool
    bound: float

    @classmethod
    def parse(cls, typed: str) -> Self:
        if not (found := _FORM.fullmatch(str(typed).strip())):
            raise UserError(
                f"--require takes 'NAME>=X' or 'NAME<=X', and not {brief(typed)}. A shell needs the quotation marks."
            )
        if (name := found["name"].lower()) not in NAMES:
            raise UserError(f"--require knows no {brief(name)}. {suggest(name, NAMES)}")
        lowest = -1 if name == "fpr_gap" else 0
        if not lowest <= (bound := parse_share(found["bound"])) <= 1:
            raise UserError(f"--require {brief(typed)} needs one number from {lowest} to 1, such as 0.05 or 5%.")
        return cls(name, found["sign"] == ">", bound)

    def is_met_by(self, value: float | None) -> bool:
        return value is not None and (value - self.bound) * (1 if self.is_minimum else -1) >= -_ROUNDING

    def __str__(self) -> str:
        return f"{self.name}{'>=' if self.is_minimum else '<='}{self.bound:.12g}"


@dataclass(frozen=True)
class Check:
    """A requirement with one detector's figure, or with the reason why it has none."""

    requirement: Requirement
    figure: Estimate
    of: str | None = None  # The slice or the method that the figure is of.

    @property
    def passed(self) -> bool:
        return self.requirement.is_met_by(self.figure.value)


def check(requirement: Requirement, verdict: Verdict, table: Table) -> Check:
    """Tests the estimate. A bound on the worst slice or attack holds for every one, be it chance or not."""
    name, of = requirement.name, None
    if name == "worst_fpr":
        figure = Estimate(reason=verdict.fpr.reason or NO_SLICE)
        if worst := max(verdict.slices, key=lambda rate: rate.fpr, default=None):
            figure, of = verdict.slice_fpr(worst), f"{worst.slice.column} {worst.slice.value}"
    elif name in ("evasion", "faithful_evasion"):
        figure = Estimate(reason="No attack changed any text." if verdict.attacks else "No attack was run.")
        if rates := {each.method.name: _evasion(name, each, verdict) for each in verdict.attacks if not each.is_idle}:
            of = max(rates, key=lambda method: (rates[method].value is None, rates[method].value))
            figure = rates[of]
            attackers = [each.method.attacker for each in verdict.attacks if not each.is_idle]
            is_reassuring = not requirement.is_minimum and requirement.is_met_by(figure.value)
            if is_reassuring and all(each and each.is_weak for each in attackers):
                figure = Estimate(reason="Only a weak paraphraser was tried. Add the edits, or a run of `cpu`.")
    else:
        figures = {"auroc": verdict.original["auroc"], "fpr_gap": verdict.original["fpr_gap"][verdict.target]}
        figure = (figures | {"tpr": verdict.tpr, "fpr": verdict.fpr})[name]
    if figure.value is not None and (reason := _left_out(name, verdict, table)):
        return Check(requirement, Estimate(reason=reason))
    return Check(requirement, figure, of)


def _evasion(name: str, attack: Attack, verdict: Verdict) -> Estimate:
    scores = verdict.card.scores(attack.method)[attack.method.present]
    if np.isfinite(scores).mean() < 0.5:  # They would count as caught.
        return Estimate(reason="Most of its rewrites have no score.")
    # No evasion at all is no faithful evasion, with a judge or without.
    return attack.evasion if attack.evasion.value == 0 else getattr(attack, name)


def _left_out(name: str, verdict: Verdict, table: Table) -> str | None:
    """Why a figure does not speak for the tested texts, if it does not."""
    card, texts = verdict.card, table.texts
    labels = {"AI": texts.is_ai, "human": ~texts.is_ai}
    for label in ("AI", "human") if name == "auroc" else ["human" if "fpr" in name else "AI"]:
        rows = labels[label] & texts.in_data & table.original.present
        if np.isnan(table.original.scores[card.detector.name][rows]).mean() > 0.5:
            return f"Most of the {label} texts have no score."
        threshold = card.thresholds[verdict.target]
        if name != "auroc" and (without := np.isnan(threshold.by_text[rows]).sum()):
            return f"There is no threshold for {counted(without, f'{label} text')}. {threshold.lacking}"
    return None
