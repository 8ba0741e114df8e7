"""Whether a repaired detector may replace the old one. Both are tested on the same texts, at recommended thresholds."""

from collections.abc import Iterator

from stealthrl.bootstrap import with_range
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.fairness import MIN_ROWS, Slice, human_slices
from stealthrl.evaluation.report.finding import column_name
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Texts
from stealthrl.evaluation.thresholds import GIVEN, as_rate
from stealthrl.hardening.comparison import MAIN_TARGET
from stealthrl.messages import percent, printable


def failures(analysis: Analysis, where: str) -> Iterator[str]:
    """Each way in which the analysis's second detector is worse than its first. `where` names the texts."""
    old, new, table = *analysis.cards[:2], analysis.table
    before, after = (card.tpr(table.original, GIVEN, analysis.rows).value for card in (old, new))
    if before is not None and after is not None and after < before:
        yield f"In {where}, it catches {percent(after)} of the AI texts, where the old one catches {percent(before)}."

    slices = tested_slices(new, table.texts)
    rows_by_name = {f" with the {column_name(each.column)} '{printable(each.value)}'": each.rows for each in slices}
    seen = set()
    for whose, rows in ({"": analysis.rows} | rows_by_name).items():
        if (tested := new.tested_humans(GIVEN, rows).tobytes()) in seen:  # Two columns can name the same texts.
            continue
        seen.add(tested)
        before, rate = old.fpr(GIVEN, rows).value or 0, new.fpr(GIVEN, rows)
        # A small slice is often over the target by chance, so its whole interval must be.
        if rate.value and rate.interval and rate.interval[0] > float(MAIN_TARGET) and rate.value > before:
            yield (
                f"In {where}, it flags {with_range(rate)} of the {rate.count:,} human texts{whose}, where the target "
                f"is {as_rate(MAIN_TARGET)} and the old one flags {percent(before)}."
            )


def tested_slices(card: Scorecard, texts: Texts) -> list[Slice]:
    """The slices that have enough tested texts to be judged."""
    return [each for each in human_slices(texts) if len(card.tested_humans(GIVEN, each.rows)) >= MIN_ROWS]
