"""What `--require` asks of every detector."""

import re
from dataclasses import dataclass
from typing import Self

from stealthrl.errors import UserError, brief, suggest
from stealthrl.evaluation.thresholds import parse_share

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
    value: float | None
    reason: str | None = None
    of: str | None = None  # The slice or the method that the figure is of.

    @property
    def passed(self) -> bool:
        return self.requirement.is_met_by(self.value)
