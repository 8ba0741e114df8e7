"""Log-probs of groups' completions."""

from collections.abc import Sequence
from typing import Any

import torch

from stealthrl.models.attention import can_share_prompts, hidden_states
from stealthrl.models.memory import LOGIT_TOKENS
from stealthrl.models.packing import PackedGroups, TokenGroup


def completion_logprobs(model: Any, groups: Sequence[TokenGroup], temperature: float) -> torch.Tensor:
    """Returns (tokens,) in float32: the log-probs of all the completions, end to end."""
    if not can_share_prompts(model):
        return torch.cat([_alone(model, g.prompt, ids, temperature) for g in groups for ids in g.completions])
    packed = PackedGroups(groups, model.device)
    hidden = hidden_states(model, packed.input_ids[None], packed.positions[None], packed.attend)[0]
    tokens = torch.tensor([token for g in groups for ids in g.completions for token in ids], device=model.device)
    head = model.get_output_embeddings().weight
    return _ChosenLogprobs.apply(hidden.index_select(0, packed.predictors), head, tokens, temperature)


def token_budget(model: Any, max_tokens: int) -> int:
    """A model that cannot share prompts gets one completion to a microbatch."""
    return max_tokens if can_share_prompts(model) else 0


def _alone(model: Any, prompt: Sequence[int], completion: Sequence[int], temperature: float) -> torch.Tensor:
    ids = torch.tensor([*prompt, *completion], device=model.device)
    logits = model(input_ids=ids[None, :-1], logits_to_keep=len(completion), use_cache=False).logits[0]
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, ids[len(prompt) :], reduction="none")


class _ChosenLogprobs(torch.autograd.Function):
    """Makes logits in chunks and keeps none: each log-prob's gradient is worked out at once. The head is frozen."""

    @staticmethod
    def forward(
        context: Any, hidden: torch.Tensor, head: torch.Tensor, tokens: torch.Tensor, temperature: float
    ) -> torch.Tensor:
        chosen, gradients = [], []
        size = LOGIT_TOKENS[hidden.device.type]
        for states, ids in zip(hidden.split(size), tokens[:, None].split(size), strict=True):
            logprobs = (states @ head.T).float().div_(temperature).log_softmax(-1)
            chosen.append(logprobs.gather(1, ids))
            if context.needs_input_grad[0]:
                # The probabilities less 1 at the token, taken before rounding, as that one is often near 1.
                surplus = logprobs.exp_().scatter_(1, ids, chosen[-1].expm1())
                gradients.append((surplus.to(head.dtype) @ head).float() / -temperature)
        if gradients:
            context.save_for_backward(torch.cat(gradients))
        return torch.cat(chosen)[:, 0]

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return upstream[:, None] * context.saved_tensors[0], None, None, None
