"""The verdicts in a few short lines, which the console, summary.md and the page each set in their own way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stealthrl.bootstrap import Estimate, with_range
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.comparisons import Comparison
from stealthrl.evaluation.fairness import MIN_ROWS, Slice
from stealthrl.evaluation.requirements import NAMES, Check
from stealthrl.evaluation.table import UNNAMED, Method
from stealthrl.evaluation.thresholds import GIVEN, STRICTEST, as_rate
from stealthrl.evaluation.verdicts import NO_SLICE, Attack, Verdict
from stealthrl.messages import counted, percent, printable

_MAX_NAME_CHARACTERS = 200


class Name(str):
    """A name among the words. It may be the user's, and is set off from them."""

    @property
    def on_one_line(self) -> str:
        return " ".join(printable(self).split())[:_MAX_NAME_CHARACTERS]


Words = list[str]


@dataclass(frozen=True)
class Line:
    label: str
    words: Words
    is_alarm: bool = False

    def text(self, escape: Callable[[str], str] = str) -> str:
        return "".join(f'"{escape(w.on_one_line)}"' if isinstance(w, Name) else escape(w) for w in self.words)


@dataclass(frozen=True)
class Finding:
    """What is said of one detector, or of their comparison."""

    heading: Name
    outcome: str | None
    lines: list[Line]

    def as_text(self) -> str:
        heading = ": ".join(filter(None, [self.heading.on_one_line, self.outcome]))
        return "\n".join([heading, *(f"  {line.label}: {line.text()}" for line in self.lines)])


def findings(audit: Audit) -> list[Finding]:
    found = [_of_detector(audit, name) for name in audit.leading]
    if audit.comparisons:
        found.append(Finding(Name("Compared on the same texts"), None, list(_against_the_best(audit))))
    return found


def target_name(target: str) -> str:
    names = {GIVEN: "the given threshold", STRICTEST: "the strictest threshold that flags anything"}
    return names.get(target) or f"a threshold set for {as_rate(target)} false positives"


def column_name(column: str) -> str:
    return "writer group" if column == "group" else column


def _of_detector(audit: Audit, name: str) -> Finding:
    verdict, passed = audit.leading[name], audit.passed(name)
    others = [each for each in audit.verdicts[name].values() if each is not verdict]
    lines = [
        *(_requirement(check) for check in audit.checks[name] if not audit.table.pending),
        _threshold(verdict, others),
        *_rates(verdict),
        *_worst_slice(verdict),
        *_innocent_edit(verdict),
        *_attacks(verdict, audit),
        *(() if verdict.card.detector.is_recommended else _safe_threshold([verdict, *others])),
    ]
    outcome = None if passed is None else "PASS" if passed else "FAIL"
    return Finding(Name("The detector" if name == UNNAMED else name), outcome, lines)


def _requirement(check: Check) -> Line:
    requirement, figure, of = check.requirement, check.figure, [" for ", Name(check.of)] if check.of else []
    if figure.value is None or figure.interval is None:
        return Line("Fails", [f"{requirement} cannot be measured", *of, f". {figure.reason}"], is_alarm=True)
    # Rounding must not make a figure seem to be on the other side of its bound.
    digits = next(n for n in range(3, 18) if requirement.is_met_by(round(figure.value, n)) == check.passed)
    shown = f"{figure.value:.{digits}f} ({figure.interval[0]:.3f} to {figure.interval[1]:.3f})"
    words = [f"{requirement}. {NAMES[requirement.name]} is {shown}", *of, "."]
    return Line("Meets" if check.passed else "Fails", words, is_alarm=not check.passed)


def _threshold(verdict: Verdict, others: list[Verdict]) -> Line:
    threshold, target = verdict.card.thresholds[verdict.target], verdict.target
    if not threshold.by_domain:
        return Line("Threshold", [f"None. {threshold.lacking}"], is_alarm=True)
    if threshold.value is None:
        return Line("Threshold", [f"Each domain has its own, set for {as_rate(target)} false positives."])
    what = (
        f"a {'probability' if verdict.card.detector.is_probability else 'score'} above {verdict.shown(threshold.value)}"
    )
    if target == STRICTEST:
        why = f"the strictest that flags anything. {others[-1].card.thresholds[others[-1].target].lacking}"
    elif target == GIVEN:
        why = "as recommended." if verdict.card.detector.is_recommended else "as you gave it."
    else:
        why = f"{'shipped' if threshold.origin == 'shipped' else 'set'} for {as_rate(target)} false positives."
    words = [f"It flags {what}, {why}"]
    for other in (each for each in others if each.safe and not verdict.card.detector.is_recommended):
        if (value := other.card.thresholds[other.target].value) is not None:
            catches = "" if other.tpr.value is None else f", which catches {percent(other.tpr.value)}"
            words.append(f" For {as_rate(other.target)} false positives, use {other.shown(value)}{catches}.")
    return Line("Threshold", words)


