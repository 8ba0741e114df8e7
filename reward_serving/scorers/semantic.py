"""How much of its source's meaning a text keeps: BERTScore and, given a second model, entailment."""

from collections.abc import Sequence
from itertools import chain

from reward_serving.scorers.bertscore import BertScore
from reward_serving.scorers.entailment import Entailment, Question, both_ways, by_sentence
from reward_serving.specs import ScorerSpec
from stealthrl.evaluation.verdicts import ENTAILED_ABOVE
from stealthrl.records import Measures, Pair


class Semantic:
    def __init__(self, spec: ScorerSpec, device: str) -> None:
        encoder, *inference = spec.models
        self._bertscore = BertScore(encoder, spec.layer, device, spec.dtype)
        self._entailment = Entailment(inference[0], device, spec.dtype) if inference else None

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        scores = zip(pairs, self._bertscore(pairs), strict=True)
        measured = {pair: {"bertscore": score} for pair, score in scores if score is not None}
        if self._entailment:
            known: dict[Question, float] = {}  # A text of one sentence raises the same question twice.
            whole = _ask(self._entailment, {pair: both_ways(*pair) for pair in measured}, known)
            for pair, answers in whole.items():
                measured[pair]["entailment"] = min(answers)
            # The sentences cost several times the rest, and decide nothing once the whole has failed.
            entailed = {pair: by_sentence(*pair) for pair, answers in whole.items() if min(answers) > ENTAILED_ABOVE}
            for pair, answers in _ask(self._entailment, entailed, known).items():
                measured[pair] |= {f"sentence/{index}": answer for index, answer in enumerate(answers)}
        return [measured.get(pair) for pair in pairs]


def _ask(
    entailment: Entailment, questions: dict[Pair, list[Question]], known: dict[Question, float]
) -> dict[Pair, list[float]]:
    new = [question for question in chain(*questions.values()) if question not in known]
    known.update(zip(new, entailment(new), strict=True))
    return {pair: [known[question] for question in own] for pair, own in questions.items()}
