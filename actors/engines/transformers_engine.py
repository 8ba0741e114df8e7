"""Samples with transformers alone, for machines without vLLM."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM

from actors.engines.base import Engine
from actors.engines.decoders import PaddedDecoder, SharingDecoder
from stealthrl.config import Config
from stealthrl.models.loading import load_model
from stealthrl.models.logprobs import can_share_prompts
from stealthrl.models.prepacked import load_weight, prepack
from stealthrl.records import Adapter, Completion

_SAMPLES_PER_ROW = 8  # A row's attention costs the square of this.
_ROWS_PER_BATCH = 32  # Bounds the cache.


class TransformersEngine(Engine):
    """Samples with its own loop, as `generate` has no per-sample seed and would rerun a prompt for each sample."""

    name = "transformers"

    def __init__(self, config: Config, device: str) -> None:
        super().__init__(config, device)
        self._model = load_model(AutoModelForCausalLM, self._model_ref, device, config.model.dtype)
        if can_share_prompts(self._model):
            prepack(self._model)

    def _load_adapter(self, adapter: Adapter | None) -> None:
        for name, weight in self._merged_weights(adapter):
            load_weight(self._model, name, weight)

    def _generate(self, prompt_ids: list[tuple[int, ...]], seeds: list[tuple[int, ...]]) -> list[Completion]:
        rows = [
            (ids, group[start : start + _SAMPLES_PER_ROW])
            for ids, group in zip(prompt_ids, seeds, strict=True)
            for start in range(0, len(group), _SAMPLES_PER_ROW)
        ]
        batches = (rows[start : start + _ROWS_PER_BATCH] for start in range(0, len(rows), _ROWS_PER_BATCH))
        return [completion for batch in batches for completion in self._decode(*zip(*batch, strict=True))]

    @torch.inference_mode()
    def _decode(self, prompt_ids: Sequence[Sequence[int]], seeds: Sequence[Sequence[int]]) -> list[Completion]:
        limits = [self._chat.new_tokens(ids) for ids, row in zip(prompt_ids, seeds, strict=True) for _ in row]
        model, limit = self._model, max(limits)
        decoder = SharingDecoder(model, limit) if can_share_prompts(model) else PaddedDecoder(model)
        logits = decoder.start(prompt_ids, list(map(len, seeds)))

        generators = [torch.Generator().manual_seed(seed) for row in seeds for seed in row]
        uniforms = torch.stack([torch.rand(limit, generator=each, dtype=torch.float64) for each in generators])
        token_ids: list[list[int]] = [[] for _ in generators]
        logprobs: list[list[float]] = [[] for _ in generators]
        active = list(range(len(generators)))
        for length in range(1, limit + 1):
            tokens, token_logprobs = self._draw(logits, uniforms[active, length - 1].to(self._device))
            for sample, token, logprob in zip(active, tokens.tolist(), token_logprobs.tolist(), strict=True):
                token_ids[sample].append(token)
                logprobs[sample].append(logprob)
            unfinished = [
                row
                for row, sample in enumerate(active)
                if length < limits[sample] and token_ids[sample][-1] not in self._chat.stop_ids
            ]
            if not unfinished:
                break
            if len(unfinished) < len(active):
                decoder.keep(rows := torch.tensor(unfinished, device=self._device))
                active, tokens = [active[row] for row in unfinished], tokens[rows]
            logits = decoder.advance(tokens)
        return [self._chat.completion(*sample) for sample in zip(token_ids, logprobs, strict=True)]

    def _draw(self, logits: torch.Tensor, uniforms: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Samples one token a row by inverting the CDF at a uniform number. Returns the tokens and their log-probs."""
        probabilities = logits.float().div_(self._rollout.temperature).softmax(-1)
        cumulative = probabilities.cumsum(-1, dtype=torch.float64)
        tokens = torch.searchsorted(cumulative, (1 - uniforms[:, None]) * cumulative[:, -1:])
        return tokens[:, 0], probabilities.gather(1, tokens)[:, 0].log()
