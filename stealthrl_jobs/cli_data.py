"""The options of `stealthrl data` and `stealthrl prepare`."""

from typing import Annotated

from typer import Option

from stealthrl_jobs.options import ConfigName, File, Overrides


def data(file: File, config: ConfigName = None, overrides: Overrides = None) -> None:
    """Prints a file's rows as every command understands them.

    Example: stealthrl data essays.csv --set data.columns.text=Answer
    """
    from stealthrl.config.loading import load_config
    from stealthrl_jobs.show_data import show_data

    show_data(file, load_config(config, overrides or []).data)


def prepare(
    data: Annotated[list[str], Option(metavar="FILE", help="Texts with their labels. Repeatable.")],
    out: Annotated[str | None, Option(metavar="DIR", help="A new folder for the three sets.")] = None,
    config: ConfigName = None,
    overrides: Overrides = None,
) -> None:
    """Makes training, calibration and test sets of passages, split by document and matched in length.

    Example: stealthrl prepare --data human.csv --data generated.jsonl --out sets
    """
    from stealthrl.config.loading import load_config
    from stealthrl_jobs.prepare import prepare

    prepare(data, out, load_config(config, overrides or []))
