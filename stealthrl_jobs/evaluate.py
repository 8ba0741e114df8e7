"""`stealthrl evaluate`. The quick checks come first, before Torch or Ray is imported."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stealthrl.calibration import shipped_thresholds
from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.data.cells import UNTOUCHED
from stealthrl.data.reader import HELD_BACK
from stealthrl.errors import UserError
from stealthrl.evaluation.calibration import threshold_domains
from stealthrl.evaluation.inputs import Inputs, read_inputs
from stealthrl.evaluation.overlap import OVERLAP_WORDS, count_overlap
from stealthrl.evaluation.score_file import read_scores
from stealthrl.evaluation.table import Detector, Method, Table
from stealthrl.plurals import counted
from stealthrl_jobs import preflight
from stealthrl_jobs.console import say
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.given_thresholds import parse_thresholds, scale_of, takes_probability
from stealthrl_jobs.lineup import BEST_OF_N, EvaluationRequest, Lineup, chosen_methods
from stealthrl_jobs.policies import load_policy, run_folder
from stealthrl_jobs.workbench import Workbench, check_fit, check_resumable


def evaluate(request: EvaluationRequest) -> None:
    (_evaluate_scores if request.scores else _evaluate_texts)(request)


def _evaluate_scores(request: EvaluationRequest) -> None:
    others = {"data": request.data, "run": request.runs, "detector": request.detectors, "rewrites": request.rewrites}
    if misplaced := next((name for name, given in (others | {"resume": request.resume}).items() if given), None):
        raise UserError(f"--{misplaced} does not go with --scores, which reads all that it needs from its file.")
    config = load_config(request.config_name, request.overrides)
    destination = Destination(request.out, resume=False, can_resume=False)
    table = read_scores(str(request.scores), request.calibration, request.by, config.data)
    given = parse_thresholds(request.thresholds, {detector.name: False for detector in table.detectors})
    kept = chosen_methods(request.methods, [method.name for method in table.methods])
    table = replace(
        table,
        detectors=[replace(detector, given_threshold=given.get(detector.name)) for detector in table.detectors],
        methods=[method for method in table.methods if method.name in kept],
    )
    threshold_domains(table.texts, config.evaluation.thresholds == "per_domain")
    with destination.claimed():
        report(table, config, destination, {"judge": None, "runs": []})


def _evaluate_texts(request: EvaluationRequest) -> None:
    destination = Destination(request.out, request.resume)
    check_resumable(destination)
    config = load_policy(next(iter(request.runs), None), request.config_name, request.overrides).config
    preflight.check_has_data(config, bool(request.data))
    inputs = read_inputs(request.data or [HELD_BACK], request.calibration, request.rewrites, request.by, config.data)
    threshold_domains(inputs.texts, config.evaluation.thresholds == "per_domain")
    lineup = Lineup(request, list(inputs.rewrites), has_sources=bool(inputs.sources))
    given = parse_thresholds(
        request.thresholds, {d.name: takes_probability(d) for d in lineup.config.evaluation.detectors}
    )
    sources = list(inputs.sources.values()) if lineup.policies else []
    preflight.check_quickly(lineup.scorers(), sources)
    check_fit(lineup.config, list(lineup.policies.values()), lineup.scorers())
    lineup.pin_models()
    for policy in {policy.config.model_dump_json(): policy for policy in lineup.policies.values()}.values():
        preflight.prepare(policy.config, [], sources)
    preflight.download_here(preflight.scorer_models(lineup.scorers()))
    runs, overlap_notes = training_overlaps(lineup, inputs)

    from stealthrl_jobs.measuring import make_rewrites, measure

    with destination.claimed():
        say(f"Evaluating {', '.join(lineup.methods)} into {destination.name}.")
        with Workbench(lineup.config, destination) as bench:
            rewrites, cut_off_notes = make_rewrites(bench, lineup, inputs)
            methods = measure(bench, lineup.config, inputs, rewrites)
        notes = [*overlap_notes, *inputs.notes, *cut_off_notes]
        if not request.data:
            notes.insert(0, "The texts are a dozen bundled, model-written passages. They show the report, and no more.")
        about = {
            "judge": lineup.config.evaluation.judge if lineup.rewrites_anything else None,
            "best_of": lineup.config.evaluation.best_of if BEST_OF_N in lineup.policies else None,
            "runs": runs,
        }
        report(
            Table(inputs.texts, methods, _detectors(lineup, methods, given), notes), lineup.config, destination, about
        )


def training_overlaps(lineup: Lineup, inputs: Inputs) -> tuple[list[dict[str, Any]], list[str]]:
    tested = [record for record, in_data in zip(inputs.records, inputs.texts.in_data, strict=True) if in_data]
    runs, notes = [], []
    for method, run in lineup.runs.items():
        folder = run_folder(run)
        overlap = count_overlap(tested, folder.read_sources()) if folder.sources.exists() else None
        runs.append({"method": method, "run": run, "training_overlap": overlap})
        if overlap is None:
            notes.append(f"{run} has no sources.jsonl, so its overlap with the tested texts is unknown.")
        elif overlap:
            notes.append(
                f"Overlap: of {counted(len(tested), 'tested text')}, {counted(overlap, 'shares', 'share')} a document, "
                f"or a run of {OVERLAP_WORDS} words, with the texts that {method} was trained on. "
                "Its figures flatter it."
            )
        else:
            notes.append(f"The tested texts have no overlap with those that {method} was trained on.")
    return runs, notes


def _detectors(lineup: Lineup, methods: list[Method], given: Mapping[str, float]) -> list[Detector]:
    detectors = []
    for settings, spec in zip(lineup.config.evaluation.detectors, lineup.detector_specs(), strict=True):
        relations = lineup.relations(spec)
        for method in methods:
            method.relations[spec.name] = relations.get(method.name, relations[UNTOUCHED])
        shipped = shipped_thresholds(settings) if spec.dtype == "float32" else {}
        detectors.append(Detector(spec.name, scale_of(settings), relations[UNTOUCHED], given.get(spec.name), shipped))
    return detectors


def report(table: Table, config: Config, destination: Destination, about: dict[str, Any]) -> None:
    from stealthrl.evaluation.analysis import Analysis
    from stealthrl.evaluation.outputs import write_outputs

    results = write_outputs(destination.folder, Analysis(table, config), about)
    destination.publish()
    for note in results["notes"]:
        say(note, "dim")
    for paragraph in results["finding"]:
        say(f"\n{paragraph}")
    destination.announce_report()
