"""Runs an evaluation's plan: rewrites and scores the texts, and notes what could flatter the result."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stealthrl.attacks.edits import Effect
from stealthrl.bootstrap import CAUGHT
from stealthrl.cache import CachedBackend
from stealthrl.config import Config, DetectorConfig
from stealthrl.data.cells import ORIGINAL
from stealthrl.data.documents import OVERLAP_WORDS, overlapping
from stealthrl.evaluation.inputs import Inputs, Rewrites
from stealthrl.evaluation.plan import BEST_OF_N, EvaluationPlan, chosen_methods, notes_on_unchosen
from stealthrl.evaluation.rewrites import by_model, edited
from stealthrl.evaluation.table import Detector, Method, Table
from stealthrl.evaluation.thresholds import parse_thresholds, scale_of, takes_probability
from stealthrl.meaning.verdicts import Reason, verdict_with_entailment
from stealthrl.messages import counted
from stealthrl.records import Pair
from stealthrl.scoring.fingerprints import trained_on
from stealthrl.scoring.specs import detector_spec, judge_spec, quality_spec, semantic_spec
from stealthrl.scoring.thresholds import shipped_thresholds
from stealthrl.text import copy_rate
from stealthrl.training.run_folder import RunFolder


def evaluate_texts(
    plan: EvaluationPlan, inputs: Inputs, given: Mapping[str, float], backend: CachedBackend
) -> Iterator[Table]:
    """Yields the table of the edits, and then that of all methods if slower ones follow.

    `given` has the user's own thresholds, by the detectors' display names.
    """
    rewrites = {ORIGINAL: inputs.original} | edited(plan, inputs, edits_all_humans=bool(given))
    yield _table(plan, inputs, given, backend, rewrites, [])
    if plan.judged:
        rewritten, notes = by_model(plan, inputs, backend)
        yield _table(plan, inputs, given, backend, rewrites | rewritten | inputs.rewrites, notes)


def _table(
    plan: EvaluationPlan,
    inputs: Inputs,
    given: Mapping[str, float],
    backend: CachedBackend,
    made: Rewrites,
    notes: list[str],
) -> Table:
    config, rewrites = plan.config, {name: made[name] for name in plan.methods if name in made}
    methods = measure(backend, config, inputs, rewrites, unjudged=(ORIGINAL, *plan.edits, *plan.own))
    effects = {name: edit.effect for name, edit in plan.edits.items()} | {
        n: own.effect() for n, own in plan.own.items()
    }
    for method in methods:
        method.title, method.attacker = plan.title(method.name), plan.attacker(method.name)
        if effect := effects.get(method.name):
            _declare(method, effect, inputs)
    detectors = []
    for settings, spec in zip(config.evaluation.detectors, plan.detector_specs(), strict=True):
        name, relations = settings.shown_as, plan.relations(spec)
        for method in methods:
            method.relations[name] = relations.get(method.name, relations[ORIGINAL])
        detector = detector_of(settings, config, inputs)
        detectors.append(replace(detector, relation=relations[ORIGINAL], given_threshold=given.get(name)))

    runs, overlap_notes = mark_training_texts(methods, plan.runs, inputs)
    pending = [name for name in plan.methods if name not in rewrites]
    judge = config.evaluation.judge if plan.judged and not pending else None
    about = {"judge": judge, "best_of": config.evaluation.best_of if BEST_OF_N in plan.policies else None, "runs": runs}
    return Table(inputs.texts, methods, detectors, [*overlap_notes, *inputs.notes, *notes], about, pending)


def _declare(method: Method, effect: Effect, inputs: Inputs) -> None:
    """Gives an edit's AI texts the verdicts that it declares. A text that it left as it was keeps its meaning."""
    method.effect = effect
    for verdict, holds in effect.verdicts.items():
        method.measures[verdict] = np.full(len(inputs.records), np.nan)
        for row, source in inputs.sources.items():
            method.measures[verdict][row] = holds or method.texts[row] == source.text


def select_methods(table: Table, methods: Sequence[str], thresholds: Sequence[str]) -> Table:
    """The table of a score file with only the methods asked for, and with the user's own thresholds."""
    given = parse_thresholds(thresholds, {detector.name: False for detector in table.detectors})
    chosen = chosen_methods(methods, [method.name for method in table.methods])
    detectors = [replace(detector, given_threshold=given.get(detector.name)) for detector in table.detectors]
    notes = [*table.notes, *notes_on_unchosen((method.name for method in table.methods), chosen)]
    return replace(table, detectors=detectors, methods=[m for m in table.methods if m.name in chosen], notes=notes)


