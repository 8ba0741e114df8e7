"""The policies that rewrite texts: a run's, or the untrained model."""

from collections.abc import Sequence
from dataclasses import dataclass

from stealthrl.config.data import READING_KEYS
from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.data.sources import derive_seed
from stealthrl.errors import UserError
from stealthrl.luggage import locate
from stealthrl.records import Adapter, Record
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.destination import lasting_path
from stealthrl_jobs.plan import Plan, make_plan

_MIN_CACHED_GROUPS = 8  # vLLM's cache is sized for a training step, which may be far smaller than a batch of rewrites.
# A run's model and prompt carry over, but not its hosts or files, nor a scoring precision that was chosen for speed.
_ANYWHERE = [
    "device=auto",
    "gpu_memory_gib=null",
    "rollout.engine=auto",
    "trust_remote_code=false",
    "scoring.dtype=float32",
]


@dataclass(frozen=True)
class Policy:
    config: Config
    adapter: Adapter | None

    def identity(self) -> str:
        """All that decides a rewrite, but its source and its seed."""
        model = self.config.model
        keys = {"prompt", "system_prompt", "temperature", "max_new_tokens"}
        # At their defaults those two are left out, so that rewrites which are kept without them still count.
        cutting = self.config.rollout.model_dump(include={"part_words", "max_prompt_tokens"}, exclude_defaults=True)
        sampling = self.config.rollout.model_dump(include=keys) | cutting
        return repr((self.config.revisions[model.name], model.dtype, sampling, self.adapter and self.adapter.id))


def run_folder(run: str) -> RunFolder:
    return RunFolder(locate(run) if locate(run).exists() else lasting_path(run))


def load_policy(run: str | None, config_name: str | None, overrides: Sequence[str]) -> Policy:
    if run is None:
        return Policy(load_config(config_name, overrides), None)
    adapter = run_folder(run).read_policy()
    return Policy(run_config(run, config_name, overrides), adapter)


def run_config(run: str, config_name: str | None, overrides: Sequence[str]) -> Config:
    if not (stored := run_folder(run).config).is_file():
        raise UserError(f"{run} is not a run folder: it has no config.yaml.")
    trained = load_config(str(stored), _ANYWHERE).model_dump(exclude={"resources": True, "data": set(READING_KEYS)})
    return load_config(config_name, overrides, base=trained)


def rollout_plan(policy: Policy) -> Plan:
    trainer = policy.config.trainer
    roomy = trainer.model_copy(update={"groups_per_step": max(trainer.groups_per_step, _MIN_CACHED_GROUPS)})
    # Only the command knows which of the user's own detectors there are.
    resources = {name: asked for name, asked in policy.config.resources.items() if ":" not in name}
    # An adapter is taken only once here. Merging checks that it fits the model, and takes runs of any rank in turn.
    merging = policy.config.rollout.model_copy(update={"lora": "merged"})
    changes = {"trainer": roomy, "resources": resources, "rollout": merging}
    return make_plan(policy.config.model_copy(update=changes), ["rollout"], [])


def rewrite_seeds(source: Record, seed: int, count: int = 1) -> tuple[int, ...]:
    """A row's rewrites do not depend on the rows around it, and its first does not depend on their number."""
    return tuple(derive_seed(seed, source.id, source.text, index) for index in range(count))
