"""Samples with transformers alone, for machines without vLLM."""

import torch
from transformers import AutoModelForCausalLM

from actors.engines.base import Engine, NamedTensors
from stealthrl.config.schema import Config
from stealthrl.models.loading import load_model
from stealthrl.records import Completion


class TransformersEngine(Engine):
    """Decodes by itself, as `generate` has no seed for each sample and would run a group's prompt once a sample."""

    name = "transformers"

    def __init__(self, config: Config, device: str) -> None:
        super().__init__(config, device)
        self._model = load_model(AutoModelForCausalLM, self._model_ref, device, config.model.dtype)

    def _load_weights(self, weights: NamedTensors) -> None:
        for name, weight in weights:
            self._model.get_parameter(name).copy_(weight)

    @torch.inference_mode()
    def _generate(self, prompt_ids: list[tuple[int, ...]], seeds: list[tuple[int, ...]]) -> list[Completion]:
        width = max(map(len, prompt_ids))
        inputs = self._tensor([[0] * (width - len(ids)) + list(ids) for ids in prompt_ids])
        mask = self._tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in prompt_ids])
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        output = self._model(inputs, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1)

        # Each prompt ran once. Its row of the cache is now repeated for each of its samples.
        rows = self._tensor([row for row, group in enumerate(seeds) for _ in group])
        cache, mask, logits = output.past_key_values, mask[rows], output.logits[rows, -1]
        cache.reorder_cache(rows)

        generators = [torch.Generator().manual_seed(seed) for group in seeds for seed in group]
        token_ids: list[list[int]] = [[] for _ in generators]
        logprobs: list[list[float]] = [[] for _ in generators]
        active = list(range(len(generators)))
        for length in range(1, self._rollout.max_new_tokens + 1):
            tokens, token_logprobs = self._draw(logits, [generators[sample] for sample in active])
            for sample, token, logprob in zip(active, tokens.tolist(), token_logprobs.tolist(), strict=True):
                token_ids[sample].append(token)
                logprobs[sample].append(logprob)
            going_on = [row for row, sample in enumerate(active) if token_ids[sample][-1] not in self._chat.stop_ids]
            if not going_on or length == self._rollout.max_new_tokens:
                break
            if len(going_on) < len(active):
                rows = self._tensor(going_on)
                active, tokens, mask = [active[row] for row in going_on], tokens[rows], mask[rows]
                cache.reorder_cache(rows)
            positions = mask.sum(1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            output = self._model(tokens[:, None], attention_mask=mask, position_ids=positions, past_key_values=cache)
            logits = output.logits[:, -1]
        return [self._chat.completion(*sample) for sample in zip(token_ids, logprobs, strict=True)]

    def _draw(self, logits: torch.Tensor, generators: list[torch.Generator]) -> tuple[torch.Tensor, torch.Tensor]:
        """One token a row, and its log-prob, by inverting the distribution function at one random number."""
        logprobs = (logits.float() / self._rollout.temperature).log_softmax(-1)
        cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
        draws = torch.stack([torch.rand(1, generator=generator, dtype=torch.float64) for generator in generators])
        tokens = (cumulative[:, :-1] <= draws.to(self._device) * cumulative[:, -1:]).sum(1)
        return tokens, logprobs.gather(1, tokens[:, None])[:, 0]

    def _tensor(self, values: list[int] | list[list[int]]) -> torch.Tensor:
        return torch.tensor(values, device=self._device)
