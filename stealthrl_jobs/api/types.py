"""What the API takes and returns."""

import html
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from stealthrl.config import Config, DetectorLike
from stealthrl.errors import UserError, one_line
from stealthrl.files import read_rows
from stealthrl.paths import expand_home
from stealthrl.records import Row
from stealthrl.training.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]
Data: TypeAlias = "PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]] | pandas.DataFrame"
Overrides = Mapping[str, Any] | Sequence[str]
Settings = tuple[str | None, Sequence[str]]  # A config's name, and its overrides as KEY=VALUE.
Detectors = DetectorLike | Sequence[DetectorLike]


def ignore(row: Row) -> None:
    """The default `on_row`."""


class Evaluation:
    """An evaluation's figures. A notebook shows it as its report."""

    def __init__(
        self, summary: Row, report: Callable[[], str], samples: Callable[[], Iterable[Row]], folder: Path | None
    ) -> None:
        self.summary = summary  # All of results.json.
        self.results: list[Row] = summary["results"]  # An entry for each method and detector.
        self.folder = folder  # Where its files are, if it wrote any.
        self._report, self._samples = cache(report), samples

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Opens the folder of an evaluation or a repair."""
        path = expand_home(os.fspath(folder)).absolute()
        try:
            summary = json.loads((path / "results.json").read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{folder} has no results.json that can be read. {one_line(error)}") from None
        report = partial((path / "report.html").read_text, "utf-8")
        return cls(summary, report, lambda: (row for row, _ in read_rows(path / "samples.jsonl")), path)

    @property
    def verdicts(self) -> list[Row]:
        """One for each detector and threshold. An evaluation of version 0.1.0 has none."""
        return self.summary.get("verdicts", [])

    @property
    def passed(self) -> bool | None:
        """Whether every detector meets every requirement. None if there were none."""
        outcomes = {verdict["passed"] for verdict in self.verdicts} - {None}
        return all(outcomes) if outcomes else None

    @property
    def samples(self) -> list[Row]:
        """The rows of samples.jsonl: each text by each method, with its scores."""
        return list(self._samples())

    def to_pandas(self) -> "pandas.DataFrame":
        """The results, with the columns of results.csv."""
        from stealthrl.evaluation.report.results import table_row

        return _frame(map(table_row, self.results))

    def to_html(self) -> str:
        """The report, as a page that opens offline."""
        return self._report()

    def __repr__(self) -> str:
        return "\n\n".join(self.summary["finding"])

    def _repr_html_(self) -> str:
        return _framed(self.to_html())


@dataclass(frozen=True)
class Repair:
    """A repaired detector, or the new thresholds of one that has no weights."""

    folder: Path
    detector: str  # Its name, as `score` and `evaluate` take it.
    thresholds: Row  # All of stealthrl_thresholds.json.
    evaluation: Evaluation | None  # Before and after. A detector without weights has one only if it was given a test.

    @property
    def passed(self) -> bool | None:
        """Whether it may replace the old detector, by its own test. None for a detector without weights."""
        return self.evaluation.summary.get("repair", {}).get("passed") if self.evaluation else None

    def _repr_html_(self) -> str | None:
        return self.evaluation._repr_html_() if self.evaluation else None


@dataclass(frozen=True)
class Run:
    """A training run. It stands for its folder wherever a path is taken, and a notebook shows it as its report."""

    folder: Path

    @property
    def config(self) -> Config:
        return RunFolder(self.folder).read_config()

    @property
    def metrics(self) -> list[Row]:
        """The rows of metrics.jsonl, one for each step."""
        return RunFolder(self.folder).metric_rows()

    @property
    def validations(self) -> list[Row]:
        return RunFolder(self.folder).validation_rows()

    @property
    def adapter(self) -> Path:
        """The PEFT folder of its policy: the best validated step, or else the last."""
        return RunFolder(self.folder).policy_files()[-1].parent

    def to_pandas(self) -> "pandas.DataFrame":
        return _frame(self.metrics)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str | None:
        report = RunFolder(self.folder).report
        return _framed(report.read_text("utf-8")) if report.exists() else None


def _frame(rows: Iterable[Row]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(list(rows))


def _framed(page: str) -> str:
    """Puts a page in a frame, where its styles cannot reach the notebook's."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: 40rem; border: 0"></iframe>'
