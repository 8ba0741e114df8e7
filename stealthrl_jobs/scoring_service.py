"""Brings up a command's scorers: its own on embedded Ray, shared ones on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reward_serving import applications
from reward_serving.deployment import Service
from reward_serving.leases import leased
from reward_serving.specs import ScorerSpec, reward_scorers
from stealthrl_jobs.job import in_job, job_id
from stealthrl_jobs.plan import Plan


def services_of(plan: Plan, specs: Sequence[ScorerSpec] | None = None) -> list[Service]:
    """By default, those of the reward."""
    deadlines = plan.config.deadlines
    return [
        Service(
            spec.application(),
            spec,
            plan.allocations[spec.name],
            deadlines.judge_s if spec.kind == "judge" else deadlines.score_s,
        )
        for spec in specs or reward_scorers(plan.config)
    ]


@contextmanager
def serving(services: Sequence[Service], make_room: bool = False) -> Iterator[None]:
    """Embedded ones end with Ray, or with `make_room` as soon as their work is done."""
    if in_job():
        with leased(services, job_id()):
            yield
    else:
        applications.deploy(services)
        yield
        if make_room:
            applications.remove(services)
