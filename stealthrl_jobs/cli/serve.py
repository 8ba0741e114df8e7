"""The `stealthrl serve` commands."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from stealthrl.config import load_config
from stealthrl.messages import say, warn
from stealthrl.stages import Stage, reward_stage
from stealthrl.usage import Usage
from stealthrl_jobs.cli.options import Commands, ConfigName, Settings, emit, submit_if_remote
from stealthrl_jobs.process import in_job

app = Commands(help="Runs scorers on a Ray cluster, for jobs to share.", no_args_is_help=True, rich_markup_mode=None)

Dashboard = Annotated[str, Option("--address", metavar="URL", help="The cluster's dashboard.")]
LOCAL_DASHBOARD = "http://127.0.0.1:8265"


@app.command()
def up(config: ConfigName = None, overrides: Settings = None, address: Dashboard = LOCAL_DASHBOARD) -> None:
    """Starts a config's scorers. They stay until `serve down`.

    Example: stealthrl serve up --config cluster
    """
    loaded = load_config(config, overrides or [])
    _on_the_head("up", address, config, overrides, [reward_stage(loaded)]).up(loaded)
    status(address)


@app.command()
def status(address: Dashboard = LOCAL_DASHBOARD, config: ConfigName = None, overrides: Settings = None) -> None:
    """Prints each scorer with its replicas and the jobs that use it.

    Example: stealthrl serve status
    """
    rows = list(_on_the_head("status", address, config, overrides).status())
    for row in rows:
        emit(row)
    if not rows:
        say("No scorer is running.")


@app.command()
def scale(
    name: Annotated[str, Argument(metavar="NAME", help="A scorer, as in the config or in `serve status`.")],
    count: Annotated[int, Argument(metavar="N", min=1, max=1024, help="Its new number of replicas.")],
    address: Dashboard = LOCAL_DASHBOARD,
    config: ConfigName = None,
    overrides: Settings = None,
) -> None:
    """Sets one scorer's number of replicas, and leaves the others alone.

    Example: stealthrl serve scale fast-detectgpt 3
    """
    _on_the_head("scale", address, config, overrides).scale(name, count)


@app.command()
def down(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One scorer. The default is all.")] = None,
    force: Annotated[bool, Option("--force", help="Even if jobs use it. They save a checkpoint and stop.")] = False,
    address: Dashboard = LOCAL_DASHBOARD,
    config: ConfigName = None,
    overrides: Settings = None,
) -> None:
    """Stops scorers that no job uses.

    Example: stealthrl serve down
    """
    _on_the_head("down", address, config, overrides).down(name, force)


@app.command("config")
def print_config(config: ConfigName = None, overrides: Settings = None) -> None:
    """Prints a config's scorers as a file for Ray's own `serve deploy`.

    Example: stealthrl serve config --config cluster > scorers.yaml
    """
    from stealthrl_jobs.runtime.shared_scorers import as_serve_config

    loaded = load_config(config, overrides or [])
    Usage("serve config", [reward_stage(loaded)], on_ray=True).name_ignored(config, overrides or ())
    print(as_serve_config(loaded), end="")


def _on_the_head(
    command: str, address: str, config: str | None, overrides: Settings, stages: Sequence[Stage] = ()
) -> Any:
    """Sends the command to the head as a job. There, it returns the module that does the work."""
    if not in_job():
        if config and not stages:
            warn(f"--config is ignored, as `serve {command}` reads no config.")
        Usage(f"serve {command}", stages, on_ray=True).name_ignored(config if stages else None, overrides or ())
    submit_if_remote({"address": address, "config": config}, lambda _: list(stages))
    from stealthrl_jobs.runtime import shared_scorers

    return shared_scorers
