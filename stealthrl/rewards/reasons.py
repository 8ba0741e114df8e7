"""Why a rewrite lost reward: for each of the gate's checks that is below 1, the fault and its sentences."""

from collections.abc import Iterable, Mapping, Sequence

from stealthrl.meaning.alignment import claims, split_sentences
from stealthrl.meaning.prose import blemishes
from stealthrl.meaning.verdicts import Reason, model_reasons, rule_reasons
from stealthrl.records import Pair, Row, Sample
from stealthrl.text import words

_MOST_PER_CHECK = 4


def gate_reasons(sample: Sample, terms: Mapping[str, float]) -> list[Row]:
    """Reasons like the judge's, each with the name of its check as `gate`. The lowest check comes first."""
    checks = {name.removeprefix("gate/"): value for name, value in terms.items() if name.startswith("gate/")}
    if checks and terms["too_short"]:
        return [{"gate": "complete", **_reason("too short to score")}]
    lowered = sorted((name for name in checks if checks[name] < 1), key=checks.__getitem__)
    return [{"gate": name, **reason} for name in lowered for reason in _of_check(name, sample)[:_MOST_PER_CHECK]]


def _of_check(name: str, sample: Sample) -> Sequence[Reason]:
    pair = sample.pair
    match name:
        case "entailment":
            return model_reasons(claims(pair), sample.measures["semantic"])
        case "facts":
            return rule_reasons(pair)
        case "not_copied":
            return [_reason("copied", (each for each in split_sentences(pair.text) if each in pair.source))]
        case "complete" if sample.cut_off:
            return [_reason("cut off", split_sentences(pair.text)[-1:])]
        case "complete":
            return [_reason("too short" if len(words(pair.text)) < len(words(pair.source)) else "too long")]
        case "clean":
            return [_blemish(kind, pair) for kind in blemishes(*pair)] or [_reason("repetition")]
        case _:
            return [_reason("high perplexity")]


def _blemish(kind: str, pair: Pair) -> Reason:
    new = (each for each in split_sentences(pair.text) if each not in pair.source)
    return _reason(kind, (sentence for sentence in new if kind in blemishes("", sentence)))


def _reason(kind: str, sentences: Iterable[str] = ()) -> Reason:
    return {"kind": kind, "source": [], "text": list(sentences), "words": []}
