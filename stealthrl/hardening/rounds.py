"""A repair round by round: what each round's detector catches, whom it accuses, and what a new policy gets past it."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.analysis import Entry
from stealthrl.evaluation.report.finding import column_name
from stealthrl.evaluation.thresholds import GIVEN
from stealthrl.hardening.comparison import MAIN_TARGET, Comparison
from stealthrl.hardening.self_test import tested_slices
from stealthrl.pages import as_svg, titled

ROUNDS_FILE = "rounds.svg"

_PANELS = {
    "faithful_evasion": "Faithful evasion by its own attacker",
    "tpr": "Original AI text caught",
    "worst_fpr": "Human text flagged, worst slice",
}


def round_entries(comparison: Comparison) -> Iterator[Entry]:
    """Each round's figures at its recommended threshold. Round 0 is the old detector."""
    analysis = comparison.analysis
    for number, (role, policies) in enumerate(comparison.design.rounds.items()):
        name = comparison.design.detectors[role]
        card = next(each for each in analysis.cards if each.detector.name == name)
        attacks = {policy: comparison.figures("faithful_evasion", policy)[role] for policy in policies}
        policy = max(attacks, key=lambda each: attacks[each].value or 0, default=None)
        rates = {each: card.fpr(GIVEN, each.rows) for each in tested_slices(card, analysis.table.texts)}
        worst = max(rates, key=lambda each: rates[each].value or 0, default=None)
        yield {
            "round": number,
            "detector": name,
            "policy": policy,
            "evasion": comparison.figures("evasion", policy)[role] if policy else Estimate(),
            "faithful_evasion": attacks[policy] if policy else Estimate(),
            "tpr": comparison.figures("tpr")[role],
            "worst_slice": f"{column_name(worst.column)} {worst.value}" if worst else None,
            "worst_fpr": rates[worst] if worst else comparison.figures("achieved_fpr")[role],
        }


def rounds_figure(entries: Sequence[Entry]) -> str:
    """An SVG of the rates by round, with their 95% intervals."""
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        known = {entry["round"]: entry[key] for entry in entries if entry[key].interval}
        titled(axes, title).plot(list(known), [each.value for each in known.values()], marker="o")
        axes.vlines(list(known), *([each.interval[end] for each in known.values()] for end in (0, 1)), alpha=0.5)
        if key == "worst_fpr":
            axes.axhline(float(MAIN_TARGET), color="grey", linestyle=":")
        axes.set_xticks(range(len(entries)), ["before", *(f"round {n}" for n in range(1, len(entries)))])
        axes.set_ylim(0, None if key == "worst_fpr" else 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return as_svg(figure)
