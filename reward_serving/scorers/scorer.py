"""Loads the scorer that a spec names, and keeps one text's failure from failing the rest of its batch."""

import pkgutil
from collections.abc import Callable, Sequence

from stealthrl.errors import RunError, one_line
from stealthrl.records import MAX_SCORE, Measures, Pair, Score, ScoreFailure
from stealthrl.scoring.specs import Kind, ScorerSpec
from stealthrl.text import count_words

# By name, so that a process imports only the libraries of its own scorer.
_CLASSES: dict[Kind, str] = {
    "classifier": "classifier:Classifier",
    "zero-shot": "zero_shot:ZeroShot",
    "python": "python_function:PythonFunction",
    "custom": "python_function:PythonFunction",
    "semantic": "semantic:Semantic",
    "quality": "quality:Quality",
    "sentences": "entailment:SentenceEntailment",
    "swaps": "swaps:Swaps",
    "judge": "entailment:Judge",
}


class Scorer:
    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._min_words = spec.min_words
        measure_class = pkgutil.resolve_name(f"{__package__}.{_CLASSES[spec.kind]}")
        self._measure: Callable[[Sequence[Pair]], list[Measures | None]] = measure_class(spec, device)

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        distinct = [pair for pair in dict.fromkeys(pairs) if count_words(pair.text) >= self._min_words]
        scores = dict(zip(distinct, self._try(distinct), strict=True)) if distinct else {}
        for pair, score in scores.items():
            if isinstance(score, ScoreFailure):
                (scores[pair],) = self._try([pair])
        return [scores.get(pair) for pair in pairs]

    def _try(self, pairs: Sequence[Pair]) -> list[Score]:
        try:
            return [_checked(measures) for measures in self._measure(pairs)]
        except Exception as error:
            if type(error).__name__ == "AcceleratorError":  # This process can no longer use its GPU.
                raise RunError(one_line(error)) from error
            return [ScoreFailure(one_line(error))] * len(pairs)


def _checked(measures: Measures | None) -> Score:
    for name, value in (measures or {}).items():
        if not abs(value) < MAX_SCORE:
            return ScoreFailure(f"Its {name} is {value}.")
    return measures
