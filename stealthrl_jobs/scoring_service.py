"""Brings up a command's scorers: its own on embedded Ray, shared ones on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reward_serving import applications
from reward_serving.deployment import Service
from reward_serving.leases import leased
from reward_serving.specs import reward_scorers
from stealthrl_jobs.job import in_job, job_id
from stealthrl_jobs.plan import Plan


def services_of(plan: Plan) -> list[Service]:
    return [
        Service(spec.application(), spec, plan.allocations[spec.name], plan.config.deadlines.score_s)
        for spec in reward_scorers(plan.config)
    ]


@contextmanager
def serving(services: Sequence[Service]) -> Iterator[None]:
    if in_job():
        with leased(services, job_id()):
            yield
    else:
        applications.deploy(services)
        yield
