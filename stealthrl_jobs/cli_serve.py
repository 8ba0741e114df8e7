"""The `stealthrl serve` commands."""

from typing import Annotated

from typer import Argument, Option, Typer

from stealthrl_jobs.job import in_job
from stealthrl_jobs.options import ConfigName, Overrides

app = Typer(help="Runs scorers on a Ray cluster, for jobs to share.", no_args_is_help=True, rich_markup_mode=None)

Dashboard = Annotated[str, Option("--address", metavar="URL", help="The cluster's dashboard.")]
LOCAL_DASHBOARD = "http://127.0.0.1:8265"


@app.command()
def up(config: ConfigName = None, overrides: Overrides = None, address: Dashboard = LOCAL_DASHBOARD) -> None:
    """Starts a config's scorers. They stay until `serve down`.

    Example: stealthrl serve up --config cluster
    """
    from stealthrl.config.loading import load_config
    from stealthrl_jobs import remote

    if not in_job():
        remote.serve_up(address, config, overrides or [])
    from stealthrl_jobs.serve import up

    up(load_config(config, overrides or []))


@app.command()
def status(address: Dashboard = LOCAL_DASHBOARD, config: ConfigName = None, overrides: Overrides = None) -> None:
    """Prints each scorer with its replicas and the jobs that use it.

    Example: stealthrl serve status
    """
    _move_to_the_head(address)
    from stealthrl_jobs.serve import status

    status()


@app.command()
def scale(
    name: Annotated[str, Argument(metavar="NAME", help="A scorer, as in the config or in `serve status`.")],
    count: Annotated[int, Argument(metavar="N", min=1, max=1024, help="Its new number of replicas.")],
    address: Dashboard = LOCAL_DASHBOARD,
    config: ConfigName = None,
    overrides: Overrides = None,
) -> None:
    """Sets one scorer's number of replicas, and leaves the others alone.

    Example: stealthrl serve scale fast-detectgpt 3
    """
    _move_to_the_head(address)
    from stealthrl_jobs.serve import scale

    scale(name, count)


@app.command()
def down(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One scorer. The default is all.")] = None,
    force: Annotated[bool, Option("--force", help="Even if jobs use it. They save a checkpoint and stop.")] = False,
    address: Dashboard = LOCAL_DASHBOARD,
    config: ConfigName = None,
    overrides: Overrides = None,
) -> None:
    """Stops scorers that no job uses.

    Example: stealthrl serve down
    """
    _move_to_the_head(address)
    from stealthrl_jobs.serve import down

    down(name, force)


@app.command("config")
def print_config(config: ConfigName = None, overrides: Overrides = None) -> None:
    """Prints a config's scorers as a file for Ray's own `serve deploy`.

    Example: stealthrl serve config --config cluster > scorers.yaml
    """
    from stealthrl.config.loading import load_config
    from stealthrl_jobs.serve import print_serve_config

    print_serve_config(load_config(config, overrides or []))


def _move_to_the_head(address: str) -> None:
    if not in_job():
        from stealthrl_jobs import remote

        remote.as_it_is(address)
