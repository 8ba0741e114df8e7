"""How well each sentence of a rewrite and of its source follows from the other side, for the judge and the gate."""

from collections.abc import Mapping, Sequence

from reward_serving.scorers.nli import Entailment, Question
from stealthrl.meaning.alignment import Claim, claims
from stealthrl.meaning.verdicts import claim_key
from stealthrl.records import Measures, Pair
from stealthrl.scoring.specs import ScorerSpec

_UNLIKELY = 0.5


class SentenceEntailment:
    """Measures each claim's entailment, under `claim_key`. `stealthrl.meaning.verdicts` decides what is enough."""

    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._entailment = Entailment(spec.models[-1], device, spec.dtype)

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        made = {pair: claims(pair) for pair in pairs if all(side.strip() for side in pair)}
        of_texts = self._ask([claim for own in made.values() for claim in own if claim.side == "text"])
        needed = {pair: _needed(own, of_texts) for pair, own in made.items()}
        answers = of_texts | self._ask([claim for own in needed.values() for claim in own if claim.side == "source"])
        measured = {pair: _measures(made[pair], {each: answers[each] for each in own}) for pair, own in needed.items()}
        return [measured.get(pair) for pair in pairs]

    def _ask(self, asked: Sequence[Claim]) -> dict[Claim, float]:
        answers = dict(zip(asked, self._entailment([_question(each.support, each) for each in asked]), strict=True))
        # A sentence that names what its counterpart calls "it" follows only with the sentences around.
        again = [each for each, answer in answers.items() if answer < _UNLIKELY and each.context != each.support]
        for claim, answer in zip(again, self._entailment([_question(c.context, c) for c in again]), strict=True):
            answers[claim] = max(answer, answers[claim])
        return answers


class Judge(SentenceEntailment):
    """Also measures `entailment` as papers do: of the whole passages, in the weaker direction."""

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        found = super().__call__(pairs)
        judged = [(pair, measures) for pair, measures in zip(pairs, found, strict=True) if measures is not None]
        answers = self._entailment([each for (source, text), _ in judged for each in ((source, text), (text, source))])
        for index, (_, measures) in enumerate(judged):
            measures["entailment"] = min(answers[2 * index : 2 * index + 2])
        return found


def _needed(made: Sequence[Claim], of_texts: Mapping[Claim, float]) -> list[Claim]:
    """A pair's claims. One reason is enough for two sentences, so a refusal in one direction saves the other."""
    refused = {(each.support, (each.sentence,)) for each in made if each.side == "text" and of_texts[each] < _UNLIKELY}
    return [each for each in made if each.side == "text" or ((each.sentence,), each.support) not in refused]


def _question(premise: Sequence[str], claim: Claim) -> Question:
    return " ".join(word for sentence in premise for word in sentence.split()), " ".join(claim.sentence.split())


def _measures(made: Sequence[Claim], answers: Mapping[Claim, float]) -> Measures:
    return {claim_key(index): answers[claim] for index, claim in enumerate(made) if claim in answers}
