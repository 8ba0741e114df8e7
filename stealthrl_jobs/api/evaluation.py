"""Rewriting texts, and evaluating detectors against the rewrites."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from stealthrl.attacks.paraphrase import Paraphrase, paraphrase_stages
from stealthrl.config import Config, load_config
from stealthrl.config.loading import keys_in_overrides
from stealthrl.data.settings import name_unused_keys
from stealthrl.errors import UserError
from stealthrl.evaluation.inputs import holds_own_texts, read_inputs
from stealthrl.evaluation.pipeline import evaluate_texts, select_methods
from stealthrl.evaluation.plan import EvaluationPlan, MethodLike, check_judge
from stealthrl.evaluation.requirements import Requirement
from stealthrl.evaluation.score_file import read_scores
from stealthrl.evaluation.score_rows import name_and_source
from stealthrl.evaluation.table import Table
from stealthrl.evaluation.thresholds import (
    key_of_target,
    parse_targets,
    parse_thresholds,
    takes_probability,
    threshold_domains,
)
from stealthrl.messages import say, warn
from stealthrl.records import Row
from stealthrl.rewriting import Policy
from stealthrl.stages import with_own_resources
from stealthrl.training.run_folder import load_policy
from stealthrl.usage import Usage
from stealthrl_jobs.api.arguments import listed, records_of, run_folder, run_folders, settings, sources_of
from stealthrl_jobs.api.types import Data, Detectors, Evaluation, Overrides, PathLike, ignore
from stealthrl_jobs.output.destination import Destination
from stealthrl_jobs.output.ownership import has_final_results
from stealthrl_jobs.runtime.prepare import BackendName, prepare


def evaluate(
    data: "Data | None" = None,
    *,
    detectors: Detectors = (),
    methods: MethodLike | Sequence[MethodLike] = (),
    runs: PathLike | Sequence[PathLike] = (),
    scores: "Data | None" = None,
    calibration: "Data | None" = None,
    rewrites: "Data | None" = None,
    fpr: float | str | Sequence[float | str] = (),
    thresholds: Mapping[str, float] | Sequence[str] = (),
    require: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
) -> Evaluation:
    """Audits detectors: what they catch, whom they wrongly accuse, and what gets past them.

    `data` has labelled texts, and `scores` those of a detector that runs elsewhere. The other arguments are the options
    of `stealthrl evaluate`. Without `out`, nothing is written. If a requirement fails, the result's `passed` is False.
    """
    name, overrides = settings(config, overrides)
    if targets := parse_targets(listed(fpr)):
        if "evaluation.target_fprs" in keys_in_overrides(overrides):
            raise UserError("--fpr sets evaluation.target_fprs, so give only one of them.")
        overrides = [*overrides, f"evaluation.target_fprs=[{', '.join(map(key_of_target, targets))}]"]
    requirements = list(map(Requirement.parse, listed(require)))
    typed = [f"{k}={v}" for k, v in thresholds.items()] if isinstance(thresholds, Mapping) else listed(thresholds)
    texts, made_elsewhere, folders = sources_of(data, "data"), sources_of(rewrites, "rewrites"), run_folders(runs)
    calibrating = sources_of(calibration, "calibration")
    if score_files := sources_of(scores, "scores"):
        others = {"run": folders, "rewrites": made_elsewhere, "resume": resume}
        if misplaced := next((option for option, given in others.items() if given), None):
            raise UserError(f"--{misplaced} does not go with --scores, which has every score that it needs.")
        if not all(isinstance(each, str) for each in (*listed(detectors), *listed(methods))):
            raise UserError("With --scores nothing is run, so detectors and methods are names of those in its rows.")
        loaded, destination = load_config(name, overrides), Destination("evaluate", out, resume=None) if out else None
        Usage("evaluate --scores").name_ignored(name, overrides)
        files = [name_and_source(each)[1] for each in (*score_files, *calibrating)]
        name_unused_keys([*files, *texts], loaded.data)
        if backend:
            warn("--backend is ignored, as --scores loads no model.")
        table = read_scores(score_files, texts, calibrating, listed(by), listed(detectors), loaded.data)
        table = select_methods(table, listed(methods), typed)
        threshold_domains(table.texts, loaded.evaluation.thresholds == "per_domain")
        with destination.claimed() if destination else nullcontext():
            return announced(analysed(table, loaded, destination, requirements), destination)

    destination = Destination("evaluate", out, resume) if out or resume else None
    if destination and resume and not texts and holds_own_texts(destination.folder):
        raise UserError(f"{destination.name} has the results of your own texts, so --resume needs that --data again.")
    plan = EvaluationPlan(folders, name, overrides, listed(detectors))
    name_unused_keys([*texts, *calibrating, *made_elsewhere], plan.config.data)
    inputs = read_inputs(texts, calibrating, made_elsewhere, listed(by), plan.config.data)
    threshold_domains(inputs.texts, plan.config.evaluation.thresholds == "per_domain")
    plan.choose_methods(listed(methods), inputs)
    given = parse_thresholds(
        typed, {each.shown_as: takes_probability(each) for each in plan.config.evaluation.detectors}
    )
    stages = plan.stages(list(plan.sample(inputs).values()))
    runtime = prepare("evaluate", (name, overrides), stages, backend, plan.unread_keys())
    plan.pin(runtime.pinned)
    with runtime.open_cached(plan.config, destination) as cached:
        say(f"Evaluating{f' into {destination.name}' if destination else ''}. Methods: {', '.join(plan.methods)}.")
        for table in evaluate_texts(plan, inputs, given, cached):
            if not table.pending:
                found = analysed(table, plan.config, destination, requirements)
            elif destination and not has_final_results(destination.folder):
                _say_finding(analysed(table, plan.config, destination, requirements))
                say(f"\nThe report so far: {destination.name.rstrip('/')}/report.html\n", "bold green")
    return announced(found, destination)


def analysed(
    table: Table, config: Config, destination: Destination | None, requirements: Sequence[Requirement] = ()
) -> Evaluation:
    """Takes a table's figures, and writes them if there is a destination."""
    from stealthrl.evaluation.analysis import Analysis
    from stealthrl.evaluation.audit import Audit
    from stealthrl.evaluation.report.outputs import write_outputs
    from stealthrl.evaluation.report.page import figures_of, render_page
    from stealthrl.evaluation.report.results import samples_of, summary_of

    summary = summary_of(audit := Audit(Analysis(table, config), requirements))
    if destination:
        write_outputs(destination.folder, audit, summary)
        destination.try_to_publish() if table.pending else destination.publish()
        return Evaluation.load(destination.folder)
    as_stored = json.loads(json.dumps(summary))
    return Evaluation(
        as_stored, lambda: render_page(audit, summary, figures_of(audit)), partial(samples_of, table), None
    )


