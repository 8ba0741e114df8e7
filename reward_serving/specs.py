"""Which scorers a config asks for, and what makes two scorers the same. Needs no Torch."""

import hashlib
import re
from pathlib import Path
from typing import Literal

import stealthrl
from reward_serving.user_code import source_files
from stealthrl.config.schema import Config, DetectorConfig, Dtype, Section
from stealthrl.errors import UserError
from stealthrl.files import digest
from stealthrl.models.hub import ModelRef, read_model_config

Kind = Literal["classifier", "fast-detectgpt", "python", "semantic", "quality", "custom"]

_AI_LABELS = {"ai", "fake", "machine", "generated", "aigenerated", "machinegenerated", "llm", "chatgpt", "synthetic"}
_HUMAN_LABELS = {"human", "real", "humanwritten", "humangenerated"}


class ScorerSpec(Section):
    """All that decides a scorer's raw scores. Weights in the reward, replicas and resources do not."""

    name: str
    kind: Kind
    models: tuple[ModelRef, ...] = ()
    dtype: Dtype = "float32"
    min_words: int = 0
    ai_label: str | None = None
    layer: int | None = None
    target: str | None = None  # module:callable
    scale: Literal["log_odds", "probability"] = "log_odds"

    def application(self) -> str:
        """The name of its Serve application, which ends in a hash of its settings, weights and code."""
        library = Path(stealthrl.__file__).parent
        code = [
            *Path(__file__).parent.rglob("*.py"),
            *library.glob("models/*.py"),
            library / "rewards/quality_reward.py",
        ]
        own_code = source_files(self.target).values() if self.target else ()
        identity = hashlib.sha256(f"{self.model_dump_json()}{digest(code)}{digest(own_code)}".encode())
        return f"{slug(self.name)}-{identity.hexdigest()[:10]}"


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name)[-48:].strip("-")


def reward_scorers(config: Config) -> list[ScorerSpec]:
    """A term without weight needs no scorer."""
    reward, dtype = config.reward, config.scoring.dtype
    specs = []
    if reward.detector_weight or reward.fairness_weight:
        specs += [detector_spec(detector, config) for detector in reward.detectors]
    if reward.semantic_weight:
        encoder = ModelRef.of(config.semantic.model, config)
        specs.append(
            ScorerSpec(name="semantic", kind="semantic", models=(encoder,), dtype=dtype, layer=config.semantic.layer)
        )
    if reward.quality_weight:
        language_model = ModelRef.of(config.quality.perplexity_model, config)
        specs.append(ScorerSpec(name="quality", kind="quality", models=(language_model,), dtype=dtype))
    if reward.custom:
        specs.append(ScorerSpec(name="custom", kind="custom", target=reward.custom))
    return specs


def detector_spec(detector: DetectorConfig, config: Config) -> ScorerSpec:
    name, min_words = detector.name, detector.min_words
    if name.startswith("python:"):
        target = name.removeprefix("python:")
        return ScorerSpec(name=name, kind="python", min_words=min_words, target=target, scale=detector.scale)
    is_zero_shot = name == "fast-detectgpt"
    names = [detector.model or ("gpt2" if is_zero_shot else name.removeprefix("hf:"))]
    if is_zero_shot and detector.sampling_model not in (None, names[0]):
        names.append(str(detector.sampling_model))
    return ScorerSpec(
        name=name,
        kind="fast-detectgpt" if is_zero_shot else "classifier",
        models=tuple(ModelRef.of(model, config) for model in names),
        dtype=config.scoring.dtype,
        min_words=min_words,
        ai_label=detector.ai_label,
    )


def ai_index(spec: ScorerSpec) -> int:
    """Which of a classifier's two logits means AI. A guess could turn every result upside down, so none is made."""
    named = read_model_config(spec.models[0]).get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    labels = [str(named[index]) for index in sorted(named)]
    if len(labels) != 2:
        raise UserError(f"Detector '{spec.name}' must have two classes, not {len(labels)}.")
    if spec.ai_label is None:
        plain = [re.sub("[^a-z]", "", label.lower()) for label in labels]
        matches = [index for index in (0, 1) if plain[index] in _AI_LABELS or plain[1 - index] in _HUMAN_LABELS]
    else:
        matches = [index for index in (0, 1) if spec.ai_label.lower() == labels[index].lower()]
        matches = matches or [index for index in (0, 1) if spec.ai_label == str(index)]
    if len(matches) != 1:
        raise UserError(
            f"Detector '{spec.name}' has the labels {labels[0]} and {labels[1]}. Say which means AI, as in "
            f"--set 'reward.detectors=[{{name: \"{spec.name}\", ai_label: {labels[0]}}}]'."
        )
    return matches[0]


def check_spec(spec: ScorerSpec) -> None:
    """Finds the mistakes that show without loading anything."""
    if spec.target:
        source_files(spec.target)
    if spec.kind == "classifier":
        ai_index(spec)
