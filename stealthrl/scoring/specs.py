"""Which scorers a config asks for, what their logits mean, and what makes two scorers the same. Needs no Torch."""

import hashlib
import re
from collections.abc import Iterable
from typing import Literal

from stealthrl.config import BUILT_IN, Config, DetectorConfig
from stealthrl.config.detectors import UserFunction
from stealthrl.config.policy import Dtype
from stealthrl.config.section import Section
from stealthrl.errors import UserError
from stealthrl.hashing import digest
from stealthrl.models.hub import ModelRef, read_model_config
from stealthrl.records import Score
from stealthrl.scoring.user_code import source_files

# Change these whenever a built-in scorer's numbers change, to invalidate cached scores and running replicas. The second
# is for sentences' entailments alone, so that a change in their alignment does not cost users their detectors' scores.
SCORERS_VERSION = "52b9733511a5ea7540feadcfc993c2c0afbb4ab7d11573027bd1f109f0b3dd68"
ALIGNMENT_VERSION = "3"

Kind = Literal["classifier", "zero-shot", "python", "semantic", "quality", "custom", "sentences", "swaps", "judge"]
NLI_KINDS = ("sentences", "swaps", "judge")
_AI_LABELS = {"ai", "fake", "machine", "generated", "aigenerated", "machinegenerated", "llm", "chatgpt", "synthetic"}
_HUMAN_LABELS = {"human", "real", "humanwritten", "humangenerated"}


class ScorerSpec(Section):
    """Everything that determines a scorer's raw scores. Reward weights, replicas and resources do not."""

    name: str
    kind: Kind
    models: tuple[ModelRef, ...] = ()
    dtype: Dtype = "float32"
    min_words: int = 0
    ai_label: str | None = None
    layer: int | None = None
    reads_source: bool = False  # Whether quality is measured for the source too.
    target: str | None = None  # module:callable
    scale: Literal["log_odds", "probability"] = "log_odds"
    members: tuple["ScorerSpec", ...] = ()  # Zero-shot detectors that share this scorer's models.
    _function: UserFunction | None = None

    @property
    def parts(self) -> tuple["ScorerSpec", ...]:
        return self.members or (self,)

    @property
    def is_detector(self) -> bool:
        return self.kind in ("classifier", "zero-shot", "python")

    @property
    def has_nli_model(self) -> bool:
        return self.kind in NLI_KINDS or (self.kind == "semantic" and len(self.models) > 1)

    def by_part(self, score: Score) -> dict[str, Score]:
        """Maps each member's name to its own score, which a shared scorer returns as one of its measures."""
        if not (self.members and isinstance(score, dict)):
            return {part.name: score for part in self.parts}
        return {part.name: {"score": score[part.name]} if part.name in score else None for part in self.members}

    @property
    def function(self) -> UserFunction | None:
        return self._function

    def identity(self) -> str:
        """Its name with a hash of its settings, weights and code. This keys its scores and its Serve application."""
        own_code = digest(source_files(self.target).values() if self.target else ())
        own_code += self.function.identity if self.function else ""
        version = SCORERS_VERSION + (ALIGNMENT_VERSION if self.has_nli_model else "")
        hashed = hashlib.sha256(f"{self.model_dump_json()}{version}{own_code}".encode())
        return f"{slug(self.name)}-{hashed.hexdigest()[:10]}"


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name)[-48:].strip("-")


def reward_scorers(config: Config) -> list[ScorerSpec]:
    """The scorers that the reward needs: those of terms with weight, and those that the gate or validation reads."""
    reward = config.reward
    specs = [detector_spec(detector, config) for detector in reward.scored_detectors]
    semantic = semantic_spec(config)
    if reward.is_gated or config.validates:
        nli_model = ModelRef.of(config.semantic.entailment_model, config)
        specs.append(semantic.model_copy(update={"models": (*semantic.models, nli_model)}))
    elif reward.semantic_weight:
        specs.append(semantic)
    if reward.is_gated or reward.quality_weight:
        specs.append(quality_spec(config).model_copy(update={"reads_source": reward.is_gated}))
    specs += [ScorerSpec(name=name, kind="custom", target=term.function) for name, term in reward.custom_terms.items()]
    return sharing_models(specs) if config.scoring.share_models else specs


def detector_spec(detector: DetectorConfig, config: Config) -> ScorerSpec:
    name, min_words = detector.name, detector.min_words
    if detector.is_function:
        target = name.removeprefix("python:") if name.startswith("python:") else None
        spec = ScorerSpec(name=name, kind="python", min_words=min_words, target=target, scale=detector.scale)
        spec._function = detector.function
        return spec
    # The built-in classifiers all put AI first, though only one of them names its labels.
    has_known_head = name in BUILT_IN and not detector.is_zero_shot and detector.shipped
    return ScorerSpec(
        name=name,
        kind="zero-shot" if detector.is_zero_shot else "classifier",
        models=tuple(ModelRef.of(model, config) for model in detector.model_names),
        dtype=config.scoring.dtype,
        min_words=min_words,
        ai_label=detector.ai_label or ("0" if has_known_head else None),
    )


def semantic_spec(config: Config) -> ScorerSpec:
    return _on_one_model("semantic", config.semantic.model, config, layer=config.semantic.layer)