def _rates(verdict: Verdict) -> Iterator[Line]:
    tpr, fpr, auroc = verdict.tpr, verdict.fpr, verdict.original["auroc"]
    ranking = "" if auroc.value is None else f"Its AUROC is {auroc.value:.3f}."
    if tpr.value is not None:
        yield Line("Catches", [f"{with_range(tpr)} of {counted(tpr.count, 'AI text')}. {ranking}".strip()])
    elif ranking:
        yield Line("Without a threshold", [ranking])
    if fpr.interval:
        is_over = bool(verdict.safe) and fpr.interval[0] > float(verdict.target)
        over = ", which is above the target" if is_over else ""
        yield Line("Wrongly flags", [f"{with_range(fpr)} of {counted(fpr.count, 'human text')}{over}."], is_over)


def _slice(which: Slice) -> Words:
    if which.column == "length":
        return ["with a length of ", Name(which.value.removeprefix("short: "))]
    return [f"of the {column_name(which.column)} ", Name(which.value)]


def _worst_slice(verdict: Verdict) -> Iterator[Line]:
    label, parts = "Worst-hit writers", [rate for rate in verdict.slices if rate.others_fpr is not None]
    if verdict.fpr.value is None:
        return
    small = counted(verdict.small_slices, "slice has", "slices have")
    unjudged = [f" {small} under {MIN_ROWS} tested texts, too few to judge."] if verdict.small_slices else []
    if not parts:
        same = f"No group, domain, band of length or --by value sets {MIN_ROWS} tested human texts apart from the rest."
        yield Line(label, [f"Unknown. {same if verdict.slices else NO_SLICE}"])
    elif (worst := parts[0]).beyond_chance:
        rate = f"{percent(worst.fpr)} of the {worst.tested:,} human texts "
        against = f" are flagged, against {percent(worst.others_fpr or 0)} of the others. That is more than chance."
        yield Line(label, [rate, *_slice(worst.slice), against], is_alarm=True)
    else:
        highest = f" Their highest rate, {percent(worst.fpr)} of {worst.tested:,} texts "
        chance = [highest, *_slice(worst.slice), ", could be chance."] if worst.fpr else []
        yield Line(label, [f"None stands out in {counted(len(parts), 'slice')}.", *chance, *unjudged])


def _method(method: Method) -> Words:
    return (
        [Name(method.name), f" ({method.title[0].lower()}{method.title[1:]})"] if method.title else [Name(method.name)]
    )


def _innocent_edit(verdict: Verdict) -> Iterator[Line]:
    if verdict.innocent_edits and (worst := verdict.innocent_edits[0]).beyond_chance:
        rise = f" raises the human texts flagged to {with_range(worst.fpr)}."
        yield Line("Innocent edit", [*_method(worst.method), rise], is_alarm=True)


def _attacks(verdict: Verdict, audit: Audit) -> Iterator[Line]:
    label, worst = "Worst attack", verdict.worst_attack()
    if worst and worst.evasion.value:
        got = f" gets {with_range(worst.evasion)} of {counted(worst.evasion.count, 'caught text')} past it."
        yield Line(label, [*_method(worst.method), got, *_meaning(worst), *_too_few(worst.evasion)])
        faithful = verdict.worst_attack(by="faithful_evasion")
        if faithful and faithful is not worst and faithful.faithful_evasion.value:
            got = f" gets {with_range(faithful.faithful_evasion)} past it."
            yield Line("With the meaning kept", [*_method(faithful.method), got, *_too_few(faithful.faithful_evasion)])
    elif worst and worst.evasion.interval:
        none = f"None got a caught text past it, in {counted(worst.evasion.count, 'try', 'tries')}."
        yield Line(label, [f"{none} Up to {percent(worst.evasion.interval[1])} may, and a stronger attacker more."])
    elif verdict.tpr.value is not None:
        yield Line(label, [f"Unknown. {verdict.attacks[0].evasion.reason if verdict.attacks else 'None was run.'}"])
    if verdict.tpr.value is not None and (strongest := audit.table.strongest_paraphraser()):
        method, attacker = strongest
        is_what = [Name(method.name), " is ", Name(attacker.model), f", {attacker.training}. {attacker.caveat}"]
        yield Line("Paraphraser", is_what)
    if audit.table.pending:
        *names, _ = (word for name in audit.table.pending for word in (Name(name), ", "))
        yield Line("Still to run", [*names, "."])


