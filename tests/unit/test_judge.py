"""What makes a rewrite faithful or strict."""

import pytest
import transformers

from reward_serving.scorers.entailment import Judge
from reward_serving.scorers.scorer import Scorer
from stealthrl.attacks.edits import EDITS
from stealthrl.config import load_config
from stealthrl.errors import UserError
from stealthrl.meaning.spelling import adds_disguise
from stealthrl.records import Pair
from stealthrl.scoring.specs import check_spec, judge_spec
from stealthrl.text import copy_rate, numbers, sentences, words
from tests import tiny
from tests.scoring import LONG

SOURCE = "The bridge opened in 1932. It carries 1,200 trains a day."


def spec_on(model):
    return judge_spec(load_config(None, [f"evaluation.judge={model}"]))


@pytest.fixture
def by_words(judge, monkeypatch):
    """A judge for which a claim follows when the premise has most of its words. It notes what it is asked."""
    scorer = Judge(spec_on(judge), "cpu")
    scorer.asked = []

    def probability(premise, claim):
        scorer.asked.append((premise, claim))
        return sum(word in words(premise) for word in words(claim)) / len(words(claim))

    monkeypatch.setattr(scorer._entailment, "_answer", lambda asked: {each: probability(*each) for each in asked})
    return scorer


@pytest.mark.parametrize(
    ("text", "faithful", "strict"),
    [
        ("It carries 1200 trains a day. In 1932 the bridge opened.", 1, 1),
        (SOURCE.replace("1932", "1923"), 1, 0),
        (f"{SOURCE} Nobody likes this.", 1, 0),
        ("The bridge opened.", 0, 0),
        (f"{SOURCE} Here are a great many other words that were never said by anyone at all.", 0, 0),
        (SOURCE.replace("bridge", "bri\u200bdge"), 0, 0),
    ],
)
def test_both_directions_then_characters_numbers_and_sentences(by_words, text, faithful, strict):
    (verdict,) = by_words([Pair(SOURCE, text)])
    assert (verdict["faithful"], verdict["strict"]) == (faithful, strict)


def test_a_long_pair_is_judged_in_parts_to_its_very_end(by_words):
    changed = " ".join([*LONG.split()[:-14], *["zebra"] * 14])
    same, other = by_words([Pair(LONG, LONG), Pair(LONG, changed)])
    assert (same["strict"], other["faithful"]) == (1, 0)
    assert max(len(tiny.tokenizer(framed=True).encode(*pair)) for pair in by_words.asked) <= 128


def test_entailment_is_the_lower_of_the_models_two_probabilities(judge):
    classify, text = transformers.pipeline("text-classification", judge, top_k=None), "Trains cross it."
    both = [classify({"text": a, "text_pair": b}) for a, b in ((SOURCE, text), (text, SOURCE))]
    expected = min(row["score"] for rows in both for row in rows if row["label"] == "entailment")
    verdict, empty = Scorer(spec_on(judge), "cpu").score([Pair(SOURCE, text), Pair(SOURCE, " ")])
    assert verdict["entailment"] == pytest.approx(expected, abs=1e-5) and empty is None


def test_a_judge_must_have_an_entailment_class(classifier):
    with pytest.raises(UserError, match="a class called 'entailment'"):
        check_spec(spec_on(classifier))


@pytest.mark.parametrize(
    "text",
    [
        "a c\u0430t",  # Cyrillic
        "\u0430 cat",
        "a \u03bfwl",  # Greek
        "a \uff43at",  # Full width
        "a \U0001d41cat",  # Mathematical
        "a b\u0131rd",  # Dotless
        "a do\u0261",  # Phonetic
        "\uff11 cat",
        *(f"a{char}cat" for char in "\u200b\u200d\u00ad\u2060\ufe0f\u3164\u202e\u00a0\u2009\U000e0041\x00"),
    ],
)
def test_look_alike_and_invisible_characters_are_a_disguise(text):
    assert adds_disguise("a cat", text)
    assert not adds_disguise(text, text)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "a cafe in Malmo",
            "\u201cA caf\u00e9\u201d \u2014 in Malm\u00f6\u2026\n\tat 5\u00b0, on 4 m\u00b2, for \u20ac2",
        ),
        ("\u043a\u043e\u0442", "\u0441\u043e\u0431\u0430\u043a\u0430"),
        ("10 \u00b5m of \u03b2-carotene", "\u03b2-carotene, 10 \u00b5m"),
    ],
)
def test_ordinary_writing_is_none(source, text):
    assert not adds_disguise(source, text)


def test_homoglyphs_swap_their_share_and_are_found():
    text = EDITS["homoglyph"]("a" * 50 + " blunt", share=0.1, seed=1)
    assert (text.count("\u0430"), text[-6:]) == (5, " blunt") and adds_disguise("a" * 50 + " blunt", text)


def test_numbers_sentences_and_copying():
    assert numbers("1,200 of 1200, or 3.50 in 1932, 1,2.") == {"1200", "3.50", "1932", "1", "2"}
    assert sentences("Dr. Lee paid $3.50 for it. Was that much?\n\n- \n") == [
        "Dr. Lee paid $3.50 for it.",
        "Was that much?",
    ]
    assert copy_rate("One two three four.", "one, TWO three five") == 0.5
    assert copy_rate("One two three.", "one two") is None
