import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.config import RolloutConfig
from stealthrl.data.chunks import chunks_for, chunks_of, joined
from stealthrl.records import Completion, Group, Prompt, Record
from stealthrl.rewriting import rewrite

DOZEN = "This sentence has a dozen words in it, and no more now."
PIECES = [
    DOZEN,
    "Yes!",
    "Dr. Li paid $3.50.",
    '"Why?"',
    "* * *",
    "終わり。",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "word",
]


def texts(text, max_words):
    return [part.text for part in chunks_of(text, max_words)]


def test_parts_are_runs_of_whole_sentences():
    assert texts(" ".join([DOZEN] * 5), 30) == [f"{DOZEN} {DOZEN}"] * 2 + [DOZEN]
    assert texts(f"Yes! {DOZEN} {DOZEN} No!", 20) == [f"Yes! {DOZEN}", f"{DOZEN} No!"]


def test_a_text_that_fits_stays_whole():
    assert texts(f"{DOZEN}\n\n{DOZEN}", 24) == [f"{DOZEN}\n\n{DOZEN}"]


def test_a_wrapped_line_ends_no_part():
    wrapped = DOZEN.replace("words in", "words\r\nin")
    assert texts(f"{wrapped} {wrapped}\n{wrapped}", 20) == [wrapped] * 3


def test_a_heading_and_a_sign_off_stay_as_they_are():
    parts = chunks_of(f"Introduction\n\n{DOZEN} {DOZEN}\n\nThanks,\nBob", 20)
    assert joined(parts, ["A.", "B."]) == "Introduction\n\nA. B.\n\nThanks,\nBob"


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_the_parts_join_to_the_text(text):
    parts = chunks_of(text, 20)
    assert joined(parts, [part.text for part in parts]) == text.strip()


def test_rewrites_are_joined_with_their_paragraphs_and_say_if_any_part_was_cut_off():
    seeds = []

    async def sample(prompts, adapter):
        seeds.extend(seed for prompt in prompts for seed in prompt.seeds)
        return [
            Group(p.source, (), tuple(Completion((), (), end, f"{n}{end}") for end in ("stop", ends)), 0)
            for n, (p, ends) in enumerate(zip(prompts, ("stop", "length", "stop", "stop"), strict=True))
        ]

    prompts = [Prompt(Record("1", f"{DOZEN} {DOZEN}\n\n{DOZEN}"), (1, 2)), Prompt(Record("2", DOZEN), (3, 4))]
    long, short = asyncio.run(
        rewrite(
            SimpleNamespace(sample=sample, shares=lambda each: [each], replicas=1),
            None,
            prompts,
            None,
            RolloutConfig(part_words=20),
        )
    )
    assert long == [
        {"text": "0stop 1stop\n\n2stop", "finish_reason": "stop"},
        {"text": "0stop 1length\n\n2stop", "finish_reason": "length"},
    ]
    assert short[0]["text"] == "3stop" and len(set(seeds)) == 8


@pytest.mark.parametrize("sentence_end", [".", ""])
def test_a_document_over_the_window_is_cut_unasked_and_loses_nothing(sentence_end):
    text = "\n\n".join(" ".join([DOZEN.rstrip(".") + sentence_end] * 15) for _ in range(3))
    parts = chunks_for(text, RolloutConfig(max_new_tokens=100))
    assert joined(parts, [part.text for part in parts]) == text
    assert all(10 <= len(part.text.split()) <= 60 and "\n" not in part.text for part in parts)
    assert len(chunks_for(text, RolloutConfig(max_new_tokens=1000))) == 1
    assert len(chunks_for(" ".join([DOZEN] * 10), RolloutConfig(max_new_tokens=12))) == 1


def test_a_long_dialogue_is_rewritten_whole():
    text = "\n".join(["“I won't go there today,” she said."] * 300)
    parts = chunks_for(text, RolloutConfig())
    assert joined(parts, ["" for _ in parts]) == ""
    assert max(len(part.text.split()) for part in parts) <= 105
