"""A detector's settings, and the built-in detectors with their shipped calibration (see docs/detectors.md)."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from stealthrl.config.section import Section
from stealthrl.errors import suggest

OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
SHIPPED_WORDS = (60, 120)  # The lengths of the English passages that the shipped thresholds were set on.


@dataclass(frozen=True)
class BuiltIn:
    """A built-in detector. Its thresholds and its sigmoid are valid for these models, in float32."""

    model: str
    thresholds: dict[float, float] = field(default_factory=dict)  # By target false positive rate.
    sigmoid: tuple[float, float] = (0.0, 1.0)  # The centre and scale that turn a score into P(AI).
    statistic: str | None = None  # What a zero-shot detector computes. A classifier has none.
    second_model: str | None = None


BUILT_IN = {
    "roberta-base-openai-detector": BuiltIn("roberta-base-openai-detector", {0.01: 5.3251, 0.05: 2.7318}),
    "roberta-large-openai-detector": BuiltIn("roberta-large-openai-detector", {0.01: 2.0203, 0.05: -0.0039}),
    "mage": BuiltIn("yaful/MAGE"),
    "radar": BuiltIn("TrustSafeAI/RADAR-Vicuna-7B"),
    "fast-detectgpt": BuiltIn("gpt2", {0.01: 2.6597, 0.05: 1.9885}, (0.831, 2.13), "conditional probability curvature"),
    "binoculars": BuiltIn(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {0.01: -0.8198, 0.05: -0.865},
        (-0.946, 0.158),
        "minus the ratio of loss to cross-entropy",
        second_model="HuggingFaceTB/SmolLM2-135M",
    ),
    "likelihood": BuiltIn("gpt2", {0.01: -2.7614, 0.05: -3.0342}, (-3.56, 0.634), "mean log-probability"),
    "log-rank": BuiltIn("gpt2", {0.01: -1.3744, 0.05: -1.5559}, (-1.92, 0.452), "minus the mean log rank"),
    "lrr": BuiltIn("gpt2", {0.01: 2.0339, 0.05: 1.9744}, (1.87, 0.133), "ratio of loss to log rank"),
    "entropy": BuiltIn("gpt2", {0.01: -2.9931, 0.05: -3.2804}, (-3.76, 0.663), "minus the mean entropy"),
}


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A detector given to the Python API. A closure cannot be hashed, so each use gets a random identity."""

    call: Callable[[list[str]], Any]
    identity: str = field(default_factory=secrets.token_hex)


class DetectorConfig(Section):
    name: str
    """A built-in detector, `hf:MODEL_OR_DIR` or `python:module:callable`. See [Detectors](detectors.md)"""
    display_name: Annotated[str, Field(min_length=1)] | None = None
    """What `evaluate` and `score` call it. `--detector NAME=DETECTOR` sets this"""
    weight: PositiveFloat = 1.0
    """Its weight in the ensemble"""
    min_words: PositiveInt = 10
    """A text with fewer words gets a null score"""
    model: str | None = None
    """A model to use in place of the built-in one"""
    sampling_model: str | None = None
    """The second model of `fast-detectgpt`"""
    observer_model: str | None = None
    """The second model of `binoculars`"""
    ai_label: str | None = None
    """The name or index of a classifier's AI class. For a single logit, `high` or `low`"""
    scale: Literal["log_odds", "probability"] = "log_odds"
    """The scale of the scores that a function returns"""
    sigmoid_centre: float | None = None
    """The score at which P(AI) is 0.5"""
    sigmoid_scale: PositiveFloat | None = None
    """The change of score that adds 1 to the log-odds"""
    _function: UserFunction | None = None  # Set for a `callable:` detector, and never stored.

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        kind, _, target = name.partition(":")
        if name in BUILT_IN or (kind in ("hf", "callable") and target) or (kind == "python" and target.count(":") == 1):
            return name
        raise ValueError(f"unknown detector. {suggest(name, [*BUILT_IN, 'hf:MODEL_OR_DIR', 'python:module:callable'])}")

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        misplaced = {
            "model": self.model and self.is_function,
            "sampling_model": self.sampling_model and self.name != "fast-detectgpt",
            "observer_model": self.observer_model and self.name != "binoculars",
            "ai_label": self.ai_label and (self.is_function or self.is_zero_shot),
            "scale": self.scale != "log_odds" and not self.is_function,
        }
        if key := next((key for key, is_misplaced in misplaced.items() if is_misplaced), None):
            raise ValueError(f"'{key}' does not apply to {self.name}")
        return self

    def calling(self, function: Callable[[list[str]], Any]) -> Self:
        bound = self.model_copy()
        bound._function = UserFunction(function)
        return bound

    @property
    def function(self) -> UserFunction | None:
        return self._function

    @property
    def shown_as(self) -> str:
        return self.display_name or self.name

    @property
    def is_function(self) -> bool:
        return self.name.startswith(("python:", "callable:"))

    @property
    def is_zero_shot(self) -> bool:
        return self.name in BUILT_IN and BUILT_IN[self.name].statistic is not None

    @property
    def model_names(self) -> list[str]:
        """The scoring model, followed by the sampling or observer model if that is a different one."""
        if self.is_function:
            return []
        default = BUILT_IN.get(self.name) or BuiltIn(self.name.removeprefix("hf:"))
        names = (self.model or default.model, self.sampling_model or self.observer_model or default.second_model)
        return [name for name in dict.fromkeys(names) if name]

    @property
    def shipped(self) -> BuiltIn | None:
        """Its built-in entry, with the shipped calibration. None if it has been given other models."""
        is_as_shipped = self.model_names == DetectorConfig(name=self.name).model_names
        return BUILT_IN.get(self.name) if is_as_shipped else None


def _without_repeats(detectors: list[DetectorConfig]) -> list[DetectorConfig]:
    if len({detector.name for detector in detectors}) < len(detectors):
        raise ValueError("names a detector twice")
    return detectors


Detectors = Annotated[list[DetectorConfig], OneOrMore, AfterValidator(_without_repeats)]
