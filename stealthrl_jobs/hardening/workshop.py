"""The stages of a repair, each of which keeps its work and skips what is done."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from actors.placement import HEAD
from reward_serving.heads import ai_signs
from reward_serving.specs import ScorerSpec, detector_spec, screen_spec
from stealthrl.config.schema import Config, HardenConfig, ResourceConfig
from stealthrl.config.scoring import DetectorConfig
from stealthrl.evaluation.calibration import TARGETS
from stealthrl.hardening.folder import TuningFolder
from stealthrl.hardening.rows import RepairRows
from stealthrl.hardening.thresholds import thresholds_of
from stealthrl.hardening.tuning import Lessons, Step
from stealthrl.models.hub import ModelRef
from stealthrl.records import LearnerState, Measures, Pair, Record
from stealthrl.training.resume import check_same_config, check_same_sources
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs import preflight, train
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import in_job
from stealthrl_jobs.plan import Plan, make_plan
from stealthrl_jobs.policies import Policy
from stealthrl_jobs.signals import run_until_signal
from stealthrl_jobs.workbench import Workbench

_ON_THE_HEAD = ResourceConfig(replicas=1, cpus=0, gpus=0, custom={HEAD: 0.001})  # A head may offer no CPU to reserve.


def testing(config: Config, detectors: Sequence[DetectorConfig]) -> Config:
    """Thresholds that are handed on hold in the precision that others will score in."""
    evaluation = config.evaluation.model_copy(update={"detectors": list(detectors), "thresholds": "overall"})
    scoring = config.scoring.model_copy(update={"dtype": "float32"})
    return _with_own_resources(config.model_copy(update={"evaluation": evaluation, "scoring": scoring}))


def attacking(config: Config, detector: DetectorConfig) -> Config:
    """The whole budget goes to getting AI text past that detector, at the threshold that the report measures."""
    changes = {
        "reward": config.reward.model_copy(update={"detectors": [detector], "fairness_weight": 0.0}),
        "calibration": config.calibration.model_copy(update={"target_fpr": TARGETS[-1]}),
        "validation": config.validation.model_copy(update={"best_by": "faithful_evasion"}),
        "harden": HardenConfig(),
    }
    return _with_own_resources(config.model_copy(update=changes))


def attack_inputs(rows: RepairRows) -> train.Inputs:
    """Thresholds come from the held-back rows, as a repaired detector is too sure of those that it trained on."""
    return train.Inputs(rows.sources, rows.calibration)


def tuning_plan(config: Config, base: ModelRef) -> Plan:
    model = config.model.model_copy(update={"name": base.name})
    learner = config.resources.get("learner", ResourceConfig()).model_copy(update={"replicas": 1})
    return make_plan(config.model_copy(update={"model": model, "resources": {"learner": learner}}), ["learner"], [])


def _with_own_resources(config: Config) -> Config:
    known = {each.name for each in [*config.reward.detectors, *config.evaluation.detectors]}
    resources = {name: asked for name, asked in config.resources.items() if ":" not in name or name in known}
    return config.model_copy(update={"resources": resources})


@dataclass
class Workshop:
    config: Config  # It gains each new detector's revision and host.
    detector: DetectorConfig
    bench: Workbench
    destination: Destination

    def spec(self, detector: DetectorConfig) -> ScorerSpec:
        return detector_spec(detector, testing(self.config, [detector]))

    def train_policy(
        self, against: DetectorConfig, rows: RepairRows, folder_name: str, is_in_use: bool = False
    ) -> Policy:
        """One that a fine-tuning has learnt from stays as it is, though `trainer.max_steps` has grown."""
        started_at, part = time.monotonic(), self.destination.part(folder_name)
        config, folder = attacking(self.config, against), RunFolder(part.folder)
        inputs = attack_inputs(rows)
        plan = train.checked(train.plan_run(config, inputs), inputs, dry_run=False)
        if folder.config.exists():
            stored = folder.read_config()
            if [each.name for each in stored.reward.detectors] == [against.name]:
                stored = attacking(stored, against)  # A URI's local copy is another at each start.
            check_same_config(stored, plan.config)
            check_same_sources(folder.read_sources(), inputs.sources)
        state = folder.latest_state()
        if not (state and (is_in_use or (state.step == config.trainer.max_steps and folder.report.exists()))):
            say(f"Training a policy against {against.name}.", "bold")
            for warning in train.run_warnings(config, inputs):
                warn(warning)
            part.folder.mkdir(exist_ok=True)
            state = train.open_run(plan.config, inputs, part)
            self.bench.start_ray(plan)
            from stealthrl_jobs.training_session import run_session

            run_session(plan, part, state, started_at, make_room=True)
        return Policy(plan.config, folder.read_policy())

    def faithful_rewrites(self, policies: Mapping[str, Policy], sources: Sequence[Record]) -> list[Record]:
        made = self.bench.rewrite([(policy, 1) for policy in policies.values()], sources)
        rewrites = {
            Pair(source.text, one["text"]): replace(
                source, text=one["text"], columns={**source.columns, "method": name}
            )
            for name, by_source in zip(policies, made, strict=True)
            for source, (one,) in zip(sources, by_source, strict=True)
            if one["finish_reason"] == "stop" and one["text"] != source.text
        }
        kept = [rewrites[pair] for pair in self.faithful(list(rewrites))]
        say(f"Rewrites that keep the meaning, and are no copies: {len(kept):,} of {len(policies) * len(sources):,}.")
        return kept

    def faithful(self, pairs: Sequence[Pair]) -> list[Pair]:
        (verdicts,) = self.bench.score({screen_spec(self.config): pairs}).values()
        return [pair for pair, verdict in zip(pairs, verdicts, strict=True) if verdict and verdict["faithful"]]

    def fine_tune(self, role: str, rows: Sequence[Record], folder_name: str) -> DetectorConfig:
        spec, part = self.spec(self.detector), self.destination.part(folder_name)
        base, signs = spec.models[0], ai_signs(spec.name, spec.models[0], spec.ai_label)
        folder, lessons = TuningFolder(self.destination.folder / "tuning" / role), Lessons(rows, self.config)
        state, done = folder.open(base, signs, rows, self.config)
        if len(done) < lessons.steps:
            plan = tuning_plan(self.config, base)
            self.bench.start_ray(plan)
            say(f"Fine-tuning {part.name} on {len(rows):,} texts{f', after step {len(done)}' if done else ''}.", "bold")
            state = run_until_signal(self._teach(plan, base, signs, lessons, folder, state, done))
        if len(done) < lessons.steps or not (part.folder / "config.json").exists():
            from learner.detector import save_detector

            assert state
            save_detector(self.config, base, signs, state.adapter, part.folder)
            self.destination.try_to_publish()
        return self.take_in(part)

    def thresholds(self, detector: DetectorConfig, human_rows: Sequence[Record]) -> dict[str, Any]:
        return thresholds_of(detector, human_rows, self.score(detector, [row.text for row in human_rows]))

    def score(self, detector: DetectorConfig, texts: Sequence[str]) -> list[Measures | None]:
        (measures,) = self.bench.score({self.spec(detector): [Pair("", text) for text in texts]}).values()
        return measures

    def take_in(self, part: Destination) -> DetectorConfig:
        local = None if part.name == str(part.folder) else str(part.folder)
        detector = DetectorConfig(name=f"hf:{part.name}", model=local, min_words=self.detector.min_words)
        # A job's results lie on the head, and no other host can read them.
        on_head = {detector.name: _ON_THE_HEAD} if in_job() else {}
        config = preflight.pin(self.config, [ModelRef(str(part.folder))])
        self.config = config.model_copy(update={"resources": config.resources | on_head})
        self.bench.config = testing(self.config, [*self.bench.config.evaluation.detectors, detector])
        return detector

    async def _teach(
        self,
        plan: Plan,
        base: ModelRef,
        signs: tuple[float, ...],
        lessons: Lessons,
        folder: TuningFolder,
        state: LearnerState | None,
        done: Sequence[Step],
    ) -> LearnerState | None:
        from actors.remote_parts import RemoteTuner

        tuner = RemoteTuner(self.config, plan.allocations["learner"], base, signs, state)
        await tuner.start()
        started_at = time.monotonic()

        def record(state: LearnerState, step: Step) -> None:
            folder.record(state, step)
            self.destination.try_to_publish()
            step_s = (time.monotonic() - started_at) / (step["step"] - len(done))
            left = timedelta(seconds=round(step_s * (lessons.steps - step["step"])))
            say(f"Step {step['step']}/{lessons.steps}  loss {step['loss']:.3f}  {left} left")

        await lessons.teach(tuner, done, record)
        tuner.stop()
        return tuner.state
