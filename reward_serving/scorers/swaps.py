"""Whether a word can stand in for another in its place, for `rollout.word_swaps`."""

from collections.abc import Sequence

import torch

from reward_serving.scorers.nli import Entailment
from stealthrl.meaning.swaps import SURE_ABOVE, swapped_words
from stealthrl.records import Measures, Pair
from stealthrl.scoring.specs import ScorerSpec

_DEPTH = 2 / 3  # Lower layers know little of a word's context, and the last ones little but the NLI answer.
_PAIRS_PER_BATCH = 32


class Swaps:
    """Takes pairs that differ in one word. Measures its `entailment` and, if that is sure, its `shift`."""

    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._model = _Model(spec.models[0], device, spec.dtype)

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        found = {pair: [*swapped_words(pair)] for pair in pairs}
        phrases = {pair: swaps[0].in_context for pair, swaps in found.items() if len(swaps) == 1}
        answers = zip(phrases, self._model.both_ways([*phrases.values()]), strict=True)
        measured = {pair: {"entailment": answer} for pair, answer in answers}
        sure = [pair for pair, measures in measured.items() if measures["entailment"] > SURE_ABOVE]
        for start in range(0, len(sure), _PAIRS_PER_BATCH):
            batch = sure[start : start + _PAIRS_PER_BATCH]
            for pair, shift in zip(batch, self._model.shifts(batch), strict=True):
                measured[pair]["shift"] = shift
        return [measured.get(pair) for pair in pairs]


class _Model(Entailment):
    @torch.inference_mode()
    def shifts(self, pairs: Sequence[Pair]) -> list[float]:
        """How far the vectors of the tokens that stay have moved, as a sum of cosine distances.

        A synonym leaves its neighbours as they were. One for another sense, or from another idiom, does not.
        """
        texts = [text for pair in pairs for text in pair]
        inputs = self._tokenizer(texts, padding=True, truncation=True, split_special_tokens=True, return_tensors="pt")
        ids = [row[mask.bool()].tolist() for row, mask in zip(inputs.input_ids, inputs.attention_mask, strict=True)]
        encoder = self._model.get_encoder() if self._model.config.is_encoder_decoder else self._model.base_model
        layers = encoder(**inputs.to(self._model.device), output_hidden_states=True).hidden_states
        vectors = layers[round(_DEPTH * (len(layers) - 1))].float().cpu()
        return [_shift(*ids[at : at + 2], *vectors[at : at + 2]) for at in range(0, len(texts), 2)]


def _shift(old: list[int], new: list[int], of_old: torch.Tensor, of_new: torch.Tensor) -> float:
    before = _shared_start(old, new)
    after = _shared_start(old[before:][::-1], new[before:][::-1])

    def kept(vectors: torch.Tensor, length: int) -> torch.Tensor:
        return torch.cat([vectors[:before], vectors[length - after : length]])

    return (1 - torch.cosine_similarity(kept(of_old, len(old)), kept(of_new, len(new)))).sum().item()


def _shared_start(one: list[int], other: list[int]) -> int:
    length = min(len(one), len(other))
    return next((at for at in range(length) if one[at] != other[at]), length)
