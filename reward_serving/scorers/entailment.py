"""How well each sentence of a rewrite and of its source follows from the other side, for the judge and the gate."""

from collections.abc import Mapping, Sequence

from reward_serving.scorers.nli import Entailment, Question
from stealthrl.meaning.alignment import Claim, claims
from stealthrl.meaning.swaps import swapped_phrases
from stealthrl.meaning.verdicts import FAITHFUL_ABOVE, claim_key, swap_key
from stealthrl.records import Measures, Pair
from stealthrl.scoring.specs import ScorerSpec

_UNLIKELY = 0.5


class SentenceEntailment:
    """Measures the entailment of each claim and swap. `stealthrl.meaning.verdicts` decides what is enough."""

    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._entailment = Entailment(spec.models[-1], device, spec.dtype)

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        made = {pair: claims(pair) for pair in pairs if all(side.strip() for side in pair)}
        of_texts = self._ask([claim for own in made.values() for claim in own if claim.side == "text"])
        needed = {pair: _needed(own, of_texts) for pair, own in made.items()}
        of_sources = [c for pair, own in made.items() for c in own if c.side == "source" and c in needed[pair]]
        answers = of_texts | self._ask(of_sources)
        measured = {
            pair: {claim_key(index): answers[each] for index, each in enumerate(made[pair]) if each in own}
            for pair, own in needed.items()
        }
        for (pair, key), answer in self._ask_of_swaps(made, of_texts).items():
            measured[pair][key] = answer
        return [measured.get(pair) for pair in pairs]

    def _ask(self, asked: Sequence[Claim]) -> dict[Claim, float]:
        answers = dict(zip(asked, self._entailment([_question(each.support, each) for each in asked]), strict=True))
        # A sentence that names what its counterpart calls "it" follows only with the sentences around.
        again = [each for each, answer in answers.items() if answer < _UNLIKELY and each.context != each.support]
        for claim, answer in zip(again, self._entailment([_question(c.context, c) for c in again]), strict=True):
            answers[claim] = max(answer, answers[claim])
        return answers

    def _ask_of_swaps(
        self, made: Mapping[Pair, Sequence[Claim]], of_texts: Mapping[Claim, float]
    ) -> dict[tuple[Pair, str], float]:
        """Each swap's entailment in the weaker direction, in the sentences that are not refused already."""
        phrases = {
            (pair, swap_key(index, number)): swap.in_context
            for pair, own in made.items()
            for index, claim in enumerate(own)
            if of_texts.get(claim, 0) > FAITHFUL_ABOVE
            for number, swap in enumerate(swapped_phrases(claim))
            if swap.in_context != pair  # Such a pair's claims have asked just this.
        }
        return dict(zip(phrases, self._entailment.both_ways([*phrases.values()]), strict=True))


class Judge(SentenceEntailment):
    """Also measures `entailment` as papers do: of the whole passages, in the weaker direction."""

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        found = super().__call__(pairs)
        judged = {index: measures for index, measures in enumerate(found) if measures is not None}
        answers = self._entailment.both_ways([pairs[index] for index in judged])
        for measures, answer in zip(judged.values(), answers, strict=True):
            measures["entailment"] = answer
        return found


def _needed(made: Sequence[Claim], of_texts: Mapping[Claim, float]) -> set[Claim]:
    """A pair's claims. One reason is enough for two sentences, so a refusal in one direction saves the other."""
    refused = {(each.support, (each.sentence,)) for each in made if each.side == "text" and of_texts[each] < _UNLIKELY}
    return {c for c in made if c.side == "text" or ((c.sentence,), c.support) not in refused}


def _question(premise: Sequence[str], claim: Claim) -> Question:
    return " ".join(word for sentence in premise for word in sentence.split()), " ".join(claim.sentence.split())
