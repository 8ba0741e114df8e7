"""Makes an evaluation's rewrites and scores, and lays them out as a table."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from reward_serving.specs import ScorerSpec, detector_spec, judge_spec, quality_spec, semantic_spec
from stealthrl.calibration import ai_probability
from stealthrl.config.schema import Config
from stealthrl.data.cells import UNTOUCHED
from stealthrl.data.sources import derive_seed
from stealthrl.evaluation.inputs import Inputs
from stealthrl.evaluation.table import CAUGHT, Method
from stealthrl.evaluation.wording import copy_rate, with_homoglyphs
from stealthrl.records import Measures, Pair
from stealthrl.rewriting import Rewrite
from stealthrl_jobs.lineup import BEST_OF_N, HOMOGLYPH, Lineup
from stealthrl_jobs.policies import Policy
from stealthrl_jobs.workbench import Workbench

Rewrites = dict[str, dict[int, str]]  # By method, then by the row of their source.

UNJUDGED = {"entailment": 0.0, "faithful": 0.0, "strict": 0.0}  # An empty rewrite keeps no meaning.


def make_rewrites(bench: Workbench, lineup: Lineup, inputs: Inputs) -> tuple[Rewrites, list[str]]:
    """Returns every method's texts, with notes on those that were cut off."""
    config, sources = lineup.config, inputs.sources
    requests = [
        (policy, config.evaluation.best_of if name == BEST_OF_N else 1) for name, policy in lineup.policies.items()
    ]
    made, notes = {UNTOUCHED: inputs.untouched}, []
    for name, candidates in zip(lineup.policies, bench.rewrite(requests, list(sources.values())), strict=True):
        chosen = _least_detected(bench, lineup, candidates) if name == BEST_OF_N else [first for (first,) in candidates]
        made[name] = {row: one["text"] for row, one in zip(sources, chosen, strict=True)}
        notes += cut_off_notes(name, lineup.policies[name], chosen)
    share = config.evaluation.homoglyph_share
    made[HOMOGLYPH] = {
        row: with_homoglyphs(s.text, share, derive_seed(config.seed, s.text)) for row, s in sources.items()
    }
    return {name: (made | inputs.rewrites)[name] for name in lineup.methods}, notes


def cut_off_notes(method: str, policy: Policy, rewrites: Sequence[Rewrite]) -> list[str]:
    count, limit = sum(one["finish_reason"] == "length" for one in rewrites), policy.config.rollout.max_new_tokens
    return [f"Rewrites by {method} that were cut off at rollout.max_new_tokens ({limit}): {count:,}."] if count else []


def measure(
    bench: Workbench, config: Config, inputs: Inputs, rewrites: Rewrites, unjudged: Collection[str] = (UNTOUCHED,)
) -> list[Method]:
    """With `evaluation.detectors`. The meaning of the methods in `unjudged` is not in question."""
    sources, count = inputs.sources, len(inputs.records)
    places = [(name, row) for name, texts in rewrites.items() for row in texts]
    alone = {(name, row): Pair("", rewrites[name][row]) for name, row in places}
    pairs = {(name, row): Pair(sources[row].text, rewrites[name][row]) for name, row in places if name not in unjudged}
    requests = {detector_spec(detector, config): alone for detector in config.evaluation.detectors}
    if pairs:
        of_ai = {place: alone[place] for place in (*((UNTOUCHED, row) for row in sources), *pairs)}
        requests |= {semantic_spec(config): pairs, quality_spec(config): of_ai, judge_spec(config): pairs}
    answers = bench.score({spec: list(asked.values()) for spec, asked in requests.items()})

    methods = {name: Method(name, np.isin(np.arange(count), list(texts)), texts) for name, texts in rewrites.items()}
    for spec, asked in requests.items():
        for (name, row), measures in zip(asked, answers[spec], strict=True):
            columns, values = _filed(spec, methods[name], measures)
            _put(columns, row, values, count)
    for (name, row), pair in pairs.items():
        _put(methods[name].measures, row, {"copy_rate": copy_rate(*pair)}, count)
    return list(methods.values())


def _least_detected(bench: Workbench, lineup: Lineup, candidates: Sequence[Sequence[Rewrite]]) -> list[Rewrite]:
    pairs = [Pair("", one["text"]) for group in candidates for one in group]
    answers = bench.score(dict.fromkeys(lineup.chooser_specs(), pairs))
    detected = np.zeros(len(pairs))
    for detector, scores in zip(lineup.choosers, answers.values(), strict=True):
        detected += [detector.weight * (ai_probability(detector, s["score"]) if s else CAUGHT) for s in scores]
    return [
        group[best] for group, best in zip(candidates, detected.reshape(len(candidates), -1).argmin(1), strict=True)
    ]


def _filed(
    spec: ScorerSpec, method: Method, measures: Measures | None
) -> tuple[dict[str, np.ndarray], Mapping[str, float | None]]:
    """Which of the method's columns a scorer's answer goes into, and as what."""
    if spec.kind in ("semantic", "quality", "judge"):
        return method.measures, measures or (UNJUDGED if spec.kind == "judge" else {})
    without_score = None if method.name == UNTOUCHED else CAUGHT
    return method.scores, {spec.name: measures["score"] if measures else without_score}


def _put(columns: dict[str, np.ndarray], row: int, values: Mapping[str, float | None], count: int) -> None:
    for name, value in values.items():
        if name not in columns:
            columns[name] = np.full(count, np.nan)
        columns[name][row] = np.nan if value is None else value
