"""The reference: the base model, which the KL term keeps the policy close to."""

import torch

from learner.policy import load_base
from stealthrl.config.schema import Config
from stealthrl.models.logprobs import completion_logprobs, microbatches
from stealthrl.records import Group


class ReferenceModel:
    def __init__(self, config: Config, device: str) -> None:
        self._config = config
        self._model = load_base(config, device)

    @torch.inference_mode()
    def logprobs(self, group: Group) -> list[tuple[float, ...]]:
        completions = [completion.token_ids for completion in group.completions]
        lengths = [len(completion) for completion in completions]
        results: list[tuple[float, ...]] = []
        for run in microbatches(self._model, len(group.prompt_ids), lengths, self._config.trainer.microbatch_tokens):
            logprobs = completion_logprobs(
                self._model, group.prompt_ids, completions[run], self._config.rollout.temperature
            )
            results += (tuple(part.tolist()) for part in logprobs.split(lengths[run]))
        return results
