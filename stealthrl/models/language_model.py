"""A causal language model's view of whole texts."""

import math
from collections.abc import Iterator, Sequence

import torch
from transformers import AutoModelForCausalLM

from stealthrl.models.hub import ModelRef
from stealthrl.models.loading import load_scoring_model, load_tokenizer, window_tokens
from stealthrl.models.windows import Window, batches, even_runs, plain_ids

_MAX_WINDOW_TOKENS = 1024  # Bounds the memory of one window's logits.


class LanguageModel:
    def __init__(self, model: ModelRef, device: str, dtype: str) -> None:
        self.tokenizer = load_tokenizer(model)
        self._model = load_scoring_model(AutoModelForCausalLM, model, device, dtype)
        self.max_tokens = min(window_tokens(self._model, self.tokenizer), _MAX_WINDOW_TOKENS)

    @property
    def tokenization(self) -> str:
        """The same for models that split every text into the same tokens."""
        return self.tokenizer.backend_tokenizer.to_str() if self.tokenizer.is_fast else self.tokenizer.name_or_path

    def windows(self, texts: Sequence[str], max_tokens: int) -> list[Window]:
        """They overlap by a token, so every token but a text's first is predicted exactly once."""
        return [
            Window(owner, run)
            for owner, text in enumerate(texts)
            for run in even_runs(plain_ids(self.tokenizer, text), max_tokens, overlap=1)
        ]

    @torch.inference_mode()
    def predictions(self, windows: Sequence[Window]) -> Iterator[tuple[Window, torch.Tensor, torch.Tensor]]:
        """Yields each window with its next-token log-probs, (tokens, vocabulary), and those of its own tokens."""
        for batch, inputs in batches(windows, self._model):
            logits = self._model(**inputs, use_cache=False).logits
            for row, window in enumerate(batch):
                length = len(window.token_ids)
                logprobs = logits[row, : length - 1].float().log_softmax(-1)
                yield window, logprobs, logprobs.gather(1, inputs["input_ids"][row, 1:length, None])[:, 0]

    def perplexities(self, texts: Sequence[str]) -> list[float | None]:
        """None for a text of fewer than two tokens, where nothing is predicted."""
        totals, counts = [0.0] * len(texts), [0] * len(texts)
        for window, _, observed in self.predictions(self.windows(texts, self.max_tokens)):
            totals[window.owner] += observed.sum().item()
            counts[window.owner] += len(observed)
        return [math.exp(-total / count) if count else None for total, count in zip(totals, counts, strict=True)]
