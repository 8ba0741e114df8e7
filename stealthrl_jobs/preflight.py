"""What is done before Ray starts: checks, pinning and downloading models, and warnings about settings."""

from collections.abc import Iterable, Iterator, Sequence

from reward_serving.specs import ScorerSpec, check_spec
from stealthrl.config.schema import Config
from stealthrl.errors import UserError
from stealthrl.models.hub import ModelRef, fetch
from stealthrl.records import Record
from stealthrl_jobs.job import in_job


def policy_model(config: Config) -> ModelRef:
    return ModelRef.of(config.model.name, config)


def scorer_models(specs: Iterable[ScorerSpec]) -> list[ModelRef]:
    return [model for spec in specs for model in spec.models]


def pin(config: Config, models: Iterable[ModelRef]) -> Config:
    """Fixes each model's revision, so that every host and every resumed run loads the same weights."""
    revisions = dict(config.revisions)
    for model in dict.fromkeys(models):
        revisions[model.name] = str(model.pinned().revision)
        if model.is_folder and model.revision not in (None, revisions[model.name]):
            raise UserError(f"The files of model '{model.name}' differ from those that the config's `revisions` pins.")
    return config.model_copy(update={"revisions": revisions})


def download(models: Iterable[ModelRef]) -> None:
    for model in dict.fromkeys(models):
        fetch(model)


def download_here(models: Iterable[ModelRef]) -> None:
    if not in_job():  # On a cluster, each host gets what it needs.
        download(models)


def check_quickly(scorers: Sequence[ScorerSpec], sources: Sequence[Record] = ()) -> None:
    for spec in scorers:
        check_spec(spec)
    if blank := next((source for source in sources if not source.text.strip()), None):
        raise UserError(f"{blank.origin}: the text is empty, so there is nothing to rewrite.")


def prepare(config: Config, scorers: Sequence[ScorerSpec], sources: Sequence[Record]) -> Config:
    """The checks that take seconds or downloads. Returns the config with its models pinned."""
    models = [policy_model(config), *scorer_models(scorers)]
    config = pin(config, models)

    from stealthrl.models.chat import Chat

    Chat(config).check_sources(sources)
    download_here(ModelRef.of(model.name, config) for model in models)
    return config


def training_warnings(config: Config, sources: Sequence[Record]) -> Iterator[str]:
    reward, trainer = config.reward, config.trainer
    if reward.fairness_weight and not any(source.group == "esl" for source in sources):
        yield "reward.fairness_weight is above 0, but no source has the group 'esl', so that term is 0."
    if reward.detector_weight and not reward.detectors:
        yield "reward.detector_weight is above 0, but reward.detectors is empty."
    if trainer.gamma < 1 and (horizon := 1 / (1 - trainer.gamma)) < config.rollout.max_new_tokens:
        yield (
            f"trainer.gamma has a horizon of {horizon:.0f} tokens, and completions take up to "
            f"{config.rollout.max_new_tokens}. Their first tokens will learn nothing."
        )
    if not reward.normalize_terms:
        for key in ("semantic_min", "quality_min"):
            if getattr(reward, key) != type(reward).model_fields[key].default:
                yield f"reward.{key} is ignored, as reward.normalize_terms is false."
    for detector in reward.detectors:
        if detector.is_zero_shot and not detector.shipped and detector.sigmoid_centre is None:
            yield f"{detector.name}'s P(AI) was fitted for its default model. Set sigmoid_centre and sigmoid_scale."
