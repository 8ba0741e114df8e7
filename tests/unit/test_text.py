"""Words and sentences in every script, and what is built on them."""

import pytest
import regex
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.config import RolloutConfig
from stealthrl.config.data import PrepareConfig
from stealthrl.data.chunks import chunks_for, joined
from stealthrl.data.documents import overlapping
from stealthrl.data.preparation import passages_of
from stealthrl.records import Record
from stealthrl.text import (
    SHORT_TOKENS,
    copy_rate,
    count_tokens,
    count_words,
    gist,
    on_one_line,
    sentences,
    words,
    words_with_spaces,
)

# A sentence of 7 to 16 words in each, and what stands between two sentences.
SCRIPTS = {
    "Chinese": ("我们今天早上坐火车去海边看望奶奶。", ""),
    "Japanese": ("私たちは今朝電車で海へ行きました。", ""),
    "Thai": ("เช้านี้พวกเรานั่งรถไฟไปเยี่ยมคุณยายที่ทะเล", " "),
    "Lao": ("ມື້ນີ້ພວກເຮົາຂີ່ລົດໄຟໄປຢາມແມ່ເຖົ້າຢູ່ບ້ານ", " "),
    "Khmer": ("ព្រឹកនេះយើងជិះរថភ្លើងទៅលេងយាយនៅផ្ទះ។", " "),
    "Burmese": ("ဒီနေ့မနက်ကျွန်တော်တို့ရထားနဲ့အဘွားအိမ်ကိုသွားတယ်။", ""),
    "Tibetan": ("དེ་རིང་ང་ཚོ་མེ་འཁོར་ལ་བསྡད་ནས་ཕྱིན།", " "),
}
each_script = pytest.mark.parametrize(("sentence", "gap"), SCRIPTS.values(), ids=SCRIPTS)
SPACED = st.text(st.sampled_from("ab É’“.,!?(\n\t\xa0яλك한क्\u0323\u02bc😀5"))
MIXED = st.text(st.sampled_from('ab 海边の𠀀ー。，「」“”"ไปทะเล\u200b\n5.ང་།'))


@each_script
def test_words_and_sentences_are_counted(sentence, gap):
    text = gap.join([sentence] * 20)
    assert 7 <= count_words(sentence) == len(words(sentence)) <= 16
    assert count_words(text) == 20 * count_words(sentence)
    assert count_tokens(sentence) < SHORT_TOKENS < count_tokens(text)
    assert sentences(text) == [sentence] * 20


def test_punctuation_is_no_word_and_latin_words_stay_whole():
    assert words_with_spaces("他说：“我们用Python 3。”") == ["他", "说：", "“我们", "用", "Python ", "3。”"]


def test_a_script_without_a_dictionary_is_counted_by_its_letters():
    assert count_words("ꦲꦤꦕꦫꦏꦢ" * 10) == 20


@given(SPACED)
def test_in_spaced_scripts_only_spaces_separate_words(text):
    assert count_words(text) == len(text.split())
    assert words(text) == gist(text).split() == regex.findall(r"[\p{L}\p{M}\p{N}]+", text.casefold())
    assert on_one_line(text) == " ".join(text.split())


def test_english_that_quotes_a_name_stays_english():
    text = "The duke (海澄公), or 朱弘桓.\nHe sailed."
    assert (count_words(text), on_one_line(text)) == (7, text.replace("\n", " "))
    assert words(text) == gist(text).split() == ["the", "duke", "海澄公", "or", "朱弘桓", "he", "sailed"]


@given(MIXED.filter(str.strip))
def test_the_counted_words_make_up_the_text(text):
    found = words_with_spaces(text)
    assert ("".join(found), len(found)) == (text, count_words(text))


@each_script
def test_chunks_are_whole_sentences_that_join_to_the_text(sentence, gap):
    text = "\n\n".join([gap.join([sentence] * 40)] * 2)
    chunks = chunks_for(text, RolloutConfig())
    assert joined(chunks, [chunk.text for chunk in chunks]) == text
    assert all(10 <= count_words(each.text) <= 112 and set(sentences(each.text)) == {sentence} for each in chunks)


def test_an_endless_sentence_is_cut_between_words():
    text = "我们坐火车去海边" * 200
    chunks = chunks_for(text, RolloutConfig())
    assert joined(chunks, [chunk.text for chunk in chunks]) == text
    assert max(count_words(chunk.text) for chunk in chunks) <= 106


@each_script
def test_passages_gain_no_spaces(sentence, gap):
    text = gap.join([sentence] * 60)
    passages = list(passages_of(text, PrepareConfig()))
    assert len(passages) >= 3
    assert all(60 <= count_words(each) <= 120 and each in text and each.endswith(sentence) for each in passages)


def test_a_chinese_line_end_or_indent_leaves_no_space():
    assert (
        on_one_line("“走吧。”\n\n\u3000\u3000“好。”我们用 New\nYork 的地图。")
        == "“走吧。”“好。”我们用 New York 的地图。"
    )


def test_copies_are_found_without_spaces():
    first, second = "我们今天早上坐火车去海边看望奶奶，她给大家做了很多好吃的菜。", "下午天气不好，孩子只能在家里看书。"
    assert copy_rate(first, f"听说{first}") > 0.9
    assert copy_rate(first, second) == 0
    assert gist(first) == gist(first.replace("，", " ").replace("火车", "火\n车")) != gist(second)
    assert overlapping([Record("1", f"听说{first}"), Record("2", second)], [Record("3", f"{first}真好。")]) == {0}


@pytest.mark.parametrize("piece", [SCRIPTS["Chinese"][0], "海", "“Open. "])
def test_sentencex_gets_only_short_blocks_of_what_takes_it_quadratic_time(monkeypatch, piece):
    lengths, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda code, text: lengths.append(len(text)) or segment(code, text))
    text = piece * (40_000 // len(piece))
    list(passages_of(text, PrepareConfig()))
    assert max(lengths) < 4100 and abs(sum(lengths) - len(text)) <= 1
