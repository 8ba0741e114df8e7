"""The audit's main table, with a column for each detector, and its forms in Markdown and LaTeX."""

from collections.abc import Callable
from dataclasses import dataclass

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.thresholds import as_rate
from stealthrl.evaluation.verdicts import Verdict
from stealthrl.messages import printable
from stealthrl.pages import as_markdown

CAPTION = (
    "Ranges are 95% intervals. Evasion is the share of the caught AI texts that an attack gets past "
    "the detector. An edit that is marked * changes or disguises the text, and the other edits keep its meaning."
)

_MISSING = "\u2013"
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end, these would be its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", _MISSING: "--"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""
    reason: str | None = None

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


@dataclass(frozen=True)
class MainTable:
    detectors: list[str]
    blocks: dict[str, list[tuple[str, list[Cell]]]]  # Rows under their heading.

    def as_markdown(self) -> str:
        rows = [["", *map(as_markdown, self.detectors)], ["---", *["---:"] * len(self.detectors)]]
        for heading, block in self.blocks.items():
            rows.append([f"**{heading}**", *[""] * len(self.detectors)])
            rows += [[as_markdown(label), *map(str, cells)] for label, cells in block]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{as_markdown(CAPTION)}\n"

    def as_latex(self) -> str:
        def row(*cells: object) -> str:
            return " & ".join(_as_latex(str(cell)) for cell in cells) + r" \\"

        lines = [
            r"% Needs \usepackage{booktabs}.",
            f"% {CAPTION}",
            rf"\begin{{tabular}}{{l{'r' * len(self.detectors)}}}",
        ]
        lines += [r"\toprule", row("", *self.detectors)]
        for heading, block in self.blocks.items():
            lines += [
                r"\midrule",
                rf"\multicolumn{{{1 + len(self.detectors)}}}{{l}}{{\textit{{{_as_latex(heading)}}}}} \\",
            ]
            lines += [row(label, *cells) for label, cells in block]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def main_table(audit: Audit) -> MainTable:
    verdicts = list(audit.leading.values())

    def across(cell: Callable[[Verdict], Cell]) -> list[Cell]:
        return list(map(cell, verdicts))

    original = [
        ("Target false positive rate, %", across(lambda v: Cell(as_rate(v.target)[:-1] if v.safe else v.target))),
        ("Threshold", across(_threshold)),
        ("AUROC", across(lambda v: _figure(v.original["auroc"], scale=1, digits=3))),
        ("AI texts caught (TPR), %", across(lambda v: _figure(v.tpr))),
        ("Human texts flagged (FPR), %", across(lambda v: _figure(v.fpr))),
        (
            "FPR of the worst-hit slice, %",
            across(lambda v: _figure(v.slice_fpr(v.slices[0]) if v.slices else Estimate())),
        ),
    ]
    plain, faithful = [], []
    for attacks in zip(*(verdict.attacks for verdict in verdicts), strict=True):
        method = attacks[0].method
        label, mark = (
            method.title or method.name,
            " *" if method.effect and not method.effect.verdicts["faithful"] else "",
        )
        plain.append((label + mark, [_figure(attack.evasion) for attack in attacks]))
        if not method.effect:
            faithful.append((label, [_figure(attack.faithful_evasion) for attack in attacks]))
    blocks = {"Original texts": original, "Evasion, %": plain, "Evasion with the meaning kept, %": faithful}
    return MainTable(list(audit.leading), {heading: rows for heading, rows in blocks.items() if rows})


def _threshold(verdict: Verdict) -> Cell:
    threshold = verdict.card.thresholds[verdict.target]
    if threshold.value is None:
        return Cell("by domain") if threshold.by_domain else Cell(_MISSING, reason=threshold.lacking)
    return Cell(verdict.shown(threshold.value))


def _figure(figure: Estimate, scale: int = 100, digits: int = 1) -> Cell:
    if figure.value is None or figure.interval is None:
        return Cell(_MISSING, reason=figure.reason)
    digits += 0 < figure.value * scale < 0.1 and scale > 1
    value, low, high = (f"{scale * each:.{digits}f}" for each in (figure.value, *figure.interval))
    return Cell(value, f"{low}\u2013{high}")


def _as_latex(text: str) -> str:
    return printable(text).translate(_LATEX)
