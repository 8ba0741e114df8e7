"""What `stealthrl harden` was asked for, read and checked before Torch or Ray is imported."""

from collections.abc import Sequence
from dataclasses import dataclass

from stealthrl.config.loading import load_config, named_detectors
from stealthrl.config.schema import Config
from stealthrl.config.scoring import DetectorConfig
from stealthrl.errors import UserError
from stealthrl.evaluation.inputs import read_files
from stealthrl.hardening.rows import apart_from, usable_rows
from stealthrl.plurals import counted
from stealthrl.records import Record
from stealthrl_jobs.lineup import hub_revisions
from stealthrl_jobs.policies import run_config, run_folder


@dataclass(frozen=True)
class Data:
    rows: list[Record]
    tested: list[Record]
    notes: list[str]


@dataclass(frozen=True)
class HardenRequest:
    detector: str
    data: Sequence[str]
    runs: Sequence[str] = ()
    test: Sequence[str] = ()
    by: Sequence[str] = ()
    out: str | None = None
    config_name: str | None = None
    overrides: Sequence[str] = ()
    resume: bool = False

    def load_config(self) -> Config:
        """That of the last run, whose budget a fresh attack gets, with the command's own laid over it."""
        if not self.runs:
            return load_config(self.config_name, self.overrides)
        config = run_config(self.runs[-1], self.config_name, self.overrides)
        return config.model_copy(update={"revisions": hub_revisions(config)})

    def load_detector(self, config: Config) -> DetectorConfig:
        known = [each for run in self.runs for each in run_folder(run).read_config().reward.detectors]
        named = [*known, *config.reward.detectors, *config.evaluation.detectors]
        return {each.name: each for each in named}.get(self.detector) or named_detectors(config, [self.detector])[0]

    def read_data(self, config: Config, detector: DetectorConfig) -> Data:
        given, tested = (read_files(names, config.data) for names in (self.data, self.test))
        rows, notes = usable_rows(given, detector.min_words), []
        if left_out := len(given) - len(rows):
            fault = f"repeated or under {counted(detector.min_words, 'word')}"
            notes.append(f"Left out: {counted(left_out, 'row')} of --data, {fault}.")
        kept = apart_from(rows, tested) if tested else rows
        if shared := len(rows) - len(kept):
            overlap = f"Documents that overlap with --test hold {shared:,} of {counted(len(rows), 'row')} in --data"
            if shared > len(kept):
                raise UserError(f"{overlap}. A repair must be tested on other texts than it learns from.")
            notes.append(f"{overlap}, and are left out.")
        return Data(kept, tested, notes)
