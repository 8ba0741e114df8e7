"""What a command needs to run: the models of each stage of its work.

A command declares its stages once. From them come its checks, its downloads, the files that are uploaded to a cluster
and the processes that a backend starts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stealthrl.config import ACTORS, Config, ResourceConfig
from stealthrl.models.hub import ModelRef
from stealthrl.records import Record
from stealthrl.scoring.specs import ScorerSpec, gate_spec, reward_scorers, swap_scorers

_MIN_CACHED_GROUPS = 8  # vLLM's cache is sized for a training step, which may be far smaller than a batch of rewrites.


@dataclass(frozen=True)
class Stage:
    """Actors and scorers that work at the same time, and so must fit together."""

    config: Config
    actors: Sequence[str] = ()
    scorers: Sequence[ScorerSpec] = ()
    sources: Sequence[Record] = ()  # Texts that the policy will rewrite, which must fit its prompt.

    @property
    def models(self) -> list[ModelRef]:
        of_actors = [ModelRef.of(self.config.model.name, self.config)] if self.actors else []
        return list(dict.fromkeys([*of_actors, *(model for spec in self.scorers for model in spec.models)]))


def training_stage(config: Config, sources: Sequence[Record] = ()) -> Stage:
    return Stage(config, ACTORS, [*reward_scorers(config), *swap_scorers(config)], sources)


def reward_stage(config: Config) -> Stage:
    return Stage(config, scorers=reward_scorers(config))


def rewriting_stage(config: Config, sources: Sequence[Record] = ()) -> Stage:
    changes = {
        "trainer.groups_per_step": max(config.trainer.groups_per_step, _MIN_CACHED_GROUPS),
        "rollout.lora": "merged",  # Merging checks that an adapter fits the model, and takes runs of any rank in turn.
    }
    gate = [gate_spec(config), *swap_scorers(config)] if config.rollout.asks_gate else []
    return Stage(with_own_resources(config).updated(changes), ["rollout"], gate, sources)


def scoring_stages(config: Config, specs: Iterable[ScorerSpec]) -> list[Stage]:
    """A stage for each scorer, so that only one is in memory at a time."""
    return [Stage(config, scorers=[spec]) for spec in specs]


def tuning_stage(config: Config, base: ModelRef) -> Stage:
    """One learner, which fine-tunes the detector `base`."""
    learner = config.resources.get("learner", ResourceConfig()).updated({"replicas": 1})
    return Stage(config.updated({"model.name": base.name, "resources": {"learner": learner}}), ["learner"])


def with_own_resources(config: Config) -> Config:
    """Drops the `resources` of those of the user's detectors that the config does not name."""
    known = {detector.name for detector in config.detectors}
    return config.updated({"resources": {k: v for k, v in config.resources.items() if ":" not in k or k in known}})
