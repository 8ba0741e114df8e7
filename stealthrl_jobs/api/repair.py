"""Repairing a detector."""

from collections.abc import Sequence

from stealthrl.config import DetectorLike
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.evaluation.thresholds import takes_probability
from stealthrl.hardening.plan import RepairData, RepairPlan, evaluation_config
from stealthrl.hardening.splits import calibration_only
from stealthrl.hardening.stored import check_same_rows
from stealthrl.messages import say, warn
from stealthrl.models.hub import THRESHOLDS_FILE
from stealthrl_jobs.api.arguments import listed, run_folders, settings, sources_of
from stealthrl_jobs.api.evaluation import analysed, announced
from stealthrl_jobs.api.types import Data, Evaluation, Overrides, PathLike, Repair, Settings
from stealthrl_jobs.output.destination import Destination
from stealthrl_jobs.runtime.prepare import BackendName, prepare


def harden(
    detector: DetectorLike,
    data: Data,
    *,
    runs: PathLike | Sequence[PathLike] = (),
    human: "Data | None" = None,
    test: "Data | None" = None,
    rounds: int | None = None,
    by: str | Sequence[str] = (),
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
) -> Repair:
    """Fine-tunes a classifier on labelled data and on the rewrites of `runs`, or else of a policy that it trains.

    `human` is further human text, which needs no labels. Each of `rounds` attacks the last one's result anew. With
    `test`, the result meets controls and adaptive attacks. A detector without weights gets thresholds, a wrapper and
    the texts that it gets wrong. Everything is written to `out`, or to a new folder under runs/.
    """
    destination, (config, overrides) = Destination("harden", out, resume), settings(config, overrides)
    asked = config, [*overrides, *([f"harden.rounds={rounds}"] if rounds is not None else [])]
    plan = RepairPlan(detector, run_folders(runs), *asked, destination.folder if resume else None)
    given = plan.read_data(sources_of(data, "data"), sources_of(human, "human"), sources_of(test, "test"), listed(by))
    if plan.spec.kind != "classifier":
        return _recalibrate(plan, asked, given, destination, backend)
    rows = plan.split(given)
    check_same_rows(destination.folder, rows.training, given.notes)

    from stealthrl.hardening.evaluation import RepairEvaluation
    from stealthrl.hardening.pipeline import RepairPipeline

    evaluation = RepairEvaluation(plan, given, rows)
    stages = plan.stages(bool(given.tested), rows.sources, list(evaluation.attacked.values()))
    runtime = prepare("harden", asked, stages, backend)
    plan.pin(runtime.pinned, is_judged=bool(given.tested or evaluation.attacked))
    with runtime.open_cached(evaluation_config(plan.config, [plan.detector]), destination) as cached:
        say(f"Repairing {plan.detector.name} into {destination.name}.")
        for note in given.notes:
            warn(note)
        pipeline = RepairPipeline(plan, given, rows, cached, destination)
        made = pipeline.repair()
        comparison = evaluation.run(pipeline, made)
    say(f"\n{' '.join(comparison.finding())}")
    for warning in comparison.warnings():
        warn(warning)
    destination.announce_report()
    folder = destination.folder
    return Repair(folder.absolute(), f"hf:{folder / 'detector'}", dict(made.thresholds), Evaluation.load(folder))


def _recalibrate(
    plan: RepairPlan,
    asked: Settings,
    data: RepairData,
    destination: Destination,
    backend: BackendName | None,
) -> Repair:
    from stealthrl.hardening.recalibration import MINED_FILE, WRAPPER_FILE, recalibrate, tested

    detector, found = plan.detector, None
    kind = "a zero-shot detector" if detector.is_zero_shot else "a function"
    say(f"{detector.name} is {kind}, so it has no weights to tune. It gets thresholds for your human text instead.")
    humans = calibration_only(data.rows, plan.config.calibration.max_rows, plan.config.harden.held_out_documents)
    inputs = inputs_of(data.tested, data.by, ("--data", humans)) if data.tested else None
    if not inputs:
        inputs_of(humans, data.by)  # Refuses a column of --by that no row has.
    runtime = prepare("harden", asked, plan.stages(bool(inputs)), backend)
    config = evaluation_config(runtime.pinned(plan.config), [detector])
    with runtime.open_cached(config, destination) as cached:
        for note in (*data.notes, *["--run is ignored, as nothing is trained."] * bool(plan.runs)):
            warn(note)
        thresholds = recalibrate(cached, config, detector, data, humans, destination.folder)
        taken = "P(AI)" if takes_probability(detector) else "score"
        say(
            f"Wrote to {destination.name}:\n"
            f"  {THRESHOLDS_FILE}, whose {taken} is what `stealthrl evaluate --threshold` takes\n"
            f"  {WRAPPER_FILE}, a wrapper against invisible and look-alike characters\n"
            f"  {MINED_FILE}, the texts that it gets wrong at the `overall` threshold"
        )
        if inputs:
            found = analysed(tested(cached, config, detector, thresholds, inputs, data.notes), config, destination)
    if found:
        announced(found, destination)
    elif fetching := destination.how_to_fetch():
        say(fetching)
    return Repair(destination.folder.absolute(), detector.name, thresholds, found)
