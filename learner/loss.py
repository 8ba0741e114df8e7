"""The GRPO loss. Every tensor here has the shape (tokens,)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stealthrl.config.policy import TrainerConfig
from stealthrl.models.logprobs import TokenGroup

METRICS = ("loss", "kl", "logprob_mismatch", "clipped_share")

COPIED_WEIGHT = 0.05  # Most tokens of a text to imitate are its source's. At full weight they teach only copying.
_MAX_LOG_RATIO = 20.0  # Keeps a product of two exponentials finite in float32.


@dataclass(frozen=True)
class Targets:
    """The inputs of the loss besides the policy's own log-probs."""

    rollout_logprobs: Tensor
    reference_logprobs: Tensor
    advantages: Tensor


def imitating(policy_logprobs: Tensor, groups: Sequence[TokenGroup]) -> Targets:
    """Targets for texts that were not sampled. At a ratio of 1 and no KL, the loss has plain fine-tuning's gradient."""
    is_copied = [token in group.prompt for group in groups for own in group.completions for token in own]
    weights = torch.where(torch.tensor(is_copied, device=policy_logprobs.device), COPIED_WEIGHT, 1.0)
    return Targets(policy_logprobs.detach(), policy_logprobs.detach(), weights)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, trainer: TrainerConfig) -> Tensor:
    clipped = ratio.clamp(1 - trainer.clip_low, 1 + trainer.clip_high)
    surrogate = torch.minimum(ratio * advantages, clipped * advantages)
    # The clip leaves the ratio unbounded where the advantage is negative.
    return torch.where(advantages < 0, torch.maximum(surrogate, trainer.ratio_cap * advantages), surrogate)


def kl_estimate(ratio: Tensor, policy_logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Estimates KL(policy || reference). Detaching the ratio would give the gradient of the reverse KL."""
    difference = (reference_logprobs - policy_logprobs).clamp(max=_MAX_LOG_RATIO)
    return ratio * (difference.expm1() - difference)


def grpo_loss(
    policy_logprobs: Tensor, targets: Targets, trainer: TrainerConfig, kl_beta: float, update_tokens: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """One microbatch's share of an update's loss and metrics. Dividing by the update's tokens makes shares add up."""
    log_ratio = policy_logprobs - targets.rollout_logprobs
    ratio = log_ratio.clamp(max=_MAX_LOG_RATIO).exp()
    surrogate = clipped_surrogate(ratio, targets.advantages, trainer)
    kl = kl_estimate(ratio, policy_logprobs, targets.reference_logprobs)
    loss = kl_beta * kl - surrogate
    per_token = (loss, kl, log_ratio.abs(), surrogate != ratio * targets.advantages)
    shares = {name: values.detach().sum() / update_tokens for name, values in zip(METRICS, per_token, strict=True)}
    return loss.sum() / update_tokens, shares
