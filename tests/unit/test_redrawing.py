"""A chunk is drawn again until the gate keeps it."""

import asyncio

import pytest

from stealthrl.config import load_config
from stealthrl.errors import RunError
from stealthrl.protocols import Gate
from stealthrl.records import Completion, Group, Prompt, Record, ScoreFailure
from stealthrl.rewriting import Policy, rewrite
from stealthrl.stages import rewriting_stage

FIRST = "The council of Leeds voted on Monday to build 40 new homes near the old station."
SECOND = "Families who have waited longest will be the first to get the keys in the spring."
GOOD = "On Monday, the Leeds council approved putting up 40 new houses close to the former station."


class Scripted:
    """A sampler that gives each chunk its scripted draws in turn, and a gate that doubts the word "farm"."""

    replicas = 1

    def __init__(self, draws, failure=None):
        self.draws, self.failure, self.seeds, self.read = draws, failure, [], []

    def shares(self, prompts):
        return [prompts]

    async def sample(self, prompts, adapter):
        self.seeds += [seed for prompt in prompts for seed in prompt.seeds]
        drawn = [[Completion((), (), *self.draws[each.source.text].pop(0)) for _ in each.seeds] for each in prompts]
        return [Group(prompt.source, (), tuple(own), 0) for prompt, own in zip(prompts, drawn, strict=True)]

    async def score(self, pairs):
        self.read += [pair.text for pair in pairs]
        return [{"gate": self.failure or {"sentence/0": 0.9 if "farm" in pair.text else 0.999}} for pair in pairs]

    def rewrite(self, draws):
        rollout = load_config(None, [f"rollout={{part_words: 20, draws: {draws}}}"]).rollout
        prompt = Prompt(Record("1", f"{FIRST}\n\n{SECOND}"), (7,))
        return asyncio.run(rewrite(self, Gate(self, None), [prompt], None, rollout))[0][0]


def test_the_first_draw_that_passes_is_kept_and_a_chunk_without_one_stays():
    wrong = [("stop", GOOD.replace("station", "farm")), ("stop", GOOD.replace("40", "50")), ("length", GOOD)]
    scripted = Scripted({FIRST: [*wrong, ("stop", GOOD), ("stop", "Not drawn.")], SECOND: [("stop", "")] * 5})
    assert scripted.rewrite(5) == {"text": f"{GOOD}\n\n{SECOND}", "finish_reason": "stop"}
    assert len(set(scripted.seeds)) == len(scripted.seeds) == 4 + 5
    assert scripted.read == [wrong[0][1], GOOD]  # The rules refuse the others.


def test_one_draw_is_kept_whatever_it_is():
    scripted = Scripted({FIRST: [("stop", "A farm.")], SECOND: [("length", "Keys")]}, ScoreFailure("Not asked."))
    assert scripted.rewrite(1) == {"text": "A farm.\n\nKeys", "finish_reason": "length"}


def test_a_gate_that_fails_is_no_refusal():
    with pytest.raises(RunError, match="Out of memory"):
        Scripted({FIRST: [("stop", GOOD)], SECOND: [("stop", GOOD)]}, ScoreFailure("Out of memory.")).rewrite(2)


def test_only_the_gates_model_helps_and_it_keys_the_rewrites():
    config = load_config("cpu")
    gate = config.semantic.entailment_model
    assert [model.name for model in rewriting_stage(config).models] == [config.model.name, gate]
    pinned = (config.updated({"revisions": {config.model.name: "a", gate: revision}}) for revision in "bc")
    assert len({Policy(each, None).identity() for each in pinned}) == 2
    pinned = config.updated({"revisions": {config.model.name: "a", gate: "b"}})
    assert Policy(pinned, None).identity() != Policy(pinned.updated({"rollout.word_swaps": False}), None).identity()


def test_the_chunks_that_stayed_are_counted():
    policy, sources = Policy(load_config("cpu"), None), [Record("1", f"{FIRST}\n\n{SECOND}")]
    assert policy.chunks_left(sources, [f"{GOOD}\n\n{SECOND}"]).startswith("1 of 2 chunks stayed unchanged")
    assert policy.chunks_left(sources, [f"{GOOD}\n\nThe keys come in spring."]) is None