def quality_spec(config: Config) -> ScorerSpec:
    return _on_one_model("quality", config.quality.perplexity_model, config)


def judge_spec(config: Config, whole_passages: bool = True) -> ScorerSpec:
    """The judge. The entailment of whole passages has no part in its verdict, and nearly doubles its work."""
    spec = _on_one_model("judge", config.evaluation.judge, config)
    return spec if whole_passages else spec.model_copy(update={"kind": "sentences"})


def gate_spec(config: Config) -> ScorerSpec:
    """The gate's NLI model by itself. It picks rewrites, so that the judge stays independent of them."""
    return _on_one_model("sentences", config.semantic.entailment_model, config).model_copy(update={"name": "gate"})


def swap_scorers(config: Config) -> list[ScorerSpec]:
    """With `rollout.word_swaps`, the gate's model again, which reads each swap by itself."""
    return [_on_one_model("swaps", config.semantic.entailment_model, config)] if config.rollout.word_swaps else []


def meaning_scorers(config: Config) -> list[ScorerSpec]:
    """The scorers that pick and measure rewrites in a repair."""
    return [spec(config) for spec in (gate_spec, semantic_spec, quality_spec, judge_spec)]


def _on_one_model(kind: Kind, model: str, config: Config, layer: int | None = None) -> ScorerSpec:
    models = (ModelRef.of(model, config),)
    return ScorerSpec(name=kind, kind=kind, models=models, dtype=config.scoring.dtype, layer=layer)


def sharing_models(specs: Iterable[ScorerSpec]) -> list[ScorerSpec]:
    """Joins the zero-shot detectors that have a language model in common into one scorer."""
    scorers: list[ScorerSpec] = []
    for spec in specs:
        related = [other for other in scorers if _zero_shot_models(other) & _zero_shot_models(spec)]
        members = (*(member for other in related for member in other.parts), spec)
        scorers = [other for other in scorers if other not in related] + [_joined(members) if related else spec]
    return scorers


def _zero_shot_models(spec: ScorerSpec) -> set[str]:
    return {model.hub_name for model in spec.models if spec.kind == "zero-shot"}


def _joined(members: tuple[ScorerSpec, ...]) -> ScorerSpec:
    return ScorerSpec(
        name="+".join(member.name for member in members),
        kind="zero-shot",
        models=tuple({model.hub_name: model for member in members for model in member.models}.values()),
        dtype=members[0].dtype,
        min_words=min(member.min_words for member in members),
        members=members,
    )


def check_spec(spec: ScorerSpec) -> None:
    """Raises for the mistakes in a spec that can be found without loading a model."""
    if spec.target:
        source_files(spec.target)
    elif spec.kind == "python" and not spec.function:
        raise UserError(f"The detector '{spec.name}' is a Python callable and was not saved. Pass it to the API again.")
    if spec.kind == "classifier":
        ai_signs(spec.name, spec.models[0], spec.ai_label)
    if spec.has_nli_model:
        entailment_index(spec.models[-1])


def ai_signs(detector: str, model: ModelRef, ai_label: str | None) -> tuple[float, ...]:
    """The sign of each logit in the log-odds of AI. It never guesses, as that could invert every result."""
    labels = _labels(model)
    if len(labels) > 2:
        raise UserError(f"Detector '{detector}' must have two classes or one logit, not {len(labels)} classes.")
    if ai_label is None:
        meanings = [(plain in _AI_LABELS) - (plain in _HUMAN_LABELS) for plain in map(_plain, labels)]
    else:
        # With one logit, '0' would be ambiguous: its index, or the class for which it is low.
        by_position = {"0": [1, 0], "1": [0, 1]} if len(labels) == 2 else {"high": [1], "low": [-1]}
        by_name = [int(ai_label.lower() == label.lower()) for label in labels]
        meanings = by_name if any(by_name) else by_position.get(ai_label.lower(), by_name)
    if first_is_ai := meanings[0] - sum(meanings[1:]):
        return ((1.0, -1.0) if first_is_ai > 0 else (-1.0, 1.0))[: len(labels)]

    if len(labels) == 2:
        question, answer = f"the labels {labels[0]} and {labels[1]}. Say which means AI", labels[0]
    else:
        question, answer = f"one logit, {labels[0]}. Say whether it is high or low for AI", "high"
    setting = f'reward.detectors=[{{name: "{detector}", ai_label: {answer}}}]'
    only_tested = "To test it without training on it, put that in evaluation.detectors."
    raise UserError(f"Detector '{detector}' has {question}, as in --set '{setting}'. {only_tested}")


def entailment_index(model: ModelRef) -> int:
    labels = [_plain(label) for label in _labels(model)]
    if "entailment" not in labels or len(labels) < 2:
        raise UserError(f"'{model.name}' cannot judge meaning: that takes a model with a class called 'entailment'.")
    return labels.index("entailment")


def _labels(model: ModelRef) -> list[str]:
    config = read_model_config(model)
    named = config.get("id2label") or {index: f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    return [str(named[index]) for index in sorted(named, key=int)]


def _plain(label: str) -> str:
    return re.sub("[^a-z]", "", label.lower())
