"""`stealthrl harden`. The quick checks come first, before Torch or Ray is imported."""

from dataclasses import replace

from reward_serving.specs import detector_spec, meaning_scorers
from stealthrl.config.schema import Config
from stealthrl.config.scoring import DetectorConfig
from stealthrl.data.cells import UNTOUCHED
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.evaluation.table import Detector, Table
from stealthrl.hardening.comparison import AFTER
from stealthrl.hardening.outputs import Provenance, write_card, write_rows, write_thresholds
from stealthrl.hardening.rows import RepairRows, calibration_only, same_but_for_rewrites, split_rows
from stealthrl.hardening.thresholds import in_words
from stealthrl.hardening.tuning import epochs_for
from stealthrl.hardening.weights import label_weights
from stealthrl.models.hub import CARD_FILE, THRESHOLDS_FILE
from stealthrl_jobs import preflight, train
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.evaluate import report
from stealthrl_jobs.given_thresholds import scale_of
from stealthrl_jobs.hardening.request import Data, HardenRequest
from stealthrl_jobs.hardening.trial import Repair, Trial
from stealthrl_jobs.hardening.workshop import Workshop, attack_inputs, attacking, testing, tuning_plan
from stealthrl_jobs.lineup import check_judge, method_names
from stealthrl_jobs.measuring import measure
from stealthrl_jobs.policies import Policy, load_policy
from stealthrl_jobs.workbench import Workbench, check_fit, check_resumable


def harden(request: HardenRequest) -> None:
    destination = Destination(request.out, request.resume)
    check_resumable(destination)
    config = request.load_config()
    detector = request.load_detector(config)
    data = request.read_data(config, detector)
    spec = detector_spec(detector, config)
    preflight.check_quickly([spec])
    config = preflight.pin(config, spec.models)
    (_repair if spec.kind == "classifier" else _recalibrate)(request, config, detector, data, destination)


def _repair(
    request: HardenRequest, config: Config, detector: DetectorConfig, data: Data, destination: Destination
) -> None:
    rows = split_rows(data.rows, config.calibration.max_rows)
    settings = config.harden.model_copy(update={"epochs": config.harden.epochs or epochs_for(rows.training)})
    config = config.model_copy(update={"harden": settings})  # Fixed here, so that the controls get the same.
    training_file = destination.folder / "training.jsonl"
    is_tuned = any(destination.folder.glob(f"tuning/{AFTER}/checkpoints/*.zip"))
    has_learnt = is_tuned and training_file.exists()
    if has_learnt and not same_but_for_rewrites(read_records(str(training_file), "utf-8"), rows.training):
        raise UserError(" ".join(["Cannot resume: the detector has learnt from other rows than these.", *data.notes]))
    trial = Trial(request, config, data, rows)
    config, policies = _prepare(request, config, detector, rows, trial)

    with destination.claimed(), Workbench(testing(config, [detector]), destination) as bench:
        say(f"Repairing {detector.name} into {destination.name}.")
        for note in data.notes:
            warn(note)
        shop = Workshop(config, detector, bench, destination)
        policies = policies or {"policy": shop.train_policy(detector, rows, "policy", is_in_use=is_tuned)}
        rewrites = shop.faithful_rewrites(policies, rows.sources[: settings.rewritten_texts])
        if not rewrites:
            warn("No rewrite keeps its meaning, so the detector learns from --data alone.")
        training = [*rows.training, *rewrites]
        if not is_tuned:
            write_rows(training_file, training, label_weights(training, settings))
        repaired = shop.fine_tune(AFTER, training, "detector")
        write_rows(destination.folder / "held_back.jsonl", rows.held_back)

        thresholds, folder = shop.thresholds(repaired, rows.calibration), destination.folder / "detector"
        made = Provenance(shop.spec(detector).models[0], request.data, request.test, training, thresholds, config)
        write_thresholds(folder, thresholds)
        if not (folder / CARD_FILE).exists():
            write_card(folder, made)
        say(f"The repaired detector is in {destination.part('detector').name}.", "bold")
        for line in in_words(thresholds):
            say(line)
        comparison = trial.run(shop, Repair(repaired, made, policies))
        destination.publish()
    say(f"\n{' '.join(comparison.finding())}")
    for warning in comparison.warnings():
        warn(warning)
    destination.announce_report()


def _prepare(
    request: HardenRequest, config: Config, detector: DetectorConfig, rows: RepairRows, trial: Trial
) -> tuple[Config, dict[str, Policy]]:
    """Finds now what would end a later stage, and pins and downloads the models."""
    loaded = [load_policy(run, request.config_name, request.overrides) for run in request.runs]
    screen, *measuring = meaning_scorers(config)
    scorers = [detector_spec(detector, config), screen, *(measuring if request.test else ())]
    preflight.check_quickly(scorers)
    check_fit(testing(config, [detector]), loaded, scorers)
    tuning_plan(config, scorers[0].models[0]).check()
    config = preflight.pin(config, preflight.scorer_models(scorers))
    if request.test:
        check_judge(config, [attacking(config, detector), *(policy.config for policy in loaded)])
        if config.revisions[config.evaluation.judge] == config.revisions[config.semantic.entailment_model]:
            raise UserError(
                "semantic.entailment_model chooses the rewrites, so evaluation.judge must be another model."
            )
    sources = [*rows.sources[: config.harden.rewritten_texts], *trial.attacked.values()]
    if not loaded or (request.test and config.harden.fresh_attack):
        inputs = attack_inputs(rows)
        plan = train.plan_run(attacking(config, detector), inputs)
        pinned = train.checked(plan, replace(inputs, sources=[*inputs.sources, *sources]), dry_run=False).config
        config = config.model_copy(update={"revisions": pinned.revisions})
    policies = [Policy(preflight.prepare(policy.config, [], sources), policy.adapter) for policy in loaded]
    preflight.download_here(preflight.scorer_models(scorers))
    return config, dict(zip(method_names(request.runs), policies, strict=True))


def _recalibrate(
    request: HardenRequest, config: Config, detector: DetectorConfig, data: Data, destination: Destination
) -> None:
    kind = "a zero-shot detector" if detector.is_zero_shot else "a function"
    say(f"{detector.name} is {kind}, so it has no weights to tune. It gets thresholds for your human text instead.")
    humans, config = calibration_only(data.rows, config.calibration.max_rows), testing(config, [detector])
    inputs = inputs_of(data.tested, request.by, ("--data", humans)) if data.tested else None
    check_fit(config, [], [detector_spec(detector, config)])
    preflight.download_here(detector_spec(detector, config).models)
    with destination.claimed(), Workbench(config, destination) as bench:
        for note in (*data.notes, *(["--run is not used."] if request.runs else [])):
            warn(note)
        thresholds = Workshop(config, detector, bench, destination).thresholds(detector, humans)
        write_thresholds(destination.folder, thresholds)
        for line in in_words(thresholds):
            say(line)
        say(f"They are in {destination.name}/{THRESHOLDS_FILE}, and `stealthrl evaluate --threshold` takes them.")
        if inputs:
            texts = {UNTOUCHED: inputs.untouched}
            detectors = [Detector(detector.name, scale_of(detector))]
            table = Table(inputs.texts, measure(bench, config, inputs, texts), detectors, [*data.notes, *inputs.notes])
            report(table, config, destination, {"judge": None, "runs": []})
        else:
            destination.publish()
            if fetching := destination.how_to_fetch():
                say(fetching)
