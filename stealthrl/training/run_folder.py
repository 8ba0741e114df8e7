"""The files of a run."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stealthrl.config.loading import dump_config
from stealthrl.config.schema import Config
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.files import append_rows, read_rows, write_atomically
from stealthrl.records import Adapter, Record
from stealthrl.training.checkpoints import list_checkpoints, load_checkpoint, save_checkpoint
from stealthrl.training.state import TrainingState

_PEFT_CONFIG = "adapter_config.json"
_PEFT_WEIGHTS = "adapter_model.safetensors"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.sources = path / "sources.jsonl"
        self.metrics = path / "metrics.jsonl"
        self.samples = path / "samples.jsonl"
        self.checkpoints = path / "checkpoints"
        self.adapter = path / "adapter"
        self.report = path / "report.html"

    def write_inputs(self, config: Config, sources: Sequence[Record]) -> None:
        rows = (
            {"id": s.id, "text": s.text, "label": s.label, "group": s.group, "document": s.columns.get("document")}
            for s in sources
        )
        write_atomically(self.sources, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
        write_atomically(self.config, dump_config(config).encode())

    def read_sources(self) -> list[Record]:
        return read_records(str(self.sources), "utf-8")

    def log_step(self, metrics: Mapping[str, float], samples: Iterable[Mapping[str, Any]]) -> None:
        append_rows(self.samples, samples)
        append_rows(self.metrics, [metrics])

    def save(self, state: TrainingState, config: Config) -> None:
        save_checkpoint(self.checkpoints, state, config)
        self.adapter.mkdir(exist_ok=True)
        write_atomically(self.adapter / _PEFT_CONFIG, state.learner.adapter.peft_config.encode())
        write_atomically(self.adapter / _PEFT_WEIGHTS, state.learner.adapter.weights)

    def latest_state(self) -> TrainingState | None:
        checkpoints = list_checkpoints(self.checkpoints)
        return load_checkpoint(checkpoints[-1]) if checkpoints else None

    def cut_logs(self, step: int) -> None:
        """Drops what was logged after `step`, which will be done again."""
        for log in (self.samples, self.metrics):
            log.touch()
            os.truncate(log, max((end for row, end in read_rows(log) if row["step"] <= step), default=0))

    def metric_rows(self) -> list[dict[str, float]]:
        return [row for row, _ in read_rows(self.metrics)]

    def sample_rows(self) -> Iterator[dict[str, Any]]:
        return (row for row, _ in read_rows(self.samples))

    def policy_files(self) -> list[Path]:
        """The files that it takes to use the policy. One chosen on validation goes before that of the last step."""
        for folder in (self.path / "best", self.adapter):
            files = [self.config, folder / _PEFT_CONFIG, folder / _PEFT_WEIGHTS]
            if all(file.is_file() for file in files):
                return files
        raise UserError(f"{self.path} is not a run folder with a config.yaml and a trained adapter.")

    def read_policy(self) -> Adapter:
        _, peft_config, weights = self.policy_files()
        return Adapter(0, peft_config.read_text(), weights.read_bytes())
