"""The stages of a repair: attack, rewrite, fine-tune and set thresholds. Each keeps its work and skips what is done."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from stealthrl.attacks.by_model import screened
from stealthrl.cache import CachedBackend
from stealthrl.config import DetectorConfig
from stealthrl.hardening.comparison import AFTER
from stealthrl.hardening.outputs import Provenance, write_card, write_rows
from stealthrl.hardening.plan import OWN_POLICY, RepairData, RepairPlan, attack_config
from stealthrl.hardening.splits import RepairRows
from stealthrl.hardening.thresholds import scored, thresholds_of, write_thresholds
from stealthrl.hardening.tuning import (
    TRAINING_FILE,
    FineTuneSchedule,
    Step,
    TuningFolder,
    has_normaliser,
    is_tuned,
    label_weights,
    learnt_rewrites,
)
from stealthrl.messages import say, warn
from stealthrl.models.hub import CARD_FILE, FINGERPRINTS_FILE, ModelRef, pin
from stealthrl.models.loading import load_tokenizer
from stealthrl.models.normaliser import normalises
from stealthrl.protocols import Output
from stealthrl.records import LearnerState, Pair, Record, Row
from stealthrl.rewriting import Policy
from stealthrl.scoring.fingerprints import write_fingerprints
from stealthrl.scoring.specs import ai_signs
from stealthrl.stages import tuning_stage, with_own_resources
from stealthrl.training.plan import TrainingPlan, check_same_config, check_same_sources
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.session import run_training
from stealthrl.training.setup import NothingFlaggedError


class RepairPipeline:
    def __init__(
        self, plan: RepairPlan, data: RepairData, rows: RepairRows, cache: CachedBackend, output: Output
    ) -> None:
        self.detector, self.cache, self.output = plan.detector, cache, output
        self.config = plan.config  # It gains each new detector's revision.
        self.policies = dict(plan.policies)
        self._data, self._rows, self._spec = data, rows, plan.spec

    def repair(self) -> tuple[DetectorConfig, Provenance]:
        """Writes the repaired detector with its thresholds and model card."""
        folder, rows, settings = self.output.folder, self._rows, self.config.harden
        has_learnt = is_tuned(folder)
        self.policies = self.policies or {OWN_POLICY: self.train_policy(self.detector, OWN_POLICY, has_learnt)}
        rewrites = self._faithful_rewrites(rows.sources[: settings.rewritten_texts])
        if not rewrites:
            warn("No rewrite keeps its meaning, so the detector learns from --data alone.")
        training = [*rows.training, *rewrites]
        if not has_learnt:
            write_rows(folder / TRAINING_FILE, training, weight=label_weights(training, settings))
        repaired = self.fine_tune(AFTER, training, "detector")
        write_rows(folder / "held_back.jsonl", rows.held_out)

        say(f"The repaired detector is in {self.output.subfolder('detector').name}.", "bold")
        write_thresholds(folder / "detector", thresholds := self.thresholds(repaired))
        if not (is_normalised := normalises(load_tokenizer(ModelRef(str(folder / "detector"))))):
            warn("Its tokenizer has no normaliser, so invisible and look-alike characters can still get past it.")
        files = self._data.data_files, self._data.test_files
        made = Provenance(self._spec.models[0], *files, training, thresholds, self.config, is_normalised)
        if not (folder / "detector" / CARD_FILE).exists():
            write_card(folder / "detector", made)
        return repaired, made

    def thresholds(self, detector: DetectorConfig) -> Row:
        humans = scored(self.cache, self.config, detector, self._rows.calibration)
        return thresholds_of(detector, humans, self.config, self._data.by)

    def train_policy(self, against: DetectorConfig, folder_name: str, is_in_use: bool = False) -> Policy:
        """Trains a policy against a detector. With `is_in_use`, a saved one is kept even if it has steps left.

        Thresholds come from the held-out rows, as a repaired detector is overconfident on the rows that it trained on.
        """
        output, config = self.output.subfolder(folder_name), attack_config(self.config, against)
        plan, folder = TrainingPlan(config, self._rows.sources, self._rows.calibration), RunFolder(output.folder)
        if folder.config.exists():
            stored = folder.read_config()
            if [each.name for each in stored.reward.detectors] == [against.name]:
                stored = attack_config(stored, against)  # A URI's local copy has a new path at each start.
            check_same_config(stored, config)
            check_same_sources(folder.read_sources(), plan.sources)
        state = folder.latest_state()
        if not (state and (is_in_use or (state.step == config.trainer.max_steps and folder.report.exists()))):
            say(f"Training a policy against {against.name}.", "bold")
            for warning in plan.warnings():
                warn(warning)
            try:
                self.cache.backend.run(run_training(plan, self.cache.backend, output, time.monotonic()))
            except NothingFlaggedError:  # Such a detector needs its repair most.
                warn(f"{against.name} flags none of the AI texts, so the policy trains on unflagged ones.")
                folder.config.unlink()
                self.config = self.config.updated({"data.flagged_only": False})
                return self.train_policy(against, folder_name)
        return Policy(config, folder.read_policy())

    def fine_tune(self, role: str, rows: Sequence[Record], folder_name: str) -> DetectorConfig:
        """Fine-tunes the detector on these rows, and returns the new one."""
        base, output, backend = self._spec.models[0], self.output.subfolder(folder_name), self.cache.backend
        signs, stage = ai_signs(self._spec.name, base, self._spec.ai_label), tuning_stage(self.config, base)
        folder = TuningFolder(self.output.folder / "tuning" / role, has_normaliser(self.output.folder))
        schedule = FineTuneSchedule(rows, self.config, folder.normalises)
        state, done = folder.open(base, signs, rows, self.config)
        started_at = time.monotonic()

        def record(latest: LearnerState, step: Step) -> None:
            nonlocal state
            folder.record(state := latest, step)
            output.try_to_publish()
            step_s = (time.monotonic() - started_at) / (step["step"] - len(done))
            left = timedelta(seconds=round(step_s * (schedule.steps - step["step"])))
            say(f"Step {step['step']}/{schedule.steps}  loss {step['loss']:.3f}  {left} left")

        async def learn() -> None:
            async with backend.tuner(stage, signs, state) as tuner:
                await schedule.run(tuner, done, record)

        if is_unfinished := len(done) < schedule.steps:
            after = f", after step {len(done)}" if done else ""
            say(f"Fine-tuning {output.name} on {len(rows):,} texts{after}.", "bold")
            backend.run(learn())
        if state and (is_unfinished or not (output.folder / "config.json").exists()):
            backend.save_detector(stage, signs, state.adapter, schedule.normaliser, output.folder)
        if not (output.folder / FINGERPRINTS_FILE).exists():
            write_fingerprints(output.folder, rows, base)
            output.try_to_publish()
        self.config = pin(self.config, [ModelRef(str(output.folder))])
        local_copy = None if output.name == str(output.folder) else str(output.folder)
        return DetectorConfig(name=f"hf:{output.name}", model=local_copy, min_words=self.detector.min_words)

    def _faithful_rewrites(self, sources: Sequence[Record]) -> list[Record]:
        made = self.cache.rewrite([(policy, 1) for policy in self.policies.values()], sources)
        rewrites: dict[Pair, Record] = {}
        for name, by_source in zip(self.policies, made, strict=True):
            for source, (one,) in zip(sources, by_source, strict=True):
                if one["finish_reason"] == "stop" and (text := one["text"]) != source.text:
                    columns = {**source.columns, "method": name}
                    rewrites[Pair(source.text, text)] = replace(source, text=text, columns=columns)
        # A choice that the detector has learnt from stands, though another release may screen otherwise.
        learnt = learnt_rewrites(self.output.folder)
        open_pairs = [pair for pair, row in rewrites.items() if row.columns["method"] not in learnt]
        passed = set(screened(self.cache, with_own_resources(self.config), open_pairs))
        passed |= {
            pair for pair, row in rewrites.items() if (row.id, row.text) in learnt.get(row.columns["method"], ())
        }
        kept = [row for pair, row in rewrites.items() if pair in passed]
        say(f"Rewrites that keep the meaning, and are no copies: {len(kept):,} of {len(made) * len(sources):,}.")
        return kept
