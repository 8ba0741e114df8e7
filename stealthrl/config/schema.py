"""Every config key, with its type, range and default."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from stealthrl.config.data import DataConfig, PrepareConfig
from stealthrl.config.detectors import BUILT_IN, BuiltIn
from stealthrl.config.section import Section
from stealthrl.errors import suggest

FORMAT = 1
ACTORS = ("rollout", "learner", "reference")


def _check_schedule(schedule: float | list[tuple[int, float]]) -> float | list[tuple[int, float]]:
    if isinstance(schedule, list):
        steps = [step for step, _ in schedule]
        if len(steps) < 2 or steps[0] != 0 or any(earlier >= later for earlier, later in pairwise(steps)):
            raise ValueError("a schedule is two or more [step, value] pairs, with steps that rise from 0")
    return schedule


Dtype = Literal["auto", "float32", "bfloat16"]
Minimum = Annotated[float, Field(ge=0, lt=1)]
Schedule = Annotated[NonNegativeFloat | list[tuple[int, NonNegativeFloat]], AfterValidator(_check_schedule)]
CallableName = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class ModelConfig(Section):
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    dtype: Dtype = "auto"


class LoraConfig(Section):
    rank: Annotated[int, Field(ge=1, le=1024)] = 16
    alpha: PositiveFloat = 32.0


class RolloutConfig(Section):
    engine: Literal["auto", "vllm", "transformers"] = "auto"
    lora: Literal["auto", "merged", "served"] = "auto"
    prompt: str = "Paraphrase the following text.\n\n{text}"
    system_prompt: str | None = (
        "You rewrite text in different words and keep every fact. Reply with the rewritten text only."
    )
    temperature: Annotated[float, Field(ge=0.01, le=10)] = 0.7  # vLLM silently raises anything lower to 0.01.
    group_size: Annotated[int, Field(ge=2, le=1024)] = 8
    max_new_tokens: PositiveInt = 192
    max_prompt_tokens: PositiveInt = 1024
    part_words: Annotated[int, Field(ge=20)] | None = None

    @field_validator("prompt")
    @classmethod
    def _holds_text(cls, prompt: str) -> str:
        if "{text}" not in prompt:
            raise ValueError("must hold {text}, where the source goes")
        return prompt


class TrainerConfig(Section):
    max_steps: PositiveInt = 100
    save_steps: PositiveInt = 10
    keep_checkpoints: PositiveInt = 3
    groups_per_step: Annotated[int, Field(ge=1, le=65536)] = 4
    max_staleness: Annotated[int, Field(ge=0, le=16)] = 0
    learning_rate: Schedule = 1e-4
    kl_beta: Schedule = 0.001
    gamma: Annotated[float, Field(gt=0, le=1)] = 1.0
    scale_advantages: bool | Literal["step"] = True
    updates_per_step: Annotated[int, Field(ge=1, le=1024)] = 1
    drop_flat_groups: bool = False
    warm_start_steps: NonNegativeInt = 0
    clip_low: Annotated[float, Field(gt=0, lt=1)] = 0.2
    clip_high: PositiveFloat = 0.2
    ratio_cap: Annotated[float, Field(gt=1)] = 3.0
    max_grad_norm: PositiveFloat = 1.0
    microbatch_tokens: PositiveInt = 1024
    gradient_checkpointing: bool = False


class DetectorConfig(Section):
    name: str
    weight: PositiveFloat = 1.0
    min_words: PositiveInt = 10
    model: str | None = None
    sampling_model: str | None = None
    observer_model: str | None = None
    ai_label: str | None = None
    scale: Literal["log_odds", "probability"] = "log_odds"
    sigmoid_centre: float | None = None
    sigmoid_scale: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_alone_will_do(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        kind, _, target = name.partition(":")
        if name in BUILT_IN or (kind == "hf" and target) or (kind == "python" and target.count(":") == 1):
            return name
        raise ValueError(f"unknown detector. {suggest(name, [*BUILT_IN, 'hf:MODEL_OR_DIR', 'python:module:callable'])}")

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        is_function, is_zero_shot = self.name.startswith("python:"), self.is_zero_shot
        misplaced = {
            "model": self.model and is_function,
            "sampling_model": self.sampling_model and self.name != "fast-detectgpt",
            "observer_model": self.observer_model and self.name != "binoculars",
            "ai_label": self.ai_label and (is_function or is_zero_shot),
            "scale": self.scale != "log_odds" and not is_function,
        }
        if key := next((key for key, is_misplaced in misplaced.items() if is_misplaced), None):
            raise ValueError(f"'{key}' does not apply to {self.name}")
        return self

    @property
    def is_zero_shot(self) -> bool:
        return self.name in BUILT_IN and BUILT_IN[self.name].statistic is not None

    @property
    def model_names(self) -> list[str]:
        """The model that scores, then the one that a statistic takes its expectations under, if that is another."""
        if self.name.startswith("python:"):
            return []
        default = BUILT_IN.get(self.name) or BuiltIn(self.name.removeprefix("hf:"))
        names = (self.model or default.model, self.sampling_model or self.observer_model or default.second_model)
        return [name for name in dict.fromkeys(names) if name]

    @property
    def shipped(self) -> BuiltIn | None:
        """The figures measured for it, unless it has been given other models."""
        is_as_shipped = self.model_names == DetectorConfig(name=self.name).model_names
        return BUILT_IN.get(self.name) if is_as_shipped else None


def _each_once(detectors: list[DetectorConfig]) -> list[DetectorConfig]:
    if len({detector.name for detector in detectors}) < len(detectors):
        raise ValueError("names a detector twice")
    return detectors


Detectors = Annotated[list[DetectorConfig], OneOrMore, AfterValidator(_each_once)]


class RewardWeights(Section):
    """The keys of `CompositeReward`."""

    detector_weight: NonNegativeFloat = 1.0
    semantic_weight: NonNegativeFloat = 1.0
    quality_weight: NonNegativeFloat = 0.5
    fairness_weight: NonNegativeFloat = 0.2
    normalize_terms: bool = True
    detector_zscore: bool = True
    semantic_min: Minimum = 0.90
    quality_min: Minimum = 0.80


class RewardConfig(RewardWeights):
    mode: Literal["composite", "faithful"] = "composite"
    floor: NonNegativeFloat = 0.1
    evasion_scale: PositiveFloat = 2.0
    evasion_margin: NonNegativeFloat = 0.0
    fairness_mode: Literal["esl_penalty", "global_gap"] = "esl_penalty"
    detectors: Detectors = [DetectorConfig(name="roberta-base-openai-detector"), DetectorConfig(name="fast-detectgpt")]
    custom: CallableName | None = None

    @property
    def is_gated(self) -> bool:
        """With a custom term alone there is nothing for the gate to multiply."""
        return self.mode == "faithful" and any((self.detector_weight, self.semantic_weight, self.quality_weight))

    @property
    def scored_detectors(self) -> list[DetectorConfig]:
        is_used = self.detector_weight or (self.fairness_weight and self.mode == "composite")
        return self.detectors if is_used else []


class CalibrationConfig(Section):
    target_fpr: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    max_rows: PositiveInt = 1000


class ValidationConfig(Section):
    sources: NonNegativeInt = 0
    every_steps: PositiveInt = 10
    best_by: Literal["faithful_evasion", "fpr_gap"] = "faithful_evasion"


class SemanticConfig(Section):
    model: str = "distilbert/distilroberta-base"
    layer: PositiveInt | None = None
    entailment_model: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


class QualityConfig(Section):
    perplexity_model: str = "gpt2"
    perplexity_min: float = 5.0
    perplexity_max: float = 80.0
    readability_min: float = 0.0
    readability_max: float = 100.0
    quality_balance: Annotated[float, Field(ge=0, le=1)] = 0.5

    @model_validator(mode="after")
    def _ranges_are_not_empty(self) -> Self:
        for measure in ("perplexity", "readability"):
            if getattr(self, f"{measure}_min") >= getattr(self, f"{measure}_max"):
                raise ValueError(f"{measure}_min must be below {measure}_max")
        return self


class ScoringConfig(Section):
    dtype: Dtype = "float32"
    share_models: bool = False


class EvaluationConfig(Section):
    detectors: Detectors = []
    judge: str = "facebook/bart-large-mnli"
    best_of: Annotated[int, Field(ge=2, le=1024)] = 4
    homoglyph_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    thresholds: Literal["overall", "per_domain"] = "overall"
    resamples: Annotated[int, Field(ge=100, le=10_000)] = 1000


class HardenConfig(Section):
    epochs: Annotated[int, Field(ge=1, le=100)] | None = None
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 3e-4
    rewritten_texts: NonNegativeInt = 200
    rewrite_weight: PositiveFloat = 3.0
    max_group_weight: Annotated[float, Field(ge=1)] = 4.0
    controls: bool = True
    held_out_domain: str | None = None
    held_out_generator: str | None = None
    typo_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    attacked_texts: PositiveInt = 200
    fresh_attack: bool = True
    best_of: Annotated[int, Field(ge=2, le=1024)] = 16


class ResourceConfig(Section):
    """What each process of one kind asks of Ray. None inherits from `resources.scorers`, or else is automatic."""

    replicas: Annotated[int, Field(ge=0, le=1024)] | None = None
    max_replicas: Annotated[int, Field(ge=1, le=1024)] | None = None
    idle_s: PositiveFloat | None = None
    batch_size: PositiveInt | None = None
    cpus: NonNegativeFloat | None = None
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    custom: dict[str, PositiveFloat] | None = None


class DeadlineConfig(Section):
    start_s: PositiveFloat = 1800.0
    actor_call_s: PositiveFloat = 1800.0
    score_s: PositiveFloat = 300.0
    judge_s: PositiveFloat = 3600.0  # It reads a long pair once for each sentence.
    attempts: PositiveInt = 3


class Config(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    seed: Annotated[NonNegativeInt, Field(lt=2**63)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpu_memory_gib: PositiveFloat | None = None
    trust_remote_code: bool = False
    model: ModelConfig = ModelConfig()
    lora: LoraConfig = LoraConfig()
    data: DataConfig = DataConfig()
    prepare: PrepareConfig = PrepareConfig()
    rollout: RolloutConfig = RolloutConfig()
    trainer: TrainerConfig = TrainerConfig()
    reward: RewardConfig = RewardConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    validation: ValidationConfig = ValidationConfig()
    semantic: SemanticConfig = SemanticConfig()
    quality: QualityConfig = QualityConfig()
    scoring: ScoringConfig = ScoringConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    harden: HardenConfig = HardenConfig()
    resources: dict[str, ResourceConfig] = {}
    deadlines: DeadlineConfig = DeadlineConfig()
    revisions: dict[str, str] = {}

    @property
    def validates(self) -> bool:
        return bool(self.validation.sources and self.reward.scored_detectors)