def announced(found: Evaluation, destination: Destination | None) -> Evaluation:
    _say_finding(found)
    say("".join(f"\n{note}" for note in found.summary["notes"]), "dim")
    if destination:
        destination.announce_report()
    return found


def _say_finding(found: Evaluation) -> None:
    for paragraph in found.summary["finding"]:
        heading, _, lines = paragraph.partition("\n")
        say(f"\n{heading}", "bold")
        say(lines)


def paraphrase(
    texts: Data,
    *,
    run: PathLike | None = None,
    judge: bool = False,
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
    on_row: Callable[[Row], None] = ignore,
) -> list[Row]:
    """Rewrites each text with a run's policy, or with the untrained model. `on_row` gets each row once it is known.

    With `judge`, the rows are the originals and then the judged rewrites: with a score each, `evaluate` takes them.
    """
    folder, given = None if run is None else run_folder(run), settings(config, overrides)
    policy = load_policy(folder, *given)
    work = Paraphrase(policy, records_of(texts, policy.config.data), judge)
    command, file = ("paraphrase --judge", "judged.jsonl") if judge else ("paraphrase", "rewrites.jsonl")
    destination = Destination(command, out, resume) if out or resume else None
    path = destination.folder / file if destination else None
    runtime = prepare(command, given, paraphrase_stages(policy.config, judge, work.sources), backend)
    work.policy = Policy(with_own_resources(runtime.pinned(policy.config)), policy.adapter)
    if judge:
        check_judge(work.policy.config, [folder.read_config()] if folder else [])
    elif path and resume and path.exists():
        work.resume(path)
    with runtime.open_cached(work.stored_config, destination) as cached:
        rows = work.run(cached, path, on_row)
    if destination:
        say(destination.how_to_fetch() or f"The rows are in {path}.")
    if judge:
        say("Give each row the `score` of its `text`, and pass them to `stealthrl evaluate --scores`.")
    return rows
