"""The learner: gradients accumulated over microbatches and summed over ranks, then a clipped AdamW update."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

import torch
import torch.distributed

from learner.loss import METRICS, Targets, grpo_loss, imitating
from learner.policy import AdapterOptimizer, new_policy
from stealthrl.config import Config
from stealthrl.models.logprobs import TokenGroup, completion_logprobs, microbatches, token_budget
from stealthrl.records import Episode, EpisodeGroup, LearnerState, Update
from stealthrl.training.advantages import token_advantages


class RankLostError(Exception):
    """Another rank has died, and the rest cannot continue without it."""


@dataclass(frozen=True)
class Rank:
    """One process of a data-parallel learner."""

    index: int = 0
    count: int = 1

    def join(self, init_method: str, device: str, timeout_s: float) -> None:
        backend, timeout = "nccl" if device == "cuda" else "gloo", timedelta(seconds=timeout_s)
        torch.distributed.init_process_group(backend, init_method, timeout, world_size=self.count, rank=self.index)

    def all_reduce(self, tensors: Sequence[torch.Tensor]) -> None:
        """Replaces each tensor with its sum over all ranks, in one exchange."""
        if self.count == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        try:
            torch.distributed.all_reduce(flat)
        except RuntimeError as error:
            raise RankLostError(str(error)) from error
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


ALONE = Rank()


class GrpoLearner:
    def __init__(self, config: Config, device: str, state: LearnerState | None = None, rank: Rank = ALONE) -> None:
        self._config = config
        self._rank = rank
        self.policy = new_policy(config, device)
        self._optimizer = AdapterOptimizer(self.policy, state)

    def update(self, groups: Sequence[EpisodeGroup], learning_rate: float, kl_beta: float) -> Update:
        metrics = self.step(groups, learning_rate, kl_beta)
        return Update(self.state(), metrics)

    def step(self, groups: Sequence[EpisodeGroup], learning_rate: float, kl_beta: float) -> dict[str, float]:
        """Takes one step: splits the groups among `updates_per_step` updates, and averages the metrics by tokens."""
        groups = [group for group in groups if group.episodes]
        count = min(self._config.trainer.updates_per_step, len(groups))
        updates = []
        for turn in range(count):
            update = self.accumulate_gradients(groups[turn::count], kl_beta)
            update["grad_norm"] = self._optimizer.step(learning_rate, self._config.trainer.max_grad_norm)
            updates.append(update)
        tokens = sum(update["completion_tokens"] for update in updates)
        metrics = {
            name: sum((update[name] * (update["completion_tokens"] / tokens) for update in updates), 0.0)
            for name in (*METRICS, "grad_norm")
        }
        if updates:  # In later updates, the mismatch also includes the policy's own change.
            metrics["logprob_mismatch"] = updates[0]["logprob_mismatch"]
        self._optimizer.version += 1
        return {**metrics, "completion_tokens": tokens, "learning_rate": learning_rate, "kl_beta": kl_beta}

    def accumulate_gradients(self, groups: Sequence[EpisodeGroup], kl_beta: float) -> dict[str, float]:
        """Backpropagates the loss. Each rank gets all groups, runs its share of microbatches, and all-reduces."""
        trainer = self._config.trainer
        episodes = [episode for group in groups for episode in group.episodes]
        update_tokens = sum(len(episode.completion.token_ids) for episode in episodes)
        token_groups = [TokenGroup(g.prompt_ids, [e.completion.token_ids for e in g.episodes]) for g in groups]
        is_sampled = all(group.is_sampled for group in groups)
        self._optimizer.zero_gradients()
        metrics, remaining = torch.zeros(len(METRICS), device=self.policy.device), iter(episodes)
        for turn, batch in enumerate(microbatches(token_groups, token_budget(self.policy, trainer.microbatch_tokens))):
            own = list(islice(remaining, sum(len(group.completions) for group in batch)))
            if turn % self._rank.count == self._rank.index:
                policy_logprobs = completion_logprobs(self.policy, batch, self._config.rollout.temperature)
                targets = self._targets(own) if is_sampled else imitating(policy_logprobs, batch)
                loss, shares = grpo_loss(policy_logprobs, targets, trainer, kl_beta, update_tokens)
                loss.backward()
                metrics += torch.stack([shares[name] for name in METRICS])
        self._rank.all_reduce([metrics, *(parameter.grad for parameter in self._optimizer.parameters.values())])
        return {**dict(zip(METRICS, metrics.tolist(), strict=True)), "completion_tokens": update_tokens}

    def state(self) -> LearnerState:
        return self._optimizer.state()

    def _targets(self, episodes: Sequence[Episode]) -> Targets:
        gamma, device = self._config.trainer.gamma, self.policy.device
        advantages = [token_advantages(e.advantage, len(e.completion.token_ids), gamma) for e in episodes]
        return Targets(
            torch.tensor([value for e in episodes for value in e.completion.rollout_logprobs], device=device),
            torch.tensor([value for e in episodes for value in e.reference_logprobs], device=device),
            torch.cat(advantages).to(device),
        )
