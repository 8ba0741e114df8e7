"""The learner: gradients accumulated over microbatches, then a clipped AdamW update."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import safetensors.torch
import torch

from learner.loss import METRICS, Targets, grpo_loss
from learner.policy import export_adapter, import_adapter, new_policy
from learner.ranks import ALONE, Rank
from stealthrl.config.schema import Config
from stealthrl.errors import RunError
from stealthrl.models.logprobs import completion_logprobs, token_budget
from stealthrl.models.packing import TokenGroup, microbatches
from stealthrl.records import Episode, EpisodeGroup, LearnerState, Update
from stealthrl.training.advantages import token_advantages


class GrpoLearner:
    def __init__(self, config: Config, device: str, state: LearnerState | None = None, rank: Rank = ALONE) -> None:
        self._config = config
        self._rank = rank
        self.policy = new_policy(config, device)
        self._parameters = {name: tensor for name, tensor in self.policy.named_parameters() if tensor.requires_grad}
        self._optimizer = torch.optim.AdamW(self._parameters.values(), betas=(0.9, 0.95), weight_decay=0.0, fused=True)
        self._version = 0
        if state is not None:
            self._restore(state)

    def update(self, groups: Sequence[EpisodeGroup], learning_rate: float, kl_beta: float) -> Update:
        metrics = self.step(groups, learning_rate, kl_beta)
        return Update(self.state(), metrics)

    def step(self, groups: Sequence[EpisodeGroup], learning_rate: float, kl_beta: float) -> dict[str, float]:
        """The groups are dealt out to the step's updates, whose metrics count by their tokens."""
        groups = [group for group in groups if group.episodes]
        count = min(self._config.trainer.updates_per_step, len(groups))
        updates = [self._descend(groups[turn::count], learning_rate, kl_beta) for turn in range(count)]
        tokens = sum(update["completion_tokens"] for update in updates)
        metrics = {
            name: sum((update[name] * (update["completion_tokens"] / tokens) for update in updates), 0.0)
            for name in (*METRICS, "grad_norm")
        }
        if updates:  # In the later ones, the gap is also the policy's own change.
            metrics["logprob_mismatch"] = updates[0]["logprob_mismatch"]
        self._version += 1
        return {**metrics, "completion_tokens": tokens, "learning_rate": learning_rate, "kl_beta": kl_beta}

    def _descend(self, groups: Sequence[EpisodeGroup], learning_rate: float, kl_beta: float) -> dict[str, float]:
        metrics = self.accumulate_gradients(groups, kl_beta)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._config.trainer.max_grad_norm)
        if not norm.isfinite():
            raise RunError(f"The gradient of step {self._version + 1} is not finite. The weights were left unchanged.")
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return {**metrics, "grad_norm": norm.item()}

    def accumulate_gradients(self, groups: Sequence[EpisodeGroup], kl_beta: float) -> dict[str, float]:
        """Every rank is given all the groups, takes its turn at their microbatches, and ends with the whole sum."""
        trainer = self._config.trainer
        episodes = [episode for group in groups for episode in group.episodes]
        step_tokens = sum(len(episode.completion.token_ids) for episode in episodes)
        token_groups = [TokenGroup(g.prompt_ids, [e.completion.token_ids for e in g.episodes]) for g in groups]
        for parameter in self._parameters.values():
            parameter.grad = torch.zeros_like(parameter)
        metrics, remaining = torch.zeros(len(METRICS), device=self.policy.device), iter(episodes)
        for turn, batch in enumerate(microbatches(token_groups, token_budget(self.policy, trainer.microbatch_tokens))):
            own = list(islice(remaining, sum(len(group.completions) for group in batch)))
            if turn % self._rank.count == self._rank.index:
                policy_logprobs = completion_logprobs(self.policy, batch, self._config.rollout.temperature)
                loss, shares = grpo_loss(policy_logprobs, self._targets(own), trainer, kl_beta, step_tokens)
                loss.backward()
                metrics += torch.stack([shares[name] for name in METRICS])
        self._rank.add_up([metrics, *(parameter.grad for parameter in self._parameters.values())])
        return {**dict(zip(METRICS, metrics.tolist(), strict=True)), "completion_tokens": step_tokens}

    def state(self) -> LearnerState:
        moments = {
            f"{name}/{kind}": tensor.cpu()
            for name, parameter in self._parameters.items()
            for kind, tensor in self._optimizer.state.get(parameter, {}).items()
        }
        return LearnerState(export_adapter(self.policy, self._version), safetensors.torch.save(moments))

    def _restore(self, state: LearnerState) -> None:
        import_adapter(self.policy, state.adapter)
        self._version = state.adapter.version
        indices = {name: index for index, name in enumerate(self._parameters)}
        moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(state.optimizer).items():
            name, kind = key.split("/")
            moments[indices[name]][kind] = tensor
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": dict(moments)})

    def _targets(self, episodes: Sequence[Episode]) -> Targets:
        gamma, device = self._config.trainer.gamma, self.policy.device
        advantages = [token_advantages(e.advantage, len(e.completion.token_ids), gamma) for e in episodes]
        return Targets(
            torch.tensor([value for e in episodes for value in e.completion.rollout_logprobs], device=device),
            torch.tensor([value for e in episodes for value in e.reference_logprobs], device=device),
            torch.cat(advantages).to(device),
        )
