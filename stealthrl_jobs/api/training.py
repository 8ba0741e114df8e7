"""Training a policy, alone or in a sweep."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stealthrl.config import load_config
from stealthrl.data.reader import SAMPLE, read_data, read_or_sample, without_rewrites
from stealthrl.data.settings import name_unused_keys
from stealthrl.errors import UserError
from stealthrl.messages import say, warn
from stealthrl.records import Row
from stealthrl.stages import training_stage
from stealthrl.sweeps.definition import errors_of_arm, is_sweep, load_sweep, setup_warnings
from stealthrl.sweeps.folder import SweepFolder, read_stored_data
from stealthrl.training.plan import TrainingPlan, check_same_config, resumed_config
from stealthrl.training.run_folder import RunFolder
from stealthrl.usage import Usage
from stealthrl_jobs.api.arguments import read_all, run_folder, settings, sources_of, with_detectors
from stealthrl_jobs.api.types import Data, Detectors, Overrides, PathLike, Run, Settings
from stealthrl_jobs.output.destination import Destination
from stealthrl_jobs.process import in_job
from stealthrl_jobs.runtime.prepare import BackendName, Runtime, prepare


def train(
    data: "Data | None" = None,
    *,
    detectors: Detectors = (),
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
) -> Run:
    """Trains a paraphrase policy against detectors, by default the config's and on Ray.

    The run is written to `out`, or to a new folder under runs/. With `resume` it goes on from its last checkpoint.
    """
    started_at, destination = time.monotonic(), Destination("train", out, resume)
    plan = plan_training(data, destination, given := settings(config, overrides), detectors)
    runtime = prepare("train", given, [plan.stage()], backend or "ray")
    for warning in plan.warnings():
        warn(warning)

    from stealthrl.training.session import run_training

    with destination.claimed():
        try:
            with runtime.backend(destination) as opened:
                plan = replace(plan, config=runtime.pinned(plan.config))
                opened.run(run_training(plan, opened, destination, started_at))
        except BaseException as error:
            if saved := RunFolder(destination.folder).saved_step():
                say(f"Step {saved} is saved. {destination.how_to_resume}")
            elif isinstance(error, Exception):
                destination.abandon()
            raise
    run = Run(destination.folder.absolute())
    if not destination.how_to_fetch():
        say(f"The adapter is in {run.adapter}.")
    destination.announce_report()
    return run


def load_run(path: PathLike) -> Run:
    """Opens the folder of a run."""
    if not (folder := run_folder(path)).metrics.exists():
        raise UserError(f"{path} is not a run folder: it has no metrics.jsonl.")
    return Run(folder.path.absolute())


def sweep(
    name: PathLike | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | Sequence[str] = (),
    data: "Data | None" = None,
    parallel: int = 1,
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
) -> Row:
    """Trains each arm of a sweep with each seed, by default on Ray, and returns what its summary.json holds.

    `name` is a shipped sweep or a sweep file, and `vary` has the values to try of further config keys.
    """
    destination = Destination("sweep", out, resume)
    tried = {key: list(values) for key, values in vary.items()} if isinstance(vary, Mapping) else vary
    variations = settings(name, tried)  # `name` and `vary` take the same forms as `config` and `overrides`.
    planned = SweepPlan(variations, settings(config, overrides), data, destination, backend, parallel)
    arms = []
    for arm, runtime in zip(planned.sweep.arms, planned.runtimes, strict=True):
        with errors_of_arm(arm.name):
            runtime.fetch_models()
        arms.append(arm.updated({"config": runtime.pinned(arm.config)}))
    pinned = planned.sweep.updated({"arms": arms})

    from stealthrl.sweeps.running import SweepRunner

    with destination.claimed(), planned.runtimes[0].backend(destination) as opened:
        planned.folder.write_inputs(pinned, planned.given)
        destination.publish()
        try:
            return SweepRunner(pinned, planned.records, opened, destination, parallel).run()
        finally:
            destination.announce_report()


def plan_training(data: "Data | None", out: Destination, given: Settings, detectors: Detectors = ()) -> TrainingPlan:
    """A new run's plan, or that of the run in the destination, which must be the same experiment."""
    folder, sources = RunFolder(out.folder), sources_of(data, "data")
    loaded = resumed_config(folder, *given) if out.resume else load_config(*given)
    loaded = with_detectors(loaded, detectors)
    if out.resume:
        check_same_config(folder.read_config(), loaded)
        plan = TrainingPlan(loaded, folder.read_sources(), folder.read_human_rows())
        if sources:
            plan.check_is_of(without_rewrites(read_data(sources, loaded.data)))
        return plan
    name_unused_keys(sources, loaded.data)
    return TrainingPlan.of(loaded, without_rewrites(read_or_sample(sources, loaded.data, SAMPLE)))


class SweepPlan:
    """A sweep and its data, with every arm checked as `train` would check it."""

    def __init__(
        self,
        varied: Settings,
        base: Settings,
        data: "Data | None",
        out: Destination,
        backend: BackendName | None,
        parallel: int,
    ) -> None:
        if parallel != 1 and (parallel < 1 or backend == "local" or not in_job()):
            raise UserError("--parallel needs a cluster, with --address. On one machine, each run takes all the cores.")
        self.folder, sources = SweepFolder(out.folder), sources_of(data, "data")
        stored = self.folder.read_sweep() if out.resume else None
        self.sweep = load_sweep(*varied, *base, stored)
        reading = self.sweep.reading_settings()
        self.given = read_all(sources, reading) if sources else read_stored_data(self.folder.data_files(), reading)
        if out.resume:
            self.folder.check_resumable(self.sweep, self.given, reading)
        self.records = without_rewrites(self.given)

        self.runtimes, arms_by_warning = [], defaultdict(list)
        for arm in self.sweep.arms:
            with errors_of_arm(arm.name):
                self.records = self.records if self.given else read_or_sample([], arm.config.data, SAMPLE)
                plan = TrainingPlan.of(arm.config, self.records)
                self.runtimes.append(runtime := Runtime([plan.stage()], backend or "ray"))
                runtime.check()
                runtime.plans[0].check_room_for(parallel)
            for warning in plan.warnings():
                arms_by_warning[warning].append(arm.name)
        stages = [training_stage(arm.config) for arm in self.sweep.arms]
        Usage("sweep", stages, on_ray=backend != "local").name_ignored(
            None if base[0] and is_sweep(base[0]) else base[0], base[1]
        )
        for warning, arms in arms_by_warning.items():
            warn(warning if len(arms) == len(self.runtimes) else f"In {', '.join(map(repr, arms))}: {warning}")
        for warning in setup_warnings(self.sweep, overrides=base[1]):
            warn(warning)
