"""The options of `stealthrl sweep`."""

from typing import Annotated

from typer import Argument, Option

from stealthrl_jobs.job import in_job
from stealthrl_jobs.options import Address, ConfigName, Out, Overrides, Resume, TrainingData


def sweep(
    name: Annotated[
        str | None,
        Argument(metavar="[NAME_OR_FILE]", help="kl, rewards, minimums, fairness, presets, seeds, or a sweep file."),
    ] = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Tries each value of a config key, or of `seed`. Repeatable.")
    ] = None,
    data: TrainingData = None,
    out: Out = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Checks every arm, prints what differs, and stops.")] = False,
    resume: Resume = False,
    address: Address = None,
    parallel: Annotated[int, Option(metavar="N", min=1, help="How many runs train at once, on a cluster.")] = 1,
) -> None:
    """Trains several configs, and sets them side by side in one report.

    --config and --set give the base that lies under every arm.

    Example: stealthrl sweep kl --vary seed=0,1,2 --data essays.jsonl --out runs/kl
    """
    from stealthrl_jobs.sweep import SweepRequest, sweep

    request = SweepRequest(name, vary or (), config, overrides or (), data or (), out, resume, dry_run, parallel)
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.sweep(address, request)
    sweep(request)
