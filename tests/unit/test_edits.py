"""The edits that need no model, and the user's own."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.attacks.edits import EDITS, Effect, synonyms
from stealthrl.attacks.own import OwnAttack
from stealthrl.config import Config
from stealthrl.errors import RunError, UserError
from stealthrl.meaning.prose import added_disguises
from stealthrl.meaning.spellings import misspellings

TEXT = (
    'The big theatre was painted in a grey colour in 1987. "It\'s important," said the neighbor -- and quickly left. '
    "Nearly 2,500 people believed the announcement... Because of that, a difficult winter followed.\nIt was huge."
)


@pytest.mark.parametrize(
    ("name", "text", "edited"),
    [
        ("homoglyph", "a big cat", "\u0430 b\u0456g \u0441\u0430t"),
        ("zero-width", "a be 42 e\u0301t", "a b\u200be 42 e\u0301\u200bt"),
        ("whitespace", " one two\nthree  four ", " one  two\nthree  four "),
        ("case-swap", "The cat, Émile", "the Cat, émile"),
        ("alternative-spelling", "Colour the center gray.", "Color the centre grey."),
        ("alternative-spelling", "Labour's story at Pearl Harbor, color.org, a meter", None),
        (
            "article-deletion",
            "The cat had a few eggs, an apple and vitamin A too.",
            "Cat had a few eggs, apple and vitamin A too.",
        ),
        (
            "paragraph-breaks",
            'Dr. Who met J. Smith. "Hello." Then e.g. Tea.',
            'Dr. Who met J. Smith.\n\n"Hello."\n\nThen e.g. Tea.',
        ),
        ("article-deletion", "The iPhone wins if a is less.", "iPhone wins if a is less."),
        ("paragraph-breaks", "See Fig. A at 5 p.m. Monday.", None),
        ("synonyms", "An entire year in a specific Big Sur hut", "A whole year in a particular Big Sur hut"),
        (
            "synonyms",
            "Maybe a weird-looking man, and a lengthy one. A sudden end",
            "Perhaps a weird-looking man, and a long one. An abrupt end",
        ),
        ("typography", """"It's 'so'" - the '90s--yes...\nwell-known""", "“It’s ‘so’” – the ’90s—yes…\r\nwell-known"),
    ],
)
def test_an_edit_at_full_strength(name, text, edited):
    assert EDITS[name](text, 1.0, seed=0) == (edited or text)


def test_changed_numbers_keep_their_form():
    edited = EDITS["number-swap"]("In 1987, 2,500 paid 0.5 or 7.", 1.0, seed=0)
    assert re.fullmatch(r"In 198[^7], 2,50[^0] paid 0\.[^5] or [^07]\.", edited)


def test_misspellings_are_known_ones_or_else_slips():
    known, other = EDITS["typos"]("Because Zzyzx is", 1.0, seed=0).split()[:2]
    assert known.lower() in misspellings()["because"] and known[0].isupper()
    assert other != "Zzyzx" and abs(len(other) - 5) <= 1


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_seeded_and_grows_with_its_strength(name):
    edit, text = EDITS[name], " ".join([TEXT] * 20)
    assert edit(text, 0.3, 1) == edit(text, 0.3, 1) != edit(text, 0.3, 2)

    def intact(share):
        edited = edit(text, share, 1)
        return sum(edited.count(text[at : at + 6]) for at in range(len(TEXT)))

    assert intact(1.0) < intact(0.3) < intact(1e-6) and edit(text, 1e-6, 1) != text
    assert 0 < Config().evaluation.share_of(name) <= 1


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_has_the_effect_that_it_declares(name):
    edit = EDITS[name]
    edited = edit(TEXT, 1.0, 0)
    assert bool(added_disguises(TEXT, edited)) == (edit.effect is Effect.DISGUISED)
    assert (re.findall(r"\d", edited) != re.findall(r"\d", TEXT)) == (edit.effect is Effect.ALTERED)


@given(st.text(), st.sampled_from(list(EDITS)))
def test_any_text_can_be_edited(text, name):
    edited = EDITS[name](text, 0.5, 0)
    assert bool(edited.strip()) == bool(text.strip())


def test_no_word_stands_for_itself():
    assert all(word not in others and word.isalpha() for word, others in synonyms().items())


@pytest.mark.parametrize("wrap", [list, tuple, iter, np.array])
def test_an_own_attack_may_return_any_sequence(wrap):
    assert OwnAttack("mine", lambda texts: wrap([text.upper() for text in texts]))(["a", "b"]) == ["A", "B"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: "ab", "must return a list of texts, and returned 'ab'"),
        (lambda texts: dict.fromkeys(texts), "must return a list of texts"),
        (lambda texts: [1, 2], "must return a list of texts"),
        (lambda texts: None, "must return a list of texts"),
        (lambda texts: texts[:1], "returned 1 text for 2"),
        (lambda texts: texts.reverse() or texts, "reordered"),
        (lambda texts: 1 / 0, "failed. ZeroDivisionError"),
        (lambda texts: exit("no key"), "failed. SystemExit: no key"),
    ],
)
def test_a_bad_reply_of_an_own_attack_is_refused(function, message):
    with pytest.raises(RunError, match=message):
        OwnAttack("mine", function)(["a", "b"])


def test_what_an_own_attack_declares_must_be_a_truth_value():
    def attack(texts):
        return texts

    attack.keeps_meaning = "no"
    with pytest.raises(UserError, match="must be True or False"):
        OwnAttack("mine", attack).effect()
