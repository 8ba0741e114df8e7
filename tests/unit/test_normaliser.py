"""What the normaliser of a repaired detector undoes, and what it spares."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.attacks.edits import EDITS
from stealthrl.models.normaliser import normaliser_for, normalises, with_normaliser
from tests import tiny

ENGLISH = normaliser_for(tiny.TEXTS)
UNDONE = ("typography", "paragraph-breaks", "whitespace", "homoglyph", "zero-width")


def disguised(text, share=1.0, seed=0):
    for name in UNDONE:
        text = EDITS[name](text, share, seed)
    return text


@given(st.sampled_from(tiny.TEXTS), st.floats(0.01, 1), st.integers(0, 99))
def test_the_audits_disguises_are_undone(text, share, seed):
    edited = disguised(text, share, seed)
    assert edited != text and ENGLISH.normalize_str(edited) == ENGLISH.normalize_str(text)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("\u0399\u03a4 \u0406s \u041e\u039a", "IT Is OK"),
        ("\U0001d408\U0001d42d \uff49\uff53", "It is"),
        ("so\u00adft\u2060ly\u202e\x00", "softly"),
        ("don\u00b4t", "don't"),
        (" a\u00a0\u2800\tb\r\n", "a b"),
        ("caf\u0435\u0301 na\u00efve", "caf\u00e9 na\u00efve"),
    ],
)
def test_other_disguises_are_undone_and_accents_stay(text, plain):
    assert ENGLISH.normalize_str(text) == plain


@pytest.mark.parametrize("text", ["\u0420\u043e\u0441\u0430 \u0440\u0430\u0441", "k\u0131z"])
def test_the_letters_of_the_texts_own_language_are_spared(text):
    assert normaliser_for([text]).normalize_str(text) == text != ENGLISH.normalize_str(text)


def test_one_disguised_text_among_the_human_ones_spares_no_letter():
    text = disguised(tiny.TEXTS[0])
    assert normaliser_for([text, *tiny.TEXTS[:20]]).normalize_str(text).isascii()


@pytest.mark.parametrize("kind", ["RobertaTokenizer", "BertTokenizer"])
def test_a_tokenizer_keeps_the_normaliser_and_its_own_ways_when_it_is_saved(tmp_path, kind):
    if kind == "BertTokenizer":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "it", "is", '"']
        own = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    else:
        own = transformers.RobertaTokenizer.from_pretrained(tiny.encoder(tmp_path / "base"))
    transformers.AutoConfig.for_model(kind.removesuffix("Tokenizer").lower()).save_pretrained(tmp_path)
    with_normaliser(own, ENGLISH).save_pretrained(tmp_path)
    saved, texts = transformers.AutoTokenizer.from_pretrained(tmp_path), ['"It" is', "it"]
    assert normalises(saved) and not normalises(own)
    assert saved(list(map(disguised, texts)), padding=True) == own(texts, padding=True)
