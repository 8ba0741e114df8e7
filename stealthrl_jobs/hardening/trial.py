"""Puts a repaired detector to the test: against the old one, the controls, and attacks old and new."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from stealthrl.config.schema import Config
from stealthrl.config.scoring import DetectorConfig
from stealthrl.data.cells import UNTOUCHED, cell_text, is_untouched
from stealthrl.data.sources import derive_seed
from stealthrl.errors import UserError
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.evaluation.overlap import OVERLAP_WORDS, count_overlap
from stealthrl.evaluation.table import Detector, Table
from stealthrl.hardening.comparison import (
    AFTER,
    BEFORE,
    HELD_OUT,
    TARGET,
    TYPOS,
    WITHOUT_REWRITES,
    WRITER_COLUMNS,
    Comparison,
    Design,
)
from stealthrl.hardening.outputs import Provenance, reported, write_card, write_report
from stealthrl.hardening.rows import RepairRows, choose_left_out, without
from stealthrl.hardening.typos import with_typos
from stealthrl.plurals import counted
from stealthrl.records import Record
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.given_thresholds import LOG_ODDS
from stealthrl_jobs.hardening.best_of import best_of_name, best_rewrites
from stealthrl_jobs.hardening.request import Data, HardenRequest
from stealthrl_jobs.hardening.workshop import Workshop
from stealthrl_jobs.lineup import method_names
from stealthrl_jobs.measuring import Rewrites, cut_off_notes, measure
from stealthrl_jobs.policies import Policy, run_folder

FRESH_POLICY = "fresh-policy"


@dataclass(frozen=True)
class Repair:
    detector: DetectorConfig
    made: Provenance
    policies: Mapping[str, Policy]


class Trial:
    """It is set up before the repair, so that a mistake in its files or settings costs no work.

    Without test files it measures the held-back rows, untouched and mistyped, and nothing else.
    """

    def __init__(self, request: HardenRequest, config: Config, data: Data, rows: RepairRows) -> None:
        self._request, self._rows, self._settings = request, rows, config.harden
        self._runs = dict(zip(method_names(request.runs), request.runs, strict=True))
        tested = data.tested or rows.held_back
        by = [*(name for name in WRITER_COLUMNS if any(cell_text(r.columns.get(name)) for r in tested)), *request.by]
        self._inputs = inputs_of(tested, by)  # Alone first, as they themselves must have the columns of --by.
        if data.tested:
            self._inputs = inputs_of(tested, by, ("--data", rows.calibration))
        self._overlaps = list(self._overlap_notes(data.tested))
        self._notes = [*data.notes, *self._inputs.notes, *self._overlaps]
        self._best_of_name = best_of_name(config.harden.best_of)
        ours = {TYPOS, FRESH_POLICY, self._best_of_name, "policy", *self._runs}
        if taken := ours & set(self._inputs.rewrites):
            raise UserError(f"'{min(taken)}' is a method of the repair's own, and of rewrites in --test. Rename those.")

        sources = self._inputs.sources if data.tested else {}
        drawn = sorted(sources, key=lambda row: derive_seed(sources[row].text))[: config.harden.attacked_texts]
        self.attacked = {row: sources[row] for row in drawn}
        self._has_controls = bool(data.tested) and config.harden.controls
        self._left_out = dict(self._choose_left_out(data.tested)) if self._has_controls else {}
        if not data.tested:
            self._notes.append("No --test was given, so the texts are the documents that were held back from --data.")

    def run(self, shop: Workshop, repair: Repair) -> Comparison:
        detectors = {BEFORE: shop.detector, AFTER: repair.detector}
        rewrites = self._untouched_and_mistyped(shop.config.seed) | self._inputs.rewrites
        rewrites |= self._rewritten_by(shop, repair.policies) if self.attacked else {}
        old = [name for name in rewrites if name not in (UNTOUCHED, TYPOS)]
        folders = {name: run_folder(run) for name, run in self._runs.items()}
        folders = folders or {"policy": RunFolder(shop.destination.folder / "policy")}

        def report(*more_notes: str) -> Comparison:
            notes = [_describe_run(name, folder) for name, folder in folders.items() if name in rewrites]
            return self._report(shop, repair, detectors, rewrites, old, [*notes, *more_notes])

        def report_so_far(*more_notes: str) -> None:
            """A stage can take hours. The report of an earlier start stays while it shows anything more."""
            if reported(shop.destination.folder) <= {(role, method) for role in detectors for method in rewrites}:
                report(*more_notes)

        for role, rows in self._controls(repair.made.training):
            report_so_far()
            detectors[role] = shop.fine_tune(role, rows, f"tuning/{role}/detector")
        if self.attacked and self._settings.fresh_attack:
            report_so_far()
            fresh = shop.train_policy(repair.detector, self._rows, FRESH_POLICY)
            rewrites |= self._rewritten_by(shop, {FRESH_POLICY: fresh})
            folders[FRESH_POLICY] = RunFolder(shop.destination.folder / FRESH_POLICY)
            report_so_far(f"The other fresh attack, {self._best_of_name}, is not measured yet, and may be stronger.")
            rewrites[self._best_of_name] = self._best_of(shop, repair)
        return report()

    def _overlap_notes(self, tested: Sequence[Record]) -> Iterator[str]:
        for name, run in self._runs.items():
            folder = run_folder(run)
            if tested and folder.sources.exists() and (overlap := count_overlap(tested, folder.read_sources())):
                shared = f"a document or {OVERLAP_WORDS} words"
                yield f"Overlap: {name} was trained on texts that share {shared} with {overlap:,} tested."

    def _choose_left_out(self, tested: Sequence[Record]) -> Iterator[tuple[str, str]]:
        asked = {"domain": self._settings.held_out_domain, "generator": self._settings.held_out_generator}
        remaining = self._rows.training
        for column, wanted in asked.items():
            if value := choose_left_out(column, wanted, self._rows.training, tested):
                remaining = without(remaining, {column: value})
                yield column, value
            else:
                self._notes.append(f"No {column} was held out: none of --test's is a small enough part of --data.")
        if len({row.label for row in remaining}) < 2:
            raise UserError("Without harden.held_out_domain and held_out_generator, --data has only one label left.")

    def _controls(self, training: Sequence[Record]) -> Iterator[tuple[str, Sequence[Record]]]:
        if self._has_controls and len(untouched := list(filter(is_untouched, training))) < len(training):
            yield WITHOUT_REWRITES, untouched
        if self._left_out:
            yield HELD_OUT, without(training, self._left_out)

    def _untouched_and_mistyped(self, seed: int) -> Rewrites:
        share, sources = self._settings.typo_share, self._inputs.sources
        mistyped = {row: with_typos(each.text, share, derive_seed(seed, each.text)) for row, each in sources.items()}
        return {UNTOUCHED: self._inputs.untouched} | ({TYPOS: mistyped} if mistyped else {})

    def _rewritten_by(self, shop: Workshop, policies: Mapping[str, Policy]) -> Rewrites:
        made = shop.bench.rewrite([(policy, 1) for policy in policies.values()], list(self.attacked.values()))
        for (name, policy), by_source in zip(policies.items(), made, strict=True):
            self._notes += cut_off_notes(name, policy, [one for (one,) in by_source])
        return {
            name: {row: one["text"] for row, (one,) in zip(self.attacked, by_source, strict=True)}
            for name, by_source in zip(policies, made, strict=True)
        }

    def _best_of(self, shop: Workshop, repair: Repair) -> dict[int, str]:
        threshold = repair.made.thresholds["overall"][TARGET]["score"]
        texts, notes = best_rewrites(shop, repair.detector, threshold, list(self.attacked.values()))
        self._notes += notes
        return dict(zip(self.attacked, texts, strict=True))

    def _report(
        self,
        shop: Workshop,
        repair: Repair,
        detectors: Mapping[str, DetectorConfig],
        rewrites: Rewrites,
        old: Sequence[str],
        run_notes: Sequence[str],
    ) -> Comparison:
        config, names = shop.bench.config, {role: each.name for role, each in detectors.items()}
        methods = measure(shop.bench, config, self._inputs, rewrites, unjudged=(UNTOUCHED, TYPOS))
        tested = [Detector(name, LOG_ODDS) for name in names.values()]
        table = Table(self._inputs.texts, methods, tested, [*self._notes, *run_notes])
        fresh = [name for name in (self._best_of_name, FRESH_POLICY) if name in rewrites]
        design = Design(
            names, old, fresh, self._left_out if HELD_OUT in names else {}, self._request.by, self._overlaps
        )
        runs = [{"method": name, "run": run} for name, run in self._runs.items()]
        about = {"judge": config.evaluation.judge if old else None, "runs": runs}
        comparison = write_report(shop.destination.folder, Analysis(table, config), design, about)
        write_card(shop.destination.folder / "detector", repair.made, comparison)
        shop.destination.try_to_publish()
        return comparison


def _describe_run(name: str, folder: RunFolder) -> str:
    config = folder.read_config()
    most = f"up to {counted(config.trainer.max_steps, 'step')}"
    steps = counted(len(folder.metric_rows()), "step") if folder.metrics.exists() else most
    samples = config.trainer.groups_per_step * config.rollout.group_size
    against = ", ".join(each.name for each in config.reward.scored_detectors) or "no detector"
    return f"{name} is {config.model.name}, trained against {against} for {steps} of {samples} samples."
