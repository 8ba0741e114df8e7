"""Which of a rewrite's edits count as swaps, and which of those `rollout.word_swaps` keeps."""

import asyncio

import pytest
import torch

from learner.grpo import GrpoLearner
from learner.loss import COPIED_WEIGHT
from stealthrl.config import load_config
from stealthrl.errors import RunError
from stealthrl.gatekeeper import Gatekeeper
from stealthrl.meaning.alignment import claims
from stealthrl.meaning.swaps import swapped_phrases, with_swaps
from stealthrl.models.chat import Chat
from stealthrl.models.logprobs import TokenGroup, completion_logprobs
from stealthrl.protocols import Gate
from stealthrl.records import (
    Adapter,
    Completion,
    Episode,
    EpisodeGroup,
    Group,
    LearnerState,
    Pair,
    Prompt,
    Record,
    ScoreFailure,
    TrainingState,
    Update,
)
from stealthrl.rewriting import rewrite
from stealthrl.training.loop import Parts, train
from stealthrl.training.swapping import Swapping
from stealthrl.word_swaps import sure_swaps
from tests import tiny
from tests.local_parts import flat_gradient

SOURCE = (
    "The council  of Leeds chose to build an enormous school near the old station, and many people praised the plan."
)


def changed(**swaps):
    text = SOURCE
    for old, new in swaps.items():
        text = text.replace(old, new)
    return text


class OfChunks:
    """Refuses "lauded"."""

    async def score(self, pairs):
        return [{"gate": {"sentence/0": 0.9 if "lauded" in pair.text else 0.996}} for pair in pairs]


class OfSwaps:
    """Doubts "farm", and finds that "forge" shifts its neighbours."""

    def __init__(self):
        self.read = []

    async def score(self, pairs):
        self.read += pairs
        shifts = [0.3 if "forge" in text else 0.1 for _, text in pairs]
        found = zip(pairs, shifts, strict=True)
        return [{"swaps": {"entailment": 0.9} if "farm" in text else {"shift": shift}} for (_, text), shift in found]


def kept_of(text, scorer=None, source=SOURCE):
    return asyncio.run(sure_swaps(Gatekeeper(scorer or OfSwaps()), [Pair(source, text)]))[0]


class Sampler:
    replicas = 1

    def __init__(self, *draws):
        self.draws, self.gate = draws, Gate(OfChunks(), OfSwaps())

    def shares(self, prompts):
        return [prompts]

    async def sample(self, prompts, adapter):
        (prompt,) = prompts
        assert len(set(prompt.seeds)) == len(self.draws)
        return [Group(prompt.source, (), tuple(Completion((), (), "stop", text) for text in self.draws), 0)]

    def rewrite(self):
        rollout = load_config(None, [f"rollout={{word_swaps: true, draws: {len(self.draws)}}}"]).rollout
        return asyncio.run(rewrite(self, self.gate, [Prompt(Record("1", SOURCE), (7,))], None, rollout))[0][0]["text"]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("Prices rose. The entire county paid for it.", [("The whole county paid", "The entire county paid")]),
        ("Prices rose. The whole county put up it.", [("whole county paid for it.", "whole county put up it.")]),
        ("Prices rose. The whole county paid for the work.", []),
        ("Prices rose. The county, whole, paid for it.", []),
        ("Prices rose. Every resident covered that bill.", []),
    ],
)
def test_the_judge_reads_a_phrase_within_its_sentence_unless_it_moved_or_all_has_changed(text, phrases):
    made = claims(Pair("Prices rose. The whole county paid for it.", text))
    assert [swap.in_context for claim in made for swap in swapped_phrases(claim)] == phrases


@pytest.mark.parametrize(
    ("swaps", "is_kept"),
    [
        ({"chose": "opted"}, True),
        ({"chose": "decided"}, False),
        ({"enormous": "immense"}, True),
        ({"people": "individuals"}, True),
        ({"many people praised": "numerous folks hailed"}, False),
        ({"school": "farm"}, False),
        ({"build": "erect"}, True),
        ({"build": "forge"}, False),
        ({"enormous": "inept"}, True),
        ({"enormous": "gigantic"}, False),
        ({"enormous": "heinous"}, False),
        ({"build": "building"}, False),
        ({"chose": "picks"}, False),
        ({"near": "beside"}, False),
        ({" and ": " plus "}, False),
        ({"Leeds": "York"}, False),
        ({"people": "Folks"}, False),
        ({"people": "pepole"}, False),
        ({"people": "local people"}, False),
        ({"praised": "spoke well about"}, False),
    ],
)
def test_a_word_is_swapped_only_if_grammar_rules_and_model_allow_it(swaps, is_kept):
    assert with_swaps(SOURCE, kept_of(changed(**swaps))) == (changed(**swaps) if is_kept else SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("county", "township"), ("dislike", "distrust"), ("international", "internal")]
)
def test_the_judge_reads_a_word_that_is_also_elsewhere_or_starts_like_the_old(old, new):
    source = "The county voters dislike the international team, and distrust the county too."
    made = claims(Pair(source, source.replace(old, new, 1)))
    assert [(swap.old, swap.new) for claim in made for swap in swapped_phrases(claim)] == [(old, new)]


