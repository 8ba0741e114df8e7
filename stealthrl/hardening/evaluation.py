"""Tests a repaired detector against the old one and the controls, under the old attacks and adaptive ones."""

from collections.abc import Iterator, Mapping, Sequence

from stealthrl.attacks.by_model import Attacked, BestOf, rewrite_once
from stealthrl.attacks.edits import with_slips
from stealthrl.config import DetectorConfig
from stealthrl.data.cells import ORIGINAL, is_original
from stealthrl.errors import UserError
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.attackers import Attacker
from stealthrl.evaluation.inputs import Inputs, Rewrites, inputs_of
from stealthrl.evaluation.pipeline import mark_training_texts, measure
from stealthrl.evaluation.table import Method, Table
from stealthrl.hardening.comparison import (
    AFTER,
    BEFORE,
    NO_REWRITES,
    TYPOS,
    UNSEEN,
    WRITER_COLUMNS,
    Comparison,
    Design,
)
from stealthrl.hardening.outputs import Provenance, reported, write_card, write_report
from stealthrl.hardening.pipeline import RepairPipeline
from stealthrl.hardening.plan import (
    RepairData,
    RepairPlan,
    choose_left_out,
    evaluation_config,
    policy_of_round,
    without,
)
from stealthrl.hardening.self_test import failures
from stealthrl.hardening.splits import RepairRows
from stealthrl.hardening.thresholds import at_recommended, columns_in, recommended_score
from stealthrl.hashing import derive_seed
from stealthrl.messages import say
from stealthrl.records import Record
from stealthrl.rewriting import Policy
from stealthrl.training.run_folder import RunFolder

ADAPTIVE_POLICY = "fresh-policy"

_HELD_OUT = "the held-out documents"
_NO_TEST = (
    "No --test was given, so the texts are the documents that were held out of --data. Their human texts also set the "
    "recommended thresholds, so expect more false positives on others."
)


