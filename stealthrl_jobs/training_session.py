"""Starts the parts on a running Ray and hands them to the loop."""

import asyncio

from actors.remote_parts import ReferencePool, RemoteLearner, RolloutPool
from reward_serving.applications import wait_until_ready
from reward_serving.client import ServeScorer
from reward_serving.deployment import Service
from stealthrl.calibration import rows_needed
from stealthrl.config.schema import Config
from stealthrl.data.sources import PromptSchedule
from stealthrl.plurals import counted
from stealthrl.training.groundwork import Groundwork, lay_groundwork, split_warnings
from stealthrl.training.loop import Parts, train
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.state import TrainingState
from stealthrl.training.validation import Validator
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.plan import Plan
from stealthrl_jobs.recorder import Recorder
from stealthrl_jobs.scoring_service import services_of, serving
from stealthrl_jobs.signals import run_until_signal


def run_session(
    plan: Plan, destination: Destination, state: TrainingState | None, started_at: float, make_room: bool = False
) -> None:
    """The destination holds the run's inputs already. `make_room` is for a command with more to do on this Ray."""
    recorder = Recorder(plan.config, destination, state, started_at)
    if state and state.step == plan.config.trainer.max_steps:
        recorder.close()
        return
    services = services_of(plan)
    say(f"Loading {', '.join(plan.allocations)}.")
    with serving(services, make_room):
        run_until_signal(_train(plan, services, state, recorder))


async def _train(plan: Plan, services: list[Service], state: TrainingState | None, recorder: Recorder) -> None:
    config, allocations = plan.config, plan.allocations
    sampler = RolloutPool(config, allocations["rollout"])
    reference = ReferencePool(config, allocations["reference"])
    learner = RemoteLearner(config, allocations["learner"], state.learner if state else None)
    engine, _, learner_state, _ = await asyncio.gather(
        sampler.start(), reference.start(), learner.start(), wait_until_ready(services, config.deadlines.start_s)
    )
    scorer = ServeScorer(services, config.deadlines.attempts)
    detectors = ServeScorer([service for service in services if service.spec.is_detector], config.deadlines.attempts)
    groundwork = recorder.folder.read_groundwork() or await _lay_groundwork(config, recorder.folder, detectors)
    sources = groundwork.split.training
    say(f"Training {config.model.name} on {counted(len(sources), 'source')}, sampling with {engine}.")

    validator = Validator(config, groundwork, sampler.sample_on_all, scorer, detectors)
    parts = Parts(sampler, scorer, reference, learner, groundwork.calibration, validator)
    recorder.begin()
    try:
        if state is None and validator.is_due(0) and not recorder.folder.validation_rows():
            recorder.record_validation(await validator(learner_state.adapter), learner_state.adapter)
        await train(
            config, PromptSchedule(sources, config), parts, state or TrainingState(learner_state), recorder.record
        )
    finally:
        recorder.close()
    for pool in (sampler, reference, learner):
        pool.stop()


async def _lay_groundwork(config: Config, folder: RunFolder, detectors: ServeScorer) -> Groundwork:
    sources, human_rows = folder.read_sources(), folder.read_human_rows()
    if config.reward.scored_detectors and (human_rows or config.data.flagged_only):
        say("Scoring the untouched texts.")
    groundwork = await lay_groundwork(config, sources, human_rows, detectors)
    folder.write_groundwork(groundwork)
    for warning in split_warnings(config, sources, groundwork.split):
        warn(warning)
    for name, each in groundwork.calibration.items():
        origin = f"from {each.human_rows} human rows" if each.origin == "data" else each.origin
        message = f"{name} flags above {each.threshold:.3f} ({origin})."
        if each.origin != "data" and len(human_rows) >= rows_needed(config.calibration.target_fpr):
            warn(f"Too few of the human rows are long enough to be scored. {message}")
        else:
            say(message)
    return groundwork
