"""Decides whether a rewrite keeps its source's meaning, from the rules and an NLI model's answer for each sentence."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TypedDict

from stealthrl.meaning.alignment import Claim, claims
from stealthrl.meaning.rules import breaches
from stealthrl.meaning.swaps import swapped_phrases
from stealthrl.records import Measures, Pair, Row

# The entailment that every sentence needs. Near words ("dislike", "distrust") nearly all get more than 0.95.
# A change outdates measured.json, and a lower FAITHFUL_ABOVE also the cached scores: see ALIGNMENT_VERSION.
FAITHFUL_ABOVE = 0.98
STRICT_ABOVE = 0.995
SWAP_ABOVE = 0.5  # A few words out of their sentence often leave the model in doubt, so they need less.
DOUBTFUL = "doubtful"  # The one kind of reason that refuses only the strict verdict.

_OF_A_CLAIM, _OF_A_SWAP = "sentence/", "swap/"
_UNSUPPORTED = {"text": "added or changed", "source": "dropped or changed"}


class Reason(TypedDict):
    """Why a rewrite is refused: the kind of fault, the sentences on both sides, and any words at fault."""

    kind: str
    source: list[str]
    text: list[str]
    words: list[str]


class Verdict(TypedDict):
    faithful: bool
    strict: bool
    reasons: list[Reason]


def verdict_of(pair: Pair, measures: Measures | None) -> Verdict:
    """The verdict, given the scorer's measures of the pair. An empty rewrite has none."""
    if measures is None:
        reasons = [Reason(kind="empty", source=[pair.source], text=[], words=[])]
    else:
        made = claims(pair)
        reasons = rule_reasons(pair, made)
        reasons += model_reasons(made, measures, explained=reasons)
    faults = [reason for reason in reasons if reason["kind"] != DOUBTFUL]
    return {"faithful": not faults, "strict": not reasons, "reasons": faults or reasons}


def verdict_with_entailment(pair: Pair, measures: Measures | None) -> Row:
    """The verdict of a judge that has also read the whole passages, as a row for the user."""
    return {**verdict_of(pair, measures), "entailment": measures["entailment"] if measures else 0.0}


def rule_reasons(pair: Pair, made: Sequence[Claim] | None = None) -> list[Reason]:
    """One reason for each kind of rule that a pair of sentences breaks."""
    found: dict[tuple[str, ...], Reason] = {}
    for kind, claim, word in breaches(pair, claims(pair) if made is None else made):
        reason = _reason(kind, claim)
        reason = found.setdefault((kind, *_sentences_of(reason)), reason)
        if word and word not in reason["words"]:
            reason["words"].append(word)
    return list(found.values())


def model_reasons(made: Sequence[Claim], measures: Measures, explained: Sequence[Reason] = ()) -> list[Reason]:
    """What the NLI model refuses or doubts. Each pair of sentences gets one reason, unless it is `explained`."""
    found: dict[tuple[str, ...], Reason] = {}
    for reason in chain(_near_word_reasons(made, measures), _entailment_reasons(made, measures)):
        found.setdefault(_sentences_of(reason), reason)
    known = set(map(_sentences_of, explained))
    return [reason for sentences, reason in found.items() if sentences not in known]


def claim_key(index: int) -> str:
    """The name of the measure that holds a claim's entailment."""
    return f"{_OF_A_CLAIM}{index}"


def swap_key(claim: int, swap: int) -> str:
    """The name of the measure that holds the entailment of one of a claim's `swapped_phrases`."""
    return f"{_OF_A_SWAP}{claim}/{swap}"


def has_near_word(measures: Measures) -> bool:
    return any(value <= SWAP_ABOVE for name, value in measures.items() if name.startswith(_OF_A_SWAP))


def weakest_entailment(measures: Measures) -> float:
    """The lowest entailment of any sentence. A copy has no sentence to doubt."""
    return min((value for name, value in measures.items() if name.startswith(_OF_A_CLAIM)), default=1.0)


def _near_word_reasons(made: Sequence[Claim], measures: Measures) -> Iterator[Reason]:
    for index, claim in enumerate(made if has_near_word(measures) else ()):
        swaps = enumerate(swapped_phrases(claim))
        if near := [swap.new for number, swap in swaps if measures.get(swap_key(index, number), 1) <= SWAP_ABOVE]:
            yield _reason("near word", claim) | {"words": near}


def _entailment_reasons(made: Sequence[Claim], measures: Measures) -> Iterator[Reason]:
    """The claims that do not follow, worst first."""
    asked = [(measures[key], index) for index in range(len(made)) if (key := claim_key(index)) in measures]
    for entailment, index in sorted(each for each in asked if each[0] <= STRICT_ABOVE):
        yield _reason(DOUBTFUL if entailment > FAITHFUL_ABOVE else _UNSUPPORTED[made[index].side], made[index])


def _sentences_of(reason: Reason) -> tuple[str, ...]:
    return (*reason["source"], *reason["text"])


def _reason(kind: str, claim: Claim) -> Reason:
    own, other = [claim.sentence], list(claim.support)
    source, text = (own, other) if claim.side == "source" else (other, own)
    return {"kind": kind, "source": source, "text": text, "words": []}
