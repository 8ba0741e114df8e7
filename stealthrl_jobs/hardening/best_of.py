"""The attack without training: the untrained model tries several times, and one faithful evasion is enough."""

from collections.abc import Sequence

from stealthrl.config.scoring import DetectorConfig
from stealthrl.evaluation.table import CAUGHT
from stealthrl.records import Pair, Record
from stealthrl_jobs.console import say
from stealthrl_jobs.hardening.workshop import Workshop
from stealthrl_jobs.measuring import cut_off_notes
from stealthrl_jobs.policies import Policy


def best_of_name(count: int) -> str:
    return f"best-of-{count}"


def best_rewrites(
    shop: Workshop, against: DetectorConfig, threshold: float, sources: Sequence[Record]
) -> tuple[list[str], list[str]]:
    """Each source's least detected rewrite, but first one that evades and keeps the meaning; and notes on cut-offs."""
    untrained, count = Policy(shop.config, None), shop.config.harden.best_of
    say(f"Attacking {against.name} with {best_of_name(count)}.", "bold")
    (made,) = shop.bench.rewrite([(untrained, count)], sources)
    groups = [[Pair(source.text, one["text"]) for one in own] for source, own in zip(sources, made, strict=True)]
    pairs = [pair for group in groups for pair in group]
    measures = shop.score(against, [pair.text for pair in pairs])
    scores = {pair: each["score"] if each else CAUGHT for pair, each in zip(pairs, measures, strict=True)}
    winners = set(shop.faithful([pair for pair, score in scores.items() if score <= threshold]))
    best = [min(group, key=lambda pair: (pair not in winners, scores[pair])).text for group in groups]
    return best, cut_off_notes(best_of_name(count), untrained, [one for own in made for one in own])
