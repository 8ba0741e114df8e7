"""Starts the parts on a running Ray and hands them to the loop."""

import asyncio
from collections.abc import Sequence

from actors.remote_parts import ReferencePool, RemoteLearner, RolloutPool
from reward_serving.applications import wait_until_ready
from reward_serving.client import ServeScorer
from reward_serving.deployment import Service
from stealthrl.data.sources import PromptSchedule
from stealthrl.records import Record
from stealthrl.training.loop import Parts, train
from stealthrl.training.state import TrainingState
from stealthrl_jobs.console import say
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.plan import Plan
from stealthrl_jobs.recorder import Recorder
from stealthrl_jobs.scoring_service import services_of, serving
from stealthrl_jobs.signals import run_until_signal


def run_session(
    plan: Plan, sources: Sequence[Record], destination: Destination, state: TrainingState | None, started_at: float
) -> None:
    recorder = Recorder(plan.config, destination, state, started_at)
    if state and state.step == plan.config.trainer.max_steps:
        recorder.close()
        return
    services = services_of(plan)
    say(f"Loading {', '.join(plan.allocations)}.")
    with serving(services):
        run_until_signal(_train(plan, sources, services, state, recorder))


async def _train(
    plan: Plan, sources: Sequence[Record], services: list[Service], state: TrainingState | None, recorder: Recorder
) -> None:
    config, allocations = plan.config, plan.allocations
    sampler = RolloutPool(config, allocations["rollout"])
    reference = ReferencePool(config, allocations["reference"])
    learner = RemoteLearner(config, allocations["learner"], state.learner if state else None)
    engine, _, learner_state, _ = await asyncio.gather(
        sampler.start(), reference.start(), learner.start(), wait_until_ready(services, config.deadlines.start_s)
    )
    say(f"Training {config.model.name} on {len(sources)} sources, sampling with {engine}.")

    parts = Parts(sampler, ServeScorer(services, config.deadlines.attempts), reference, learner)
    recorder.begin()
    try:
        await train(
            config, PromptSchedule(sources, config), parts, state or TrainingState(learner_state), recorder.record
        )
    finally:
        recorder.close()
