"""The judge of meaning: an inference model that reads a rewrite against its source, in both directions."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from reward_serving.heads import entailment_index
from reward_serving.specs import ScorerSpec
from stealthrl.evaluation.wording import adds_disguise, numbers, sentences, words
from stealthrl.models.loading import load_model, load_tokenizer, window_tokens
from stealthrl.models.windows import even_runs
from stealthrl.records import Measures, Pair

_ENTAILED_ABOVE = 0.5
_WORD_TOKENS = 10
_FRAMING_TOKENS = 32  # The tokenizer's own, and room for each side to start with a whole word.
_PREMISES_A_CLAIM = 2


class Judge:
    def __init__(self, spec: ScorerSpec, device: str) -> None:
        (model,) = spec.models
        self._entailment = entailment_index(model)
        self._tokenizer = load_tokenizer(model)
        self._model = load_model(AutoModelForSequenceClassification, model, device, spec.dtype)
        self._room = window_tokens(self._model, self._tokenizer) - _FRAMING_TOKENS

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        return [self._judge(*pair) if all(side.strip() for side in pair) else None for pair in pairs]

    def _judge(self, source: str, text: str) -> Measures:
        directions = ((source, text), (text, source))
        entailment = min(self._entails(premise, claim) for premise, claim in directions)
        faithful = entailment > _ENTAILED_ABOVE and not adds_disguise(source, text)
        # The sentences cost several times the rest, so they come last and stop at the first that fails.
        strict = (
            faithful
            and numbers(source) == numbers(text)
            and all(
                self._entails(premise, sentence) > _ENTAILED_ABOVE
                for premise, claim in directions
                for sentence in sentences(claim)
            )
        )
        return {"entailment": entailment, "faithful": float(faithful), "strict": float(strict)}

    def _entails(self, premise: str, claim: str) -> float:
        """Of a pair too long for the model, every part of the claim must follow from some part of the premise."""
        if len(self._spans(premise)) + len(self._spans(claim)) <= self._room:
            return self._probability(premise, claim)
        quarter = self._room // 4
        premises = {part: set(words(part)) for part in self._parts(premise, 3 * quarter, overlap=quarter)}

        def support(part: str) -> float:
            wanted = set(words(part))
            nearest = sorted(premises, key=lambda candidate: -len(premises[candidate] & wanted))
            return max(self._probability(candidate, part) for candidate in nearest[:_PREMISES_A_CLAIM])

        return min(map(support, self._parts(claim, quarter)))

    def _parts(self, text: str, max_tokens: int, overlap: int = 0) -> list[str]:
        starts = [start for start, _ in self._spans(text)] + [len(text)]

        def cut_before(token: int) -> int:
            """Between words, if that is near."""
            near = (starts[index] for index in range(token, max(0, token - _WORD_TOKENS), -1))
            return next((at for at in near if at == len(text) or not text[at - 1 : at + 1].isalnum()), starts[token])

        runs = even_runs(list(range(len(starts) - 1)), max_tokens, overlap)
        return [text[cut_before(run[0]) : cut_before(run[-1] + 1)] for run in runs] or [text]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"]

    def _probability(self, premise: str, claim: str) -> float:
        inputs = self._tokenizer(premise, claim, split_special_tokens=True, return_tensors="pt")
        return self._model(**inputs.to(self._model.device)).logits[0].float().softmax(-1)[self._entailment].item()
