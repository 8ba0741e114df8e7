"""Log-probs of a group's completions, with their prompt run once.

A prompt and several completions form one sequence. Each completion's positions restart at the prompt's length, and a
mask lets a token see only the prompt and its own completion. There is no padding, so no mask depends on token values.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

# Models whose layers are known to obey a 4-D mask and position ids alone. Others run one completion at a time.
_SHARES_PROMPTS = {"gpt2", "llama", "qwen2", "qwen3"}


def microbatches(model: Any, prompt_length: int, lengths: Sequence[int], max_tokens: int) -> Iterator[slice]:
    """Runs of completions that fit `max_tokens` with their prompt. One that does not fit goes alone."""
    shares = model.config.model_type in _SHARES_PROMPTS and not getattr(model.config, "sliding_window", None)
    start, tokens = 0, prompt_length
    for index, length in enumerate(lengths):
        if index > start and (tokens + length > max_tokens or not shares):
            yield slice(start, index)
            start, tokens = index, prompt_length
        tokens += length
    if lengths:
        yield slice(start, len(lengths))


def completion_logprobs(
    model: Any, prompt_ids: Sequence[int], completions: Sequence[Sequence[int]], temperature: float
) -> torch.Tensor:
    """Returns (tokens,) in float32: the log-probs of all the completions, end to end."""
    input_ids, positions, owners = list(prompt_ids), list(range(len(prompt_ids))), [-1] * len(prompt_ids)
    predictors = []
    for owner, completion in enumerate(completions):
        fed = completion[:-1]  # Nothing is predicted from the last token.
        predictors += [len(prompt_ids) - 1, *range(len(input_ids), len(input_ids) + len(fed))]
        input_ids += fed
        positions += range(len(prompt_ids), len(prompt_ids) + len(fed))
        owners += [owner] * len(fed)

    def on_device(values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, device=model.device)

    logits = model(
        input_ids=on_device(input_ids)[None],
        position_ids=on_device(positions)[None],
        attention_mask=_group_mask(on_device(owners), model.dtype) if len(completions) > 1 else None,
        logits_to_keep=on_device(predictors),
        use_cache=False,
    ).logits[0]
    targets = on_device([token for completion in completions for token in completion])
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, targets, reduction="none")


def _group_mask(owners: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns the additive mask, (1, 1, length, length). The prompt's owner is -1."""
    visible = ((owners[:, None] == owners[None, :]) | (owners[None, :] == -1)).tril()
    mask = torch.zeros(visible.shape, dtype=dtype, device=owners.device)
    return mask.masked_fill(~visible, torch.finfo(dtype).min)[None, None]
