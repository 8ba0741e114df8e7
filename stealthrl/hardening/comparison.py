"""A detector before and after its repair, beside the controls, each at its recommended threshold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stealthrl.bootstrap import Estimate, with_range
from stealthrl.config import TARGETS
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import JUDGED_EVASIONS, Analysis, Entry, rate_difference
from stealthrl.evaluation.attackers import Attacker
from stealthrl.evaluation.thresholds import GIVEN
from stealthrl.messages import percent

# The roles of the detectors. The last two are controls, tuned without rewrites and without one domain and generator.
BEFORE, AFTER, NO_REWRITES, UNSEEN = "before", "after", "without-rewrites", "held-out"
TYPOS = "typos"
MAIN_TARGET = str(TARGETS[-1])  # The false positive rate that a repair is judged at.
WRITER_COLUMNS = ("proficiency", "corpus")  # Reported beside the group, where the texts have them.

_PASSED = "The repair passes its own test, which finds it no worse than the old detector."

Kind = Literal["caught", "evaded", "flagged", "gap"]


@dataclass(frozen=True)
class Design:
    """The role of each detector and method in a repair's evaluation."""

    detectors: Mapping[str, str]  # Their names, by role.
    old_policies: Sequence[str] = ()
    adaptive_attacks: Sequence[str] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # The value that a control never saw, by column.
    by: Sequence[str] = ()
    attackers: Mapping[str, Attacker] = field(default_factory=dict)  # The trained policies, by method.
    rounds: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By role, in order: the policies aimed at it.


@dataclass(frozen=True)
class Line:
    title: str
    kind: Kind
    figures: Mapping[str, Estimate]  # By role.
    warns_by_chance: bool = False  # Warn even of a change that could be chance. Not for small slices: some get unlucky.

    @property
    def change(self) -> Estimate:
        return rate_difference(self.figures[AFTER], self.figures[BEFORE])


class Comparison:
    """`failures` are those of the repair's test of itself."""

    def __init__(self, analysis: Analysis, design: Design, failures: Sequence[str] = ()) -> None:
        self.analysis, self.design, self.failures = analysis, design, failures
        self.lines = [line for line in self._lines() if line.figures[AFTER].value is not None]

    def finding(self) -> Iterator[str]:
        yield "The repair fails its own test, so keep the old detector." if self.failures else _PASSED
        yield from self.failures
        if caught := self._change("tpr"):
            yield f"The share of original AI text that is caught goes {caught}."
        else:
            yield f"No rate before and after can be given. {self.figures('tpr')[AFTER].reason}"
        if flagged := self._change("achieved_fpr"):
            yield f"The share of human text that is wrongly flagged goes {flagged}."
        for method in self.design.old_policies:
            if evaded := self._change("faithful_evasion", method):
                yield f"Faithful evasion by {method} goes {evaded}."
            control = self.figures("faithful_evasion", method).get(NO_REWRITES)
            if control and control.value is not None:
                yield f"The same fine-tuning without rewrites leaves it at {with_range(control)}."
        if attack := self.adaptive_attack():
            faithful, strict = (self.figures(key, attack)[AFTER] for key in JUDGED_EVASIONS)
            yield (
                f"The stronger adaptive attack on the repaired detector, {attack}, reaches {with_range(faithful)}, "
                f"and {with_range(strict)} by the strict measure."
            )
        else:
            yield "No adaptive attack on the repaired detector was measured, so it is not shown to withstand one."
        yield from self.attackers()

    def attackers(self) -> Iterator[str]:
        """How strong each trained policy is, with one caveat for the strong ones and one for the weak."""
        by_caveat = defaultdict(list)
        for name, attacker in self.design.attackers.items():
            by_caveat[attacker.caveat].append(f"{name} is {attacker}")
        return (f"{'; '.join(described)}. {caveat}" for caveat, described in by_caveat.items())

    def adaptive_attack(self) -> str | None:
        """The name of the strongest adaptive attack that was measured."""
        rates = {name: self.figures("faithful_evasion", name)[AFTER].value for name in self.design.adaptive_attacks}
        known = {name: rate for name, rate in rates.items() if rate is not None}
        return max(known, key=known.__getitem__, default=None)

    def warnings(self) -> Iterator[str]:
        for line in (*self.lines, *self._other_slices()):
            change, worse = line.change, -1 if line.kind == "caught" else 1
            if line.kind == "gap" or change.value is None or change.interval is None or worse * change.value <= 0:
                continue
            is_proven = min(worse * end for end in change.interval) > 0
            if is_proven or line.warns_by_chance:
                before, after = (percent(line.figures[role].value or 0) for role in (BEFORE, AFTER))
                verdict = "is more than chance" if is_proven else "could be chance"
                yield f"Worse after the repair. {line.title}: from {before} to {after}, which {verdict}."

    def _lines(self) -> Iterator[Line]:
        # Programs find a line of results.json by its title, so this one keeps its old word for "original".
        yield Line("Untouched AI text caught", "caught", self.figures("tpr"), warns_by_chance=True)
        if any(method.name == TYPOS for method in self.analysis.table.methods):
            yield Line("AI text with typing errors caught", "caught", self.figures("tpr", TYPOS))
        for method in (*self.design.old_policies, *self.design.adaptive_attacks):
            yield Line(f"Rewrites by {method} caught", "caught", self.figures("tpr", method))
            for key, verdict in JUDGED_EVASIONS.items():
                yield Line(f"{verdict.capitalize()} evasion by {method}", "evaded", self.figures(key, method))

        yield Line("Human text wrongly flagged", "flagged", self.figures("achieved_fpr"), warns_by_chance=True)
        yield Line("ESL minus native, wrongly flagged", "gap", self.figures("fpr_gap"))
        for column in dict.fromkeys(["group", *WRITER_COLUMNS, *(name.strip().lower() for name in self.design.by)]):
            if column not in self.design.left_out:
                yield from self._slices(column, "flagged")
        for column, value in self.design.left_out.items():
            yield from self._slices(column, "caught", only=value)
            yield from self._slices(column, "flagged", only=value)

    def _other_slices(self) -> Iterator[Line]:
        """Slices that the comparison does not list, but still warns of if they get worse."""
        shown = {line.title for line in self.lines}
        watched = (*self._slices("domain", "caught"), *self._slices("generator", "caught"))
        return (line for line in (*watched, *self._slices("domain", "flagged")) if line.title not in shown)

    def _slices(self, column: str, kind: Kind, only: str | None = None) -> Iterator[Line]:
        key, title = ("tpr", "AI text caught") if kind == "caught" else ("achieved_fpr", "Wrongly flagged")
        entries: dict[str, dict[str, Entry]] = {}
        for entry in self.analysis.slices:
            if (entry["column"], entry["method"]) == (column, ORIGINAL) and only in (None, entry["value"]):
                entries.setdefault(entry["value"], {})[entry["detector"]] = entry
        for value, by_name in entries.items():
            figures = {role: by_name[name][key][GIVEN] for role, name in self.design.detectors.items()}
            yield Line(f"{title}, {column} {value}", kind, figures, warns_by_chance=column == "group")

    def figures(self, key: str, method: str = ORIGINAL) -> dict[str, Estimate]:
        names = self.design.detectors
        return {role: self.analysis.result(method, name)[key][GIVEN] for role, name in names.items()}

    def _change(self, key: str, method: str = ORIGINAL) -> str | None:
        before, after = (self.figures(key, method)[role] for role in (BEFORE, AFTER))
        if before.value is None or after.value is None:
            return None
        return f"from {with_range(before)} to {with_range(after)}"
