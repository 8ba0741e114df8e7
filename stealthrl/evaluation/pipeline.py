"""Runs an evaluation's plan: rewrites and scores the texts, and notes what could flatter the result."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stealthrl.attacks.by_model import BestOf, rewrite_once
from stealthrl.attacks.edits import with_homoglyphs
from stealthrl.bootstrap import CAUGHT
from stealthrl.cache import CachedBackend
from stealthrl.config import Config, DetectorConfig
from stealthrl.data.cells import ORIGINAL
from stealthrl.data.documents import OVERLAP_WORDS, overlapping
from stealthrl.evaluation.inputs import Inputs, Rewrites
from stealthrl.evaluation.plan import BEST_OF_N, HOMOGLYPH, EvaluationPlan, chosen_methods, notes_on_unchosen
from stealthrl.evaluation.table import Detector, Method, Table
from stealthrl.evaluation.thresholds import parse_thresholds, scale_of
from stealthrl.hashing import derive_seed
from stealthrl.meaning.verdicts import verdict_of
from stealthrl.messages import counted
from stealthrl.records import Pair
from stealthrl.scoring.fingerprints import trained_on
from stealthrl.scoring.specs import detector_spec, judge_spec, quality_spec, semantic_spec
from stealthrl.scoring.thresholds import shipped_thresholds
from stealthrl.text import copy_rate
from stealthrl.training.run_folder import RunFolder


def evaluate_texts(plan: EvaluationPlan, inputs: Inputs, given: Mapping[str, float], backend: CachedBackend) -> Table:
    """Rewrites the texts by each method and scores them. `given` has the user's own thresholds, by detector."""
    rewrites, cut_off_notes = _rewrites(plan, inputs, backend)
    methods, detectors = measure(backend, plan.config, inputs, rewrites), []
    for settings, spec in zip(plan.config.evaluation.detectors, plan.detector_specs(), strict=True):
        relations = plan.relations(spec)
        for method in methods:
            method.relations[spec.name] = relations.get(method.name, relations[ORIGINAL])
        detector = detector_of(settings, plan.config, inputs)
        detectors.append(replace(detector, relation=relations[ORIGINAL], given_threshold=given.get(spec.name)))

    runs, overlap_notes = mark_training_texts(methods, plan.runs, inputs)
    judge = plan.config.evaluation.judge if plan.rewrites_anything else None
    best_of = plan.config.evaluation.best_of if BEST_OF_N in plan.policies else None
    about = {"judge": judge, "best_of": best_of, "runs": runs}
    return Table(inputs.texts, methods, detectors, [*overlap_notes, *inputs.notes, *cut_off_notes], about)


def on_originals(backend: CachedBackend, config: Config, inputs: Inputs, notes: Sequence[str]) -> Table:
    """Scores the original texts alone, with the config's detectors."""
    detectors = [detector_of(each, config, inputs) for each in config.evaluation.detectors]
    methods = measure(backend, config, inputs, {ORIGINAL: inputs.original})
    return Table(inputs.texts, methods, detectors, [*notes, *inputs.notes])


def select_methods(table: Table, methods: Sequence[str], thresholds: Sequence[str]) -> Table:
    """The table of a score file with only the methods asked for, and with the user's own thresholds."""
    given = parse_thresholds(thresholds, {detector.name: False for detector in table.detectors})
    chosen = chosen_methods(methods, [method.name for method in table.methods])
    detectors = [replace(detector, given_threshold=given.get(detector.name)) for detector in table.detectors]
    notes = [*table.notes, *notes_on_unchosen((method.name for method in table.methods), chosen)]
    return replace(table, detectors=detectors, methods=[m for m in table.methods if m.name in chosen], notes=notes)


def detector_of(settings: DetectorConfig, config: Config, inputs: Inputs) -> Detector:
    learnt = np.array(trained_on(settings, inputs.records))
    return Detector(settings.name, scale_of(settings), shipped=shipped_thresholds(settings, config), trained_on=learnt)


def _rewrites(plan: EvaluationPlan, inputs: Inputs, backend: CachedBackend) -> tuple[Rewrites, list[str]]:
    """Every method's texts, and notes on those that were cut off."""
    config, settings, sources = plan.config, plan.config.evaluation, list(inputs.sources.values())
    counts = {name: settings.best_of if name == BEST_OF_N else 1 for name in plan.policies}
    backend.rewrite([(plan.policies[name], count) for name, count in counts.items()], sources)  # Loads each model once.
    attacked = rewrite_once(backend, {k: v for k, v in plan.policies.items() if k != BEST_OF_N}, sources)
    if untrained := plan.policies.get(BEST_OF_N):
        best_of = BestOf(BEST_OF_N, untrained, settings.best_of, plan.choosers)
        attacked[BEST_OF_N] = best_of.attack(backend, config, sources)
    if HOMOGLYPH in plan.methods:
        share = settings.homoglyph_share
        attacked[HOMOGLYPH] = [with_homoglyphs(s.text, share, derive_seed(config.seed, s.text)) for s in sources], []
    made = {name: dict(zip(inputs.sources, texts, strict=True)) for name, (texts, _) in attacked.items()}
    made |= {ORIGINAL: inputs.original} | inputs.rewrites
    return {name: made[name] for name in plan.methods}, [note for _, notes in attacked.values() for note in notes]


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
        of_ai = {place: alone[place] for place in (*((ORIGINAL, row) for row in sources), *pairs)}
        requests |= {semantic_spec(config): pairs, quality_spec(config): of_ai, judge_spec(config): pairs}
    answers = backend.score(config, {spec: list(asked.values()) for spec, asked in requests.items()})

    empty = partial(np.full, count, np.nan)
    scores: dict[str, dict[str, np.ndarray]] = {name: defaultdict(empty) for name in rewrites}
    measures: dict[str, dict[str, np.ndarray]] = {name: defaultdict(empty) for name in rewrites}
    for spec, asked in requests.items():
        for (name, row), answer in zip(asked, answers[spec], strict=True):
            if spec.kind in ("semantic", "quality", "judge"):
                for key, value in (answer or (verdict_of(None) if spec.kind == "judge" else {})).items():
                    measures[name][key][row] = np.nan if value is None else value
            else:
                scores[name][spec.name][row] = answer["score"] if answer else np.nan if name == ORIGINAL else CAUGHT
    for (name, row), pair in pairs.items():
        measures[name]["copy_rate"][row] = copy_rate(*pair)
    return [
        Method(name, np.isin(np.arange(count), list(texts)), texts, dict(scores[name]), dict(measures[name]))
        for name, texts in rewrites.items()
    ]