def _meaning(attack: Attack) -> Words:
    if effect := attack.method.effect:
        return [f" {effect.value}"]
    if attack.faithful_evasion.value is None:
        return [" Whether it keeps the meaning is unknown."]
    return [f" It gets {with_range(attack.faithful_evasion)} past with the meaning kept."]


def _too_few(evasion: Estimate) -> Words:
    return [" That is too few texts to conclude much."] if evasion.count < MIN_ROWS else []


def _safe_threshold(verdicts: list[Verdict]) -> Iterator[Line]:
    """The leading target's. If the data is too small for that, it says so, and gives that of a higher target."""
    lead, words = verdicts[0], []
    targets = [(each, each.safe) for each in verdicts if each.safe]
    for verdict, safe in (each for each in targets if not lead.safe or float(each[0].target) >= float(lead.target)):
        rate = as_rate(verdict.target)
        if safe.value is None:
            takes = f"takes {safe.documents_needed:,} human documents, and the data has {safe.documents:,}"
            words = [f"None for {rate}, which {takes}."]
            continue
        large = safe.slices - len(safe.too_small)
        whom = f"{large:,} of {counted(safe.slices, 'slice')}" if safe.too_small else "each slice"
        holds = f"holds false positives {f'in {whom}' if large else 'overall'} to {rate}, with 95% confidence"
        if verdict.safe_tpr.value is not None and verdict.card.next_score(safe.value) == math.inf:
            words.append(f"Only one that flags nothing {holds}.")
        else:
            catches = "" if verdict.safe_tpr.value is None else f", and catches {with_range(verdict.safe_tpr)}"
            words.append(f"{verdict.shown(safe.value)} {holds}{catches}.")
        if safe.too_small:
            small = counted(len(safe.too_small), "slice has", "slices have")
            words.append(f"{small} fewer than the {safe.documents_needed:,} documents that this takes.")
        break
    yield Line("Safe threshold", [" ".join(words)])


def _against_the_best(audit: Audit) -> Iterator[Line]:
    """The detector with the highest AUROC against each other one."""
    best = max(audit.leading, key=lambda name: audit.leading[name].original["auroc"].value or 0)
    for comparison in audit.comparisons:
        names = [comparison.first.detector.name, comparison.second.detector.name]
        if best in names:
            yield _compared(comparison, audit.shared_target, 1 if best == names[0] else -1)


def _compared(comparison: Comparison, target: str, sign: int) -> Line:
    one, other = [Name(card.detector.name) for card in (comparison.first, comparison.second)][::sign]
    auroc, label = comparison.auroc, "No clear winner"
    if auroc.value is None or auroc.interval is None:
        words = [one, " cannot be compared with ", other, " by AUROC, which takes human and AI texts that both scored."]
    else:
        value, low, high = sign * auroc.value + 0.0, *sorted(sign * end + 0.0 for end in auroc.interval)
        digits = 4 if 0 < min(abs(low), abs(high)) < 0.0005 else 3
        change = f"{value:+.{digits}f} ({low:+.{digits}f} to {high:+.{digits}f})"
        label, verb = ("Better by AUROC", "beats") if low > 0 else ("Worse by AUROC", "trails")
        label, verb = (label, verb) if low > 0 or high < 0 else ("No clear winner", "differs from")
        words = [one, f" {verb} ", other, f" in AUROC by {change}."]
    rates = {"catches": comparison.tpr[target], "wrongly flags": comparison.fpr[target]}
    if changes := [f"{verb} {_more(rate, sign)}" for verb, rate in rates.items() if rate.interval]:
        at = "their given thresholds" if target == GIVEN else target_name(target)
        flips = counted(len(comparison.flips[target]), "text")
        words += [f" At {at}, ", one, f" {', and '.join(changes)}. They disagree on {flips}."]
    return Line(label, words)


def _more(difference: Estimate, sign: int) -> str:
    points, ends = 100 * sign * (difference.value or 0), [100 * sign * end for end in difference.interval or ()]
    if not points:
        return "as many"
    least, most = sorted(map(abs, ends))
    certainty = "could be chance" if min(ends) <= 0 <= max(ends) else f"{least:.1f} to {most:.1f}"
    return f"{abs(points):.1f} points {'more' if points > 0 else 'fewer'} ({certainty})"
