"""`stealthrl sweep`. Every arm is checked as `train` would check it, before any of them starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import yaml

from stealthrl.config.data import READING_KEYS, DataConfig
from stealthrl.config.schema import ACTORS
from stealthrl.data.reader import read_data
from stealthrl.errors import RunError, UserError
from stealthrl.plurals import counted
from stealthrl.records import Record
from stealthrl.sweeps.arms import Sweep, blaming, differing_settings, load_sweep, setup_warnings
from stealthrl.sweeps.folder import Run, SweepFolder, read_stored_data
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import in_job
from stealthrl_jobs.plan import Plan
from stealthrl_jobs.preflight import without_rewrites
from stealthrl_jobs.signals import signals_ignored
from stealthrl_jobs.train import checked, inputs_from, plan_run, run_warnings


@dataclass(frozen=True)
class SweepRequest:
    name: str | None = None
    variations: Sequence[str] = ()
    config_name: str | None = None
    overrides: Sequence[str] = ()
    data: Sequence[str] = ()
    out: str | None = None
    resume: bool = False
    dry_run: bool = False
    parallel: int = 1

    def load(self, stored: Sweep | None = None) -> Sweep:
        return load_sweep(self.name, self.variations, self.config_name, self.overrides, stored)


def sweep(request: SweepRequest) -> None:
    if request.parallel > 1 and not in_job():
        raise UserError("--parallel needs a cluster, with --address. On one machine, each run takes all the cores.")
    destination = Destination(request.out, request.resume)
    folder = SweepFolder(destination.folder.absolute())
    wanted = request.load(folder.read_sweep() if request.resume else None)
    settings = _reading_settings(wanted)
    records = read_data(request.data, settings) or read_stored_data(folder.data_files(), settings)
    if request.resume and request.data:
        folder.check_same_data(records, settings)
    for run in folder.runs(wanted):
        if run.saved_step() > run.config.trainer.max_steps:
            raise UserError(f"Run '{run.name}' is at step {run.saved_step()} already, which is past trainer.max_steps.")

    plans = _check_arms(wanted, request, without_rewrites(records))
    if request.dry_run:
        _describe(wanted, folder, plans)
        return
    pinned = [arm.model_copy(update={"config": plans[arm.name].config}) for arm in wanted.arms]
    wanted = wanted.model_copy(update={"arms": pinned})
    with destination.claimed():
        folder.write_inputs(wanted, records)
        destination.publish()
        _run(wanted, folder, destination, next(iter(plans.values())), request.parallel)


def _reading_settings(wanted: Sweep) -> DataConfig:
    first, *others = (arm.config.data for arm in wanted.arms)
    if key := next(
        (key for key in READING_KEYS for other in others if getattr(other, key) != getattr(first, key)), None
    ):
        raise UserError(f"The arms differ in data.{key}, but a sweep reads its files once, for all of them.")
    return first


def _check_arms(wanted: Sweep, request: SweepRequest, records: Sequence[Record]) -> dict[str, Plan]:
    plans, arms_by_warning = {}, dict[str, list[str]]()
    for arm in wanted.arms:
        with blaming(arm.name):
            inputs = inputs_from(arm.config, records)
            plans[arm.name] = checked(plan_run(arm.config, inputs), inputs, request.dry_run)
            _check_room(plans[arm.name], request.parallel)
        for warning in run_warnings(arm.config, inputs):
            arms_by_warning.setdefault(warning, []).append(arm.name)
    for warning, arms in arms_by_warning.items():
        warn(warning if len(arms) == len(plans) else f"In {', '.join(map(repr, arms))}: {warning}")
    for warning in setup_warnings(wanted, request.overrides):
        warn(warning)
    return plans


def _check_room(plan: Plan, parallel: int) -> None:
    """Runs that each got only some of their actors would wait for each other. Scorers they share."""
    actors = {
        name: replace(each, replicas=each.replicas * parallel)
        for name, each in plan.allocations.items()
        if name in ACTORS
    }
    try:
        replace(plan, allocations=plan.allocations | actors).check_placement()
    except UserError as error:
        raise UserError(f"{counted(parallel, 'run does', 'runs at once do')} not fit. {error}") from None


def _describe(wanted: Sweep, folder: SweepFolder, plans: Mapping[str, Plan]) -> None:
    settings, runs = differing_settings(wanted.arms), folder.runs(wanted)
    arms = {arm.name: {"seeds": list(arm.seeds), **settings[arm.name]} for arm in wanted.arms}
    print(yaml.safe_dump(arms, sort_keys=False, allow_unicode=True, width=120))
    waiting = [run for run in runs if not run.is_finished()]
    steps = sum(run.config.trainer.max_steps - run.saved_step() for run in waiting)
    print(f"# To do: {len(waiting)} of {counted(len(runs), 'run')}, {counted(steps, 'step')} in all. The largest:")
    largest = max(plans.values(), key=lambda plan: sum(a.memory_gib * a.needed for a in plan.allocations.values()))
    print(*(f"# {line}" for line in largest.describe()), sep="\n")


def _run(wanted: Sweep, folder: SweepFolder, destination: Destination, plan: Plan, parallel: int) -> None:
    from stealthrl.sweeps.report import write_report

    runs, failures = folder.runs(wanted), dict[str, str]()
    waiting = [run for run in runs if not run.is_finished()]
    of_all = f"of {counted(len(runs), 'run')}"
    say(f"Sweeping in {destination.name}: {len(waiting)} {of_all} to do.")

    def on_end(run: Run, failure: str | None) -> None:
        if failure:
            failures[run.name] = failure
            warn(f"Run '{run.name}' failed. The others go on.")
        if run is not waiting[-1]:  # Kept current, for those who look in and for a sweep that is killed.
            write_report(folder, wanted, failures)
            destination.try_to_publish()

    to_go_on = f"To go on, repeat the command with --resume --out {destination.name}"
    try:
        if waiting:
            folder.logs.mkdir(exist_ok=True)
            with plan.ray(logs=folder.logs):
                from stealthrl_jobs.sweep_trials import run_trials

                run_trials(waiting, folder.data_files(), destination, parallel, on_end)
    except BaseException:
        say(f"{sum(run.is_finished() for run in runs)} {of_all} finished. {to_go_on}")
        raise
    finally:
        with signals_ignored():
            destination.try_to_publish()  # Before the report: a stopped job may have only seconds left.
            say(write_report(folder, wanted, failures)["finding"])
            destination.publish()
        destination.announce_report()
    if failures:
        name, reason = next(iter(failures.items()))
        raise RunError(f"{len(failures)} {of_all} failed, the first being '{name}'. {reason}\n{to_go_on}")
