"""`stealthrl train`. The quick checks come first, before Torch or Ray is imported."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reward_serving.specs import reward_scorers
from stealthrl.calibration import calibration_warnings, rows_needed, without_data
from stealthrl.config.loading import dump_config, load_config
from stealthrl.config.schema import ACTORS, Config
from stealthrl.data.reader import SAMPLE, read_data, read_records
from stealthrl.data.sources import select_sources
from stealthrl.data.split import calibration_rows
from stealthrl.errors import UserError
from stealthrl.plurals import counted
from stealthrl.records import Record
from stealthrl.training.resume import check_same_sources, resumed_config
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.state import TrainingState
from stealthrl_jobs import preflight
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.plan import Plan, make_plan


@dataclass(frozen=True)
class Inputs:
    sources: list[Record]
    human_rows: list[Record]  # Those that calibrate.


def train(
    config_name: str | None, overrides: Sequence[str], data: Sequence[str], out: str | None, resume: bool, dry_run: bool
) -> Plan:
    started_at = time.monotonic()
    destination = Destination(out, resume)
    folder = RunFolder(destination.folder)
    config = resumed_config(folder.config, config_name, overrides) if resume else load_config(config_name, overrides)
    inputs = inputs_from(config, read_data(data, config.data), folder if resume else None)
    plan = plan_run(config, inputs)
    if dry_run:
        comments = [f"{counted(len(inputs.sources), 'source')}.", *plan.describe()]
        print(dump_config(config), *(f"# {line}" for line in comments), sep="\n")
    plan = checked(plan, inputs, dry_run)
    for warning in run_warnings(config, inputs):
        warn(warning)
    if not dry_run:
        with destination.claimed():
            _run(plan, open_run(plan.config, inputs, destination), destination, started_at)
    return plan


def inputs_from(config: Config, records: Sequence[Record], resumed: RunFolder | None = None) -> Inputs:
    """A resumed run keeps those that it began with."""
    if resumed and not records:
        return Inputs(resumed.read_sources(), resumed.read_human_rows())
    preflight.check_has_data(config, bool(records))
    records = preflight.without_rewrites(records)
    sources = select_sources(records or read_records(SAMPLE, "utf-8"), config.data.human_sources)
    if resumed:
        check_same_sources(resumed.read_sources(), sources)
        return Inputs(sources, resumed.read_human_rows())
    return Inputs(sources, calibration_rows(records, config))


def plan_run(config: Config, inputs: Inputs) -> Plan:
    scorers = reward_scorers(config)
    if not scorers:
        raise UserError("No term of the reward has both a weight and a scorer, so there is nothing to learn.")
    preflight.check_quickly(scorers, inputs.sources)
    preflight.check_training(config, inputs.sources)
    return make_plan(config, ACTORS, scorers)


def checked(plan: Plan, inputs: Inputs, dry_run: bool) -> Plan:
    """Unless this is a dry run, its models are then pinned and downloaded."""
    plan.check()
    if dry_run:
        return plan
    return replace(plan, config=preflight.prepare(plan.config, reward_scorers(plan.config), inputs.sources))


def run_warnings(config: Config, inputs: Inputs) -> Iterator[str]:
    yield from preflight.training_warnings(config, inputs.sources)
    if len(inputs.human_rows) < rows_needed(config.calibration.target_fpr):
        yield from calibration_warnings(config, without_data(config))


def open_run(config: Config, inputs: Inputs, destination: Destination) -> TrainingState | None:
    """Writes the run's inputs, and returns the state to go on from."""
    folder = RunFolder(destination.folder)
    state = folder.latest_state()
    if state is None and folder.adapter.exists():
        raise UserError(f"{destination.name} has an adapter but no checkpoint to go on from. Choose another --out.")
    if state and state.step > config.trainer.max_steps:
        raise UserError(f"The run is at step {state.step} already, which is past trainer.max_steps.")
    folder.write_inputs(config, inputs.sources, inputs.human_rows)
    destination.publish()
    say(f"Resuming {destination.name} after step {state.step}." if state else f"Starting a run in {destination.name}.")
    return state


def _run(plan: Plan, state: TrainingState | None, destination: Destination, started_at: float) -> None:
    folder = RunFolder(destination.folder)
    try:
        with plan.ray(logs=folder.path / "logs"):
            from stealthrl_jobs.training_session import run_session

            run_session(plan, destination, state, started_at)
    except BaseException as error:
        if saved := folder.latest_state():
            say(f"Step {saved.step} is saved. To go on, repeat the command with --resume --out {destination.name}")
        elif isinstance(error, UserError):
            destination.abandon()
        raise
    if not destination.how_to_fetch():
        say(f"The adapter is in {folder.policy_files()[-1].parent}.")
    destination.announce_report()