def detector_of(settings: DetectorConfig, config: Config, inputs: Inputs) -> Detector:
    learnt = np.array(trained_on(settings, inputs.records))
    shipped, is_probability = shipped_thresholds(settings, config), takes_probability(settings)
    return Detector(
        settings.shown_as, scale_of(settings), shipped=shipped, trained_on=learnt, is_probability=is_probability
    )


def mark_training_texts(
    methods: Sequence[Method], runs: Mapping[str, tuple[str, RunFolder]], inputs: Inputs
) -> tuple[list[dict[str, Any]], list[str]]:
    """Marks the texts that each run's policy was trained on. Returns the runs' entries in results.json, and notes."""
    tested = inputs.records[: inputs.texts.in_data.sum()]
    entries, notes, by_name = [], [], {method.name: method for method in methods}
    for name, (run, folder) in runs.items():
        overlap = overlapping(tested, folder.read_sources()) if folder.sources.exists() else None
        entries.append({"method": name, "run": run, "training_overlap": None if overlap is None else len(overlap)})
        if overlap is None:
            notes.append(f"{run} has no sources.jsonl, so its overlap with the tested texts is unknown.")
        elif not overlap:
            notes.append(f"The tested texts have no overlap with those that {name} was trained on.")
        elif method := by_name.get(name):
            method.trained_on = np.isin(np.arange(len(inputs.records)), list(overlap))
            notes.append(
                f"Overlap: of {counted(len(tested), 'tested text')}, {counted(len(overlap), 'shares', 'share')} a "
                f"document, or a run of {OVERLAP_WORDS} words, with the texts that {name} was trained on. "
                f"Left out of its figures: {counted((method.trained_on & method.present).sum(), 'rewrite')}."
            )
    return entries, notes


def measure(
    backend: CachedBackend, config: Config, inputs: Inputs, rewrites: Rewrites, unjudged: Collection[str] = (ORIGINAL,)
) -> list[Method]:
    """Scores every method with `evaluation.detectors`, and judges the meaning of all but those in `unjudged`."""
    sources, count = inputs.sources, len(inputs.records)
    places = [(name, row) for name, texts in rewrites.items() for row in texts]
    alone = {(name, row): Pair("", rewrites[name][row]) for name, row in places}
    pairs = {(name, row): Pair(sources[row].text, rewrites[name][row]) for name, row in places if name not in unjudged}
    requests = {detector_spec(detector, config): alone for detector in config.evaluation.detectors}
    if pairs:
        of_ai = {place: alone[place] for place in (*((ORIGINAL, row) for _, row in pairs), *pairs)}
        requests |= {semantic_spec(config): pairs, quality_spec(config): of_ai, judge_spec(config): pairs}
    answers = backend.score(config, {spec: list(asked.values()) for spec, asked in requests.items()})

    shown_as = {detector.name: detector.shown_as for detector in config.evaluation.detectors}
    empty = partial(np.full, count, np.nan)
    scores = {name: {detector: empty() for detector in shown_as.values()} for name in rewrites}
    measures: dict[str, dict[str, np.ndarray]] = {name: defaultdict(empty) for name in rewrites}
    reasons: dict[str, dict[int, list[Reason]]] = {name: {} for name in rewrites}
    for spec, asked in requests.items():
        for (name, row), answer in zip(asked, answers[spec], strict=True):
            if spec.kind == "judge":
                judged = verdict_with_entailment(pairs[name, row], answer)
                reasons[name][row] = judged.pop("reasons")
                answer = judged
            if spec.kind in ("semantic", "quality", "judge"):
                for key, value in (answer or {}).items():
                    measures[name][key][row] = np.nan if value is None else value
            else:
                unscored = CAUGHT if name != ORIGINAL and row in sources else np.nan
                scores[name][shown_as[spec.name]][row] = answer["score"] if answer else unscored
    for (name, row), pair in pairs.items():
        measures[name]["copy_rate"][row] = copy_rate(*pair)
    return [
        Method(
            name,
            np.isin(np.arange(count), list(texts)),
            texts,
            scores[name],
            dict(measures[name]),
            reasons=reasons[name],
        )
        for name, texts in rewrites.items()
    ]
