"""The command line. Each command imports its work only when it runs, which keeps `--help` quick."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from stealthrl.errors import RunError, UserError
from stealthrl_jobs import cli_data, cli_harden, cli_serve, cli_setup, cli_sweep
from stealthrl_jobs.console import quiet_libraries, say
from stealthrl_jobs.job import in_job
from stealthrl_jobs.options import Address, By, ConfigName, Detectors, File, Out, Overrides, Resume, TrainingData
from stealthrl_jobs.signals import Interrupted, raise_on_signals

app = Typer(
    help="Shows where AI-text detectors break, by training a paraphraser against them, and repairs them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(cli_serve.app, name="serve")
app.command()(cli_data.data)
app.command()(cli_data.prepare)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"stealthrl {metadata.version('stealthrl')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Prints the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    data: TrainingData = None,
    out: Out = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Prints the config and the budget, and stops.")] = False,
    resume: Resume = False,
    address: Address = None,
) -> None:
    """Trains a paraphrase policy against detectors.

    Example: stealthrl train --data essays.jsonl --set trainer.max_steps=50
    """
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.train(address, config, overrides or [], data or [], out)
    from stealthrl_jobs.train import train

    train(config, overrides or [], data or [], out, resume, dry_run)


app.command()(cli_sweep.sweep)


@app.command()
def paraphrase(
    file: File,
    run: Annotated[str | None, Option(metavar="DIR", help="A run folder. The default is the untrained model.")] = None,
    judge: Annotated[
        bool, Option("--judge", help="Prints untouched and judged rows, which with a score are `evaluate --scores`.")
    ] = False,
    out: Out = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    resume: Resume = False,
    address: Address = None,
) -> None:
    """Rewrites each text with a run's policy.

    Example: stealthrl paraphrase essays.jsonl --run runs/first > rewrites.jsonl
    """
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.paraphrase(address, config, overrides or [], file, run, out, judge)
    if judge:
        from stealthrl_jobs.judged_paraphrase import paraphrase
    else:
        from stealthrl_jobs.paraphrase import paraphrase

    paraphrase(file, run, config, overrides or [], out, resume)


@app.command()
def evaluate(
    data: Annotated[
        list[str] | None, Option(metavar="FILE", help="Texts with their labels. Repeatable. The default is a sample.")
    ] = None,
    scores: Annotated[
        str | None, Option(metavar="FILE", help="Rows of `label` and `score` from any detector, in place of --data.")
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="Human rows that set thresholds. The default is half of the data's.")
    ] = None,
    run: Annotated[list[str] | None, Option(metavar="DIR", help="A run whose policy attacks. Repeatable.")] = None,
    detector: Detectors = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="none, untrained, policy, best-of-n or homoglyph. Repeatable. The default is all."),
    ] = None,
    rewrites: Annotated[
        list[str] | None, Option(metavar="FILE", help="Rewrites made elsewhere, with their source's `id`. Repeatable.")
    ] = None,
    threshold: Annotated[
        list[str] | None, Option(metavar="NAME=X", help="A threshold of your own; a probability for a classifier.")
    ] = None,
    by: By = None,
    out: Out = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    resume: Resume = False,
    address: Address = None,
) -> None:
    """Reports how detectors hold up, and whom they wrongly accuse.

    Example: stealthrl evaluate --data test.jsonl --run runs/first --detector binoculars --out results/first
    """
    from stealthrl_jobs.lineup import EvaluationRequest

    request = EvaluationRequest(
        data=data or (),
        scores=scores,
        calibration=calibration,
        runs=run or (),
        detectors=detector or (),
        methods=method or (),
        rewrites=rewrites or (),
        thresholds=threshold or (),
        by=by or (),
        out=out,
        config_name=config,
        overrides=overrides or (),
        resume=resume,
    )
    if address and not in_job():
        from stealthrl_jobs import remote

        remote.evaluate(address, request)
    from stealthrl_jobs.evaluate import evaluate

    evaluate(request)


app.command()(cli_harden.harden)


@app.command()
def score(
    file: File,
    detector: Detectors = None,
    config: ConfigName = None,
    overrides: Overrides = None,
) -> None:
    """Prints each text's detector scores. Higher means AI.

    Example: stealthrl score essays.jsonl --detector fast-detectgpt
    """
    from stealthrl.config.loading import load_config
    from stealthrl_jobs.score import score

    score(file, detector or [], load_config(config, overrides or []))


@app.command()
def reward(
    file: Annotated[str, Argument(metavar="FILE", help="Rows with a `source` and a `text`.")],
    run: Annotated[str | None, Option(metavar="DIR", help="Takes this run's config and calibration.")] = None,
    config: ConfigName = None,
    overrides: Overrides = None,
) -> None:
    """Prints each rewrite's reward, term by term.

    Example: stealthrl reward pairs.jsonl --set reward.mode=composite
    """
    from stealthrl_jobs.reward import reward

    reward(file, run, config, overrides or [])


app.command()(cli_setup.pull)
app.command()(cli_setup.doctor)


def main() -> None:
    with exit_statuses():
        app()


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turns what ends a command early into a line and a status."""
    quiet_libraries()
    raise_on_signals()
    try:
        yield
    except (UserError, RunError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except OSError as error:  # A full disk, a folder without permission.
        say(f"Error: {error.strerror or error}{f': {os.fsdecode(error.filename)}' if error.filename else ''}.", "red")
        sys.exit(1)
    except Interrupted as interruption:
        say("Interrupted.")
        sys.exit(interruption.exit_status)
