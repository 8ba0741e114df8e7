"""The files of a sweep. Its progress is read from its run folders alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import ValidationError

from stealthrl.config import Config, DataConfig, parse_yaml
from stealthrl.data.reader import read_data, read_records
from stealthrl.data.writer import record_line
from stealthrl.errors import UserError
from stealthrl.files import read_text, write_atomically
from stealthrl.records import Record
from stealthrl.sweeps.definition import Sweep
from stealthrl.training.run_folder import RunFolder

_ROWS = "rows.jsonl"
_MAX_RECORD_BYTES = 2**27
_MAX_FOLDER_CHARACTERS = 60


@dataclass(frozen=True)
class Run:
    """One arm with one seed."""

    arm: str
    config: Config
    folder: RunFolder
    log: Path  # What it printed.

    @property
    def name(self) -> str:
        return f"{self.arm}, seed {self.config.seed}"

    def starts_like(self, other: "Run") -> bool:
        """Whether two runs on one sweep's data have the same thresholds, split and validation before training."""
        keys = {"trainer", "reward"}
        detectors = self.config.reward.scored_detectors
        return (
            self.config.model_dump(exclude=keys) == other.config.model_dump(exclude=keys)
            and detectors == other.config.reward.scored_detectors
            and not any(each.is_function for each in detectors)  # The user may edit one between the runs.
        )

    def is_finished(self) -> bool:
        """Whether the run took all its steps and then wrote its report."""
        folder, last_step = self.folder, self.config.trainer.max_steps
        if len(folder.metric_rows()) < last_step:
            return False
        is_saved = folder.saved_step() in (last_step, 0)  # With none, the user has cleared the checkpoints away.
        return is_saved and folder.has_current_report()


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.data = path / "data"
        self.logs = path / "logs"
        self.summary = path / "summary.json"
        self.curves = path / "curves.svg"
        self.report = path / "report.html"

    def write_inputs(self, sweep: Sweep, records: Sequence[Record]) -> None:
        """Stores the sweep and its rows, so that a run that starts days later trains on the same rows as the first."""
        if records and not self.config.exists():
            self.data.mkdir(exist_ok=True)
            write_atomically(self.data / _ROWS, map(record_line, records))
        record = yaml.safe_dump(sweep.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=120)
        write_atomically(self.config, record.encode())

    def read_sweep(self) -> Sweep:
        values = parse_yaml(read_text(str(self.config), _MAX_RECORD_BYTES, "utf-8"), str(self.config))
        if not isinstance(values, dict) or "arms" not in values:
            raise UserError(f"{self.path} is not the folder of a sweep.")
        try:
            return Sweep.model_validate(values)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise UserError(f"{self.config} is damaged, or from a later StealthRL: see its '{key}'.") from None

    def data_files(self) -> list[str]:
        return [str(path) for path in (*self.data.glob(_ROWS), *sorted(self.data.glob("[0-9]*")))]

    def check_resumable(self, sweep: Sweep, records: Sequence[Record], settings: DataConfig) -> None:
        if read_stored_data(self.data_files(), settings) != records:
            raise UserError("Cannot resume with other data. Leave out --data to go on with the sweep's own.")
        for run in self.runs(sweep):
            if (step := run.folder.saved_step()) > run.config.trainer.max_steps:
                raise UserError(f"Run '{run.name}' is at step {step} already, which is past trainer.max_steps.")

    def runs(self, sweep: Sweep) -> list[Run]:
        """The sweep's runs, ordered seed by seed so that a sweep that is cut short has tried every arm."""
        folders: list[str] = []
        by_turn: dict[int, list[Run]] = defaultdict(list)
        for arm in sweep.arms:
            name = _folder_name(arm.name)
            while name in folders:
                name += f"-{len(folders) + 1}"
            folders.append(name)
            for turn, seed in enumerate(arm.seeds):
                folder, log = self.path / "runs" / name / f"seed-{seed}", self.logs / f"{name}-seed-{seed}.txt"
                by_turn[turn].append(Run(arm.name, arm.config.updated({"seed": seed}), RunFolder(folder), log))
        return [run for runs in by_turn.values() for run in runs]


def read_stored_data(files: Sequence[str], settings: DataConfig) -> list[Record]:
    """Reads the data in a sweep's folder: either its own rows.jsonl, or numbered copies of the user's files."""
    return read_records(files[0], "utf-8") if files and Path(files[0]).name == _ROWS else read_data(files, settings)


def _folder_name(name: str) -> str:
    """A name that needs no quotes in a shell. It is in lower case, as some file systems ignore case."""
    return re.sub(r"[^a-z0-9_.]+", "-", name.lower())[:_MAX_FOLDER_CHARACTERS].strip(".-") or "arm"