class RepairEvaluation:
    """Tests a repair on the test files. Without any it takes the held-out rows, and attacks them only with --rounds.

    It is set up before the repair starts, so that a mistake in its files or settings costs no work.
    """

    def __init__(self, plan: RepairPlan, data: RepairData, rows: RepairRows) -> None:
        config, by = plan.config, data.by
        self._runs, self._rows, self._by, self._settings = plan.runs, rows, by, config.harden
        tested = data.tested or rows.held_out
        self._held_out = inputs_of(rows.held_out, columns_in(rows.held_out, by)) if data.tested else None
        by = [*columns_in(tested, WRITER_COLUMNS), *by]
        self._inputs = inputs_of(tested, by)  # First alone, as the tested rows themselves need the columns of --by.
        if data.tested:
            self._inputs = inputs_of(tested, by, ("--data", rows.calibration))
        self._notes = [*data.notes, *self._inputs.notes]
        self._best_of_name = f"best-of-{config.harden.best_of}"
        own_policies = map(policy_of_round, range(1, (config.harden.rounds or 1) + 1))
        ours = {TYPOS, ADAPTIVE_POLICY, self._best_of_name, *own_policies, *self._runs}
        if taken := ours & set(self._inputs.rewrites):
            raise UserError(f"'{min(taken)}' is a method of the repair's own, and of rewrites in --test. Rename those.")

        sources = self._inputs.sources if data.tested or config.harden.rounds else {}
        drawn = sorted(sources, key=lambda row: derive_seed(sources[row].text))[: config.harden.attacked_texts]
        self.attacked = {row: sources[row] for row in drawn}
        self._has_controls = bool(data.tested) and config.harden.controls
        self._left_out = dict(self._choose_left_out(data.tested)) if self._has_controls else {}
        if not data.tested:
            self._notes.append(_NO_TEST)

    def run(self, pipeline: RepairPipeline, made: Provenance) -> Comparison:
        repaired, output = pipeline.detectors[AFTER], pipeline.output
        detectors = {
            BEFORE: pipeline.detectors[BEFORE],
            AFTER: repaired,
        } | pipeline.detectors  # The compared two first.
        backend, sources = pipeline.cache, list(self.attacked.values())
        rewrites = self._original_and_mistyped(pipeline.config.seed) | self._inputs.rewrites
        rewrites |= self._by_row(rewrite_once(backend, pipeline.policies, sources)) if sources else {}
        folders = {name: RunFolder(output.folder / name) for name in pipeline.policies}
        folders |= {method: folder for method, (_, folder) in self._runs.items()}

        def report(*notes: str) -> Comparison:
            attackers = {name: Attacker.of(folder) for name, folder in folders.items()}
            comparison = self._report(pipeline, detectors, rewrites, attackers, notes)
            write_card(output.folder / "detector", made, comparison)
            output.try_to_publish()
            return comparison

        def report_so_far(*more_notes: str) -> None:
            """Reports before a stage that can take hours, unless a resumed repair has a fuller report already."""
            if reported(output.folder) <= {(role, method) for role in detectors for method in rewrites}:
                report(*more_notes)

        for role, rows in self._controls(made.training):
            report_so_far()
            detectors[role] = pipeline.fine_tune(role, rows)
        if sources and self._settings.fresh_attack:
            report_so_far()
            adaptive = pipeline.train_policy(repaired, ADAPTIVE_POLICY)
            rewrites |= self._by_row(rewrite_once(backend, {ADAPTIVE_POLICY: adaptive}, sources))
            folders[ADAPTIVE_POLICY] = RunFolder(output.folder / ADAPTIVE_POLICY)
        if sources and self._settings.fresh_attack and self._held_out:
            name, threshold = self._best_of_name, recommended_score(made.thresholds)
            report_so_far(f"The other adaptive attack, {name}, is not measured yet, and may be stronger.")
            say(f"Attacking {repaired.name} with {name}.", "bold")
            untrained = Policy(pipeline.config.updated({"rollout.draws": 1}), None)  # Its samples are the draws.
            best_of = BestOf(name, untrained, self._settings.best_of, [repaired], threshold)
            config = evaluation_config(pipeline.config, [repaired])
            rewrites |= self._by_row({name: best_of.attack(backend, config, sources)})
        return report()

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
        if self._has_controls and len(original := list(filter(is_original, training))) < len(training):
            yield NO_REWRITES, original
        if self._left_out:
            yield UNSEEN, without(training, self._left_out)

    def _original_and_mistyped(self, seed: int) -> Rewrites:
        share, sources = self._settings.typo_share, self._inputs.sources
        mistyped = {row: with_slips(each.text, share, derive_seed(seed, each.text)) for row, each in sources.items()}
        return {ORIGINAL: self._inputs.original} | ({TYPOS: mistyped} if mistyped else {})

    def _by_row(self, attacked: Mapping[str, Attacked]) -> Rewrites:
        """Files each attack's texts under the rows of their sources, and keeps its notes."""
        self._notes += [note for _, notes in attacked.values() for note in notes]
        return {name: dict(zip(self.attacked, texts, strict=True)) for name, (texts, _) in attacked.items()}

    def _report(
        self,
        pipeline: RepairPipeline,
        detectors: Mapping[str, DetectorConfig],
        rewrites: Rewrites,
        attackers: Mapping[str, Attacker],
        notes: Sequence[str],
    ) -> Comparison:
        adaptive = [name for name in (self._best_of_name, ADAPTIVE_POLICY) if name in rewrites]
        old = [name for name in rewrites if name not in (ORIGINAL, TYPOS, *adaptive)]
        config = evaluation_config(pipeline.config, list(detectors.values()))
        names = {role: each.name for role, each in detectors.items()}
        methods = measure(pipeline.cache, config, self._inputs, rewrites, unjudged=(ORIGINAL, TYPOS))
        for method in methods:
            method.attacker = attackers.get(method.name)
        attacking = {method: run for method, run in self._runs.items() if method in rewrites}
        _, overlaps = mark_training_texts(methods, attacking, self._inputs)
        runs = [{"method": method, "run": run} for method, (run, _) in self._runs.items()]
        about = {"judge": config.evaluation.judge if old else None, "runs": runs}
        unseen = [value for column, value in self._left_out.items() if column == "domain"]
        thresholds = [pipeline.thresholds(each, unseen if role == UNSEEN else ()) for role, each in detectors.items()]

        def analysis(inputs: Inputs, methods: list[Method], notes: list[str]) -> Analysis:
            tested = zip(config.evaluation.detectors, thresholds, strict=True)
            at = [at_recommended(each, own, config, inputs) for each, own in tested]
            return Analysis(Table(inputs.texts, methods, at, notes, about), config)

        main = analysis(self._inputs, methods, [*self._notes, *overlaps, *notes])
        failed = [*failures(main, "--test" if self._held_out else _HELD_OUT)]
        if held_out := self._held_out:
            originals = measure(pipeline.cache, config, held_out, {ORIGINAL: held_out.original})
            failed += failures(analysis(held_out, originals, []), _HELD_OUT)
        by_round = pipeline.attackers | {AFTER: [ADAPTIVE_POLICY] if ADAPTIVE_POLICY in rewrites else []}
        left_out = self._left_out if UNSEEN in names else {}
        design = Design(names, old, adaptive, left_out, self._by, attackers, by_round if self.attacked else {})
        write_report(pipeline.output.folder, comparison := Comparison(main, design, failed))
        return comparison
