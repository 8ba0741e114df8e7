"""What is done before Ray starts: checks, pinning and downloading models, and warnings about settings."""

from collections.abc import Iterable, Iterator, Sequence

from reward_serving.specs import ScorerSpec, check_spec
from stealthrl.config.schema import Config
from stealthrl.data.cells import is_untouched
from stealthrl.data.split import validation_pool
from stealthrl.errors import UserError
from stealthrl.models.hub import ModelRef, fetch
from stealthrl.plurals import counted
from stealthrl.records import Record
from stealthrl_jobs.console import warn
from stealthrl_jobs.job import in_job

_IGNORED_IN = {
    "composite": ("floor", "evasion_scale", "evasion_margin"),
    "faithful": ("normalize_terms", "detector_zscore", "semantic_min", "quality_min", "fairness_mode"),
}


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


def check_has_data(config: Config, has_data: bool) -> None:
    if not has_data and not config.data.allow_sample:
        raise UserError("This config needs --data: the bundled sample is too small for it.")


def without_rewrites(records: Sequence[Record]) -> Sequence[Record]:
    """Rows with a `method` are no untouched text. Whoever gives nothing else means them."""
    untouched = list(filter(is_untouched, records))
    if records and not untouched:
        warn("Every row has a 'method', so the sources are rewrites themselves.")
    elif left_out := len(records) - len(untouched):
        warn(f"Left out: {counted(left_out, 'row')} with a 'method', which marks a rewrite.")
    return untouched or records


def check_quickly(scorers: Sequence[ScorerSpec], sources: Sequence[Record] = ()) -> None:
    for spec in scorers:
        check_spec(spec)
    if blank := next((source for source in sources if not source.text.strip()), None):
        advice = "To go on without such rows, set data.skip_bad_rows=true"
        raise UserError(f"{blank.origin}: the text is empty, so there is nothing to rewrite. {advice}.")


def prepare(config: Config, scorers: Sequence[ScorerSpec], sources: Sequence[Record]) -> Config:
    """The checks that take seconds or downloads. Returns the config with its models pinned."""
    models = [policy_model(config), *scorer_models(scorers)]
    config = pin(config, models)
    check_sources(config, sources)
    download_here(ModelRef.of(model.name, config) for model in models)
    return config


def check_sources(config: Config, sources: Sequence[Record]) -> None:
    from stealthrl.models.chat import Chat

    Chat(config).check_sources(sources)


def training_warnings(config: Config, sources: Sequence[Record]) -> Iterator[str]:
    reward, trainer = config.reward, config.trainer
    if reward.fairness_weight and not any(source.group == "esl" for source in sources):
        yield "reward.fairness_weight is above 0, but no source has the group 'esl', so it does nothing."
    if reward.detector_weight and not reward.detectors:
        yield "reward.detector_weight is above 0, but reward.detectors is empty."
    if trainer.gamma < 1 and (horizon := 1 / (1 - trainer.gamma)) < config.rollout.max_new_tokens:
        yield (
            f"trainer.gamma has a horizon of {counted(round(horizon), 'token')}, and completions take up to "
            f"{config.rollout.max_new_tokens}. Their first tokens will learn nothing."
        )
    if config.validates and len(pool := validation_pool(sources, config)) < config.validation.sources:
        yield (
            f"validation.sources is {config.validation.sources}, but a tenth of the data's documents, "
            f"the most that is held back, has only {len(pool)}."
        )
    if trainer.warm_start_steps >= trainer.max_steps:
        yield "trainer.warm_start_steps takes up the whole run, so no step is one of GRPO."
    yield from ignored_keys(config)


def ignored_keys(config: Config) -> Iterator[str]:
    reward = config.reward
    reasons = dict.fromkeys(_IGNORED_IN[reward.mode], f"reward.mode is {reward.mode}")
    if reward.mode == "composite" and not reward.normalize_terms:
        reasons |= dict.fromkeys(("semantic_min", "quality_min", "detector_zscore"), "reward.normalize_terms is false")
    fields = type(reward).model_fields
    is_resolved = reward.model_fields_set == set(fields)  # A run's config.yaml names every key.
    for key, reason in reasons.items():
        if key in reward.model_fields_set and not (is_resolved and getattr(reward, key) == fields[key].default):
            yield f"reward.{key} is ignored, as {reason}."


def check_training(config: Config, sources: Sequence[Record]) -> None:
    if config.data.flagged_only and not config.reward.scored_detectors:
        raise UserError("data.flagged_only needs a detector with weight in the reward.")
    if config.validation.best_by == "fpr_gap":
        held_back = validation_pool(sources, config)[: config.validation.sources]
        if not {"esl", "native"} <= {source.group for source in held_back if source.label != "ai"}:
            raise UserError(
                "validation.best_by is fpr_gap, which needs a detector, and held-back human sources of both the groups "
                "'esl' and 'native'. See validation.sources: it takes from a tenth of the data's documents."
            )