def test_a_swap_is_read_with_eight_words_on_either_side_and_only_once():
    sampler = Sampler(*[changed(old="aged")] * 3)
    assert sampler.rewrite() == changed(old="aged")
    before, after = "chose to build an enormous school near the", "station, and many people praised the plan."
    assert sampler.gate.swaps.read == [(f"{before} old {after}", f"{before} aged {after}")]


def test_one_draw_loses_all_but_its_sure_swaps():
    assert Sampler(f"Sure! {changed(school='farm', plan='scheme')} Enjoy.").rewrite() == changed(plan="scheme")


def test_of_two_swaps_side_by_side_only_one_is_kept():
    assert Sampler(changed(old="aged", station="depot")).rewrite() == changed(old="aged")


def test_the_rarest_words_of_all_draws_fill_the_chunk_but_for_one_that_the_gate_refuses_there():
    sampler = Sampler(
        changed(chose="resolved", plan="scheme"),
        changed(praised="lauded", people="folks"),
        changed(chose="opted"),
        changed(build="erect"),
    )
    assert sampler.rewrite() == changed(build="erect", people="folks", chose="opted")


def test_training_rewards_the_kept_swaps_and_its_warm_start_pools_them(policy):
    config = tiny.config(policy)
    texts = [
        changed(school="farm", chose="resolved"),
        changed(chose="opted"),
        changed(plan="scheme"),
        changed(old="aged"),
    ]
    group = Group(Record("1", SOURCE), (1, 2), tuple(Completion((5,), (-1.0,), "stop", each) for each in texts), 0)
    swapping = Swapping(config, OfSwaps())
    (reduced,) = asyncio.run(swapping.reduced([group]))
    assert reduced.completions[0] == Completion((5,), (-1.0,), "stop", changed(chose="resolved"))

    (episode,) = swapping.to_imitate(reduced, {0: 0.2, 1: 0.5, 2: 0.1, 3: 0.0}).episodes
    read_back = Chat(config).completion(episode.completion.token_ids, ())
    assert (read_back.text, read_back.finish_reason) == (changed(chose="opted", plan="scheme"), "stop")
    assert swapping.to_imitate(reduced, dict.fromkeys(range(4), 0.0)).episodes == ()


def test_the_loop_imitates_in_the_warm_start_and_then_learns_from_what_was_sampled(policy):
    config = tiny.config(policy, "trainer={max_steps: 2, warm_start_steps: 1}", "reward.custom=own:reward")
    learnt, referred = [], []
    drawn = [Completion((5,), (-1.0,), "stop", text) for text in (changed(school="farm", plan="scheme"), "Other.")]

    class Workers(Sampler):
        async def sample(self, prompts, adapter):
            return [Group(Record("1", SOURCE), (1,), tuple(drawn), 0)]

        async def score(self, pairs):
            return [{"custom": {"score": float(pair.text == changed(plan="scheme"))}} for pair in pairs]

        async def logprobs(self, group):
            referred.append(len(learnt))
            return [(-1.0,)] * 2

        async def update(self, groups, step):
            learnt.extend(groups)
            return Update(LearnerState(Adapter(step, "", b""), b""), {})

    parts = Parts(*[Workers()] * 4, {}, swapping=Swapping(config, OfSwaps()))
    start = TrainingState(LearnerState(Adapter(0, "", b""), b""))
    asyncio.run(train(config, lambda step: [], parts, start, lambda result: None))
    warm, later = learnt
    assert referred == [1]
    assert not warm.is_sampled and [each.completion.text for each in warm.episodes] == [changed(plan="scheme")]
    assert later.is_sampled and [round(each.advantage, 2) for each in later.episodes] == [0.71, -0.71]


def test_a_gate_that_fails_on_a_swap_stops_rewriting_but_not_training(policy):
    class Failing:
        async def score(self, pairs):
            return [{"gate": ScoreFailure("Out of memory.")}] * len(pairs)

    with pytest.raises(RunError, match="Out of memory"):
        kept_of(changed(plan="scheme"), Failing())
    group = Group(Record("1", SOURCE), (), (Completion((), (), "stop", changed(plan="scheme")),), 0)
    assert asyncio.run(Swapping(tiny.config(policy), Failing()).reduced([group]))[0].completions[0].text == SOURCE


def test_imitating_is_fine_tuning_with_little_weight_on_copied_tokens(policy):
    config, prompt, tokens = tiny.config(policy), (3, 4, 5), (4, 9, 5, 8)
    learner = GrpoLearner(config, "cpu")
    learner.accumulate_gradients(
        [EpisodeGroup(prompt, (Episode(Completion(tokens, (), "stop", ""), (), 1.0),), False)], 0.5
    )
    found = flat_gradient(learner.policy)
    learner.policy.zero_grad()
    logprobs = completion_logprobs(learner.policy, [TokenGroup(prompt, [tokens])], config.rollout.temperature)
    (-logprobs * torch.tensor([COPIED_WEIGHT, 1, COPIED_WEIGHT, 1])).mean().backward()
    assert found.norm() > 0
    torch.testing.assert_close(found, flat_gradient(learner.policy), atol=1e-5, rtol=1e-3)
