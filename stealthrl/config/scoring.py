"""The config keys of the reward and its scorers."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from stealthrl.config.detectors import DetectorConfig, Detectors
from stealthrl.config.policy import Dtype, Schedule
from stealthrl.config.section import Section

Minimum = Annotated[float, Field(ge=0, lt=1)]
CallableName = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
COMPOSITE_KEYS = ("normalize_terms", "detector_zscore", "semantic_min", "quality_min", "fairness_mode")
FAITHFUL_KEYS = ("floor", "evasion_scale", "evasion_margin")


class RewardWeights(Section):
    """The keys of `CompositeReward`."""

    detector_weight: NonNegativeFloat = 1.0
    """The weight of evading the detectors"""
    semantic_weight: NonNegativeFloat = 1.0
    """The weight of BERTScore"""
    quality_weight: NonNegativeFloat = 0.5
    """The weight of fluency and readability"""
    fairness_weight: NonNegativeFloat = 0.2
    """The weight of the fairness term, for ESL writers' texts"""
    normalize_terms: bool = True
    """Composite: with false, the terms of detectors, meaning and quality stay raw"""
    detector_zscore: bool = True
    """Composite: standardises the detectors' term over a step"""
    semantic_min: Minimum = 0.90
    """Composite: the BERTScore at which its term is 0"""
    quality_min: Minimum = 0.80
    """Composite: the quality at which its term is 0"""


class CustomTerm(Section):
    """One of the named terms under `reward.custom`."""

    function: CallableName
    """`module:callable`, which takes the sources and the rewrites, and returns a number for each"""
    weight: Annotated[float, Field(ge=-1e6, le=1e6)] = 1.0
    """Multiplies those numbers. A negative one makes them a penalty, and with 0 the function is not called"""


# A plain union would report a mistake once for each form.
CustomTerms = Annotated[
    Annotated[CallableName, Tag("[one]")]
    | Annotated[dict[Annotated[str, Field(pattern=r"^[\w-]{1,32}$")], CustomTerm], Tag("[named]")],
    Discriminator(lambda value: "[named]" if isinstance(value, dict) else "[one]"),
]


class RewardConfig(RewardWeights):
    mode: Literal["composite", "faithful"] = "faithful"
    """Which [reward](method.md). A file that extends no preset and sets a key marked Composite implies `composite`"""
    floor: Schedule = 0.1
    """Faithful: the reward for passing the meaning gate alone. It takes a schedule, as `trainer.learning_rate` does"""
    evasion_scale: PositiveFloat = 2.0
    """Faithful: the width of the sigmoid that rewards a score below the threshold, in log-odds"""
    evasion_margin: NonNegativeFloat = 0.0
    """Faithful: how far below the threshold that sigmoid is centred, in log-odds"""
    fairness_mode: Literal["esl_penalty", "global_gap"] = "esl_penalty"
    """Composite: how the fairness term is computed"""
    detectors: Detectors = [DetectorConfig(name="roberta-base-openai-detector"), DetectorConfig(name="fast-detectgpt")]
    """The detectors to train against. Names, or [settings](#a-detectors-settings)"""
    custom: CustomTerms | None = None
    """[Terms of your own](training.md#reward-terms-of-your-own): one `module:callable`, or
    [settings](#a-custom-terms-settings) by name"""

    @field_validator("custom", mode="before")
    @classmethod
    def _settings_have_a_name(cls, value: Any) -> Any:
        if isinstance(value, dict) and not value.keys().isdisjoint(CustomTerm.model_fields):
            raise ValueError("a term needs a name, as in {length: {function: 'module:callable', weight: 2}}")
        return value

    @property
    def custom_terms(self) -> dict[str, CustomTerm]:
        """Those with weight, by the name that their scorers and their metrics have."""
        if isinstance(self.custom, str):
            return {"custom": CustomTerm(function=self.custom)}
        return {f"custom/{name}": term for name, term in (self.custom or {}).items() if term.weight}

    @property
    def is_gated(self) -> bool:
        """Whether the meaning gate applies. With a custom term alone it has nothing to multiply."""
        return self.mode == "faithful" and any((self.detector_weight, self.semantic_weight, self.quality_weight))

    @property
    def scored_detectors(self) -> list[DetectorConfig]:
        is_used = self.detector_weight or (self.fairness_weight and self.mode == "composite")
        return self.detectors if is_used else []


class SemanticConfig(Section):
    model: str = "distilbert/distilroberta-base"
    """The encoder of BERTScore"""
    layer: PositiveInt | None = None
    """The encoder layer to compare. Null takes bert-score's default for the model"""
    entailment_model: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
    """The NLI model that checks meaning in the reward's gate and when rewrites are chosen. It needs a class
    `entailment`, and must not be the judge"""


class QualityConfig(Section):
    perplexity_model: str = "gpt2"
    """The language model that measures fluency"""
    perplexity_min: float = 5.0
    """The low end of the range that perplexity is scaled over"""
    perplexity_max: float = 80.0
    """Its high end"""
    readability_min: float = 0.0
    """The low end of the range that Flesch's reading ease is scaled over"""
    readability_max: float = 100.0
    """Its high end"""
    quality_balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of fluency in the quality score. The rest is readability"""

    @model_validator(mode="after")
    def _ranges_are_not_empty(self) -> Self:
        for measure in ("perplexity", "readability"):
            if getattr(self, f"{measure}_min") >= getattr(self, f"{measure}_max"):
                raise ValueError(f"{measure}_min must be below {measure}_max")
        return self


class ScoringConfig(Section):
    dtype: Dtype = "float32"
    """The scorers' precision, in `score` and `evaluate` too. bfloat16 moves detector scores noticeably; `cpu` and the
    GPU presets accept that in training"""
    share_models: bool = False
    """Joins the zero-shot detectors that have a model in common into one scorer"""
