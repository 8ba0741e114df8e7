"""Runs a model over texts of any length: in windows, batched by length, with padding that changes nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from stealthrl.models.memory import BATCH_TOKENS


@dataclass(frozen=True)
class Window:
    owner: int  # The index of its text.
    token_ids: list[int]


def even_runs(token_ids: list[int], max_tokens: int, overlap: int = 0) -> list[list[int]]:
    """Splits into the fewest runs that fit, of near equal length, so that no stub is judged alone."""
    new_tokens = len(token_ids) - overlap
    count = math.ceil(new_tokens / (max_tokens - overlap))
    return [token_ids[i * new_tokens // count : (i + 1) * new_tokens // count + overlap] for i in range(count)]


def plain_ids(tokenizer: Any, text: str) -> list[int]:
    """The text's own tokens. A control token that it spells out stays text."""
    return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)


def encoder_windows(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> list[Window]:
    """Windows that each carry the tokenizer's opening and closing tokens."""
    framed, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
    start = framed.index(bare[0])
    opening, closing = framed[:start], framed[start + len(bare) :]
    return [
        Window(owner, opening + run + closing)
        for owner, text in enumerate(texts)
        for run in even_runs(plain_ids(tokenizer, text), max_tokens - len(opening) - len(closing))
    ]


def batches(windows: Sequence[Window], model: Any) -> Iterator[tuple[list[Window], dict[str, torch.Tensor]]]:
    """Yields windows of like length with the model's inputs for them, padded on the right."""
    pad_id = model.config.pad_token_id
    remaining = sorted(windows, key=lambda window: -len(window.token_ids))
    while remaining:
        width = len(remaining[0].token_ids)
        # A decoder's classifier head finds the last token by the pad id, so without one it cannot be padded.
        can_pad = pad_id is not None or model.can_generate()
        count = max(1, BATCH_TOKENS[model.device.type] // width) if can_pad else 1
        batch, remaining = remaining[:count], remaining[count:]
        rows = [window.token_ids for window in batch]
        input_ids = torch.tensor([row + [pad_id or 0] * (width - len(row)) for row in rows], device=model.device)
        mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows], device=model.device)
        yield batch, {"input_ids": input_ids, "attention_mask": mask}
