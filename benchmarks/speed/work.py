"""What the trainers that run without Ray have in common: the options of `stealthrl train`, and its log."""

import json
from pathlib import Path
from typing import Annotated

import torch
import typer

from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.data.reader import SAMPLE, read_data, read_records
from stealthrl.data.sources import PromptSchedule, select_sources

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Preset = Annotated[str, typer.Option("--config")]
Settings = Annotated[list[str] | None, typer.Option("--set")]
Data = Annotated[str | None, typer.Option("--data")]


def load_work(preset: str, settings: list[str] | None, data: str | None) -> tuple[Config, PromptSchedule]:
    config = load_config(preset, settings or [])
    records = read_data([data], config.data) if data else read_records(SAMPLE)
    return config, PromptSchedule(select_sources(records, config.data.human_sources), config)


def log_step(out: Path, **metrics: float) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "metrics.jsonl").open("a") as log:
        print(json.dumps(metrics), file=log)
