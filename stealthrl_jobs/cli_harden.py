"""The options of `stealthrl harden`."""

from typing import Annotated

from typer import Option

from stealthrl_jobs.job import in_job
from stealthrl_jobs.options import Address, By, ConfigName, Out, Overrides, Resume


def harden(
    detector: Annotated[list[str], Option(metavar="NAME", help="The classifier to repair: built in, or hf:MODEL.")],
    data: Annotated[list[str], Option(metavar="FILE", help="Human and AI texts with their labels. Repeatable.")],
    run: Annotated[
        list[str] | None, Option(metavar="DIR", help="A policy to learn from. Repeatable. The default trains one.")
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="Other texts, for controls and a fresh attack. Repeatable.")
    ] = None,
    by: By = None,
    out: Out = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    resume: Resume = False,
    address: Address = None,
) -> None:
    """Fine-tunes a detector on a policy's rewrites, and on the writers whom it accuses most.

    Example: stealthrl harden --detector roberta-base-openai-detector --data essays.jsonl --run runs/first --out repair
    """
    from stealthrl.errors import UserError
    from stealthrl_jobs.hardening.request import HardenRequest

    if len(set(detector)) > 1:
        raise UserError("One command repairs one detector. Give --detector once.")
    runs = list(dict.fromkeys(run or ()))
    request = HardenRequest(detector[0], data, runs, test or (), by or (), out, config, overrides or (), resume)
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.harden(address, request)
    from stealthrl_jobs.hardening.command import harden

    harden(request)
