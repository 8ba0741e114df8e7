import json
import re
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.data.reader import SAMPLE, read_records
from stealthrl.errors import UserError
from stealthrl.limits import MAX_TEXT_CHARACTERS
from stealthrl.records import Record
from stealthrl.training.setup import select_sources

TEXT = "The café’s owner said “it’s a naïve idea” and left — for good."


def read(tmp_path, content, encoding="utf-8"):
    (tmp_path / "rows.jsonl").write_bytes(content.encode(encoding))
    return read_records(str(tmp_path / "rows.jsonl"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    lines = [f'{{"id": 7, "Text": "{TEXT}", "label": " Human", "group": "ESL"}}', "", '{"text": "b", "label": ""}']
    assert read(tmp_path, newline.join(lines), encoding) == [Record("7", TEXT, "human", "esl"), Record("3", "b")]


@pytest.mark.parametrize("text", ["x ~{abcd~} y", "a +AGEAYgBj- b 1+AOk-"])
def test_ascii_is_never_taken_for_escapes(tmp_path, text):
    assert read(tmp_path, json.dumps({"text": text}))[0].text == text


def test_a_guessed_legacy_encoding_is_said(tmp_path, caplog):
    read(tmp_path, f'{{"text": "{TEXT}"}}')
    assert not caplog.text
    read(tmp_path, f'{{"text": "{TEXT}"}}', "cp1252")
    assert "rows.jsonl is not UTF-8, so it was read as" in caplog.text


def test_accents_saved_apart_are_composed(tmp_path):
    assert read(tmp_path, json.dumps({"text": "cafe\u0301"}))[0].text == "caf\u00e9"


def test_an_accent_late_in_a_large_file_survives(tmp_path):
    content = '{"text": "plain"}\n' * 30_000 + f'{{"text": "{TEXT}"}}'
    assert read(tmp_path, content)[-1].text == TEXT


@given(texts=st.lists(st.text(), min_size=1, max_size=5))
def test_any_text_comes_back_with_only_its_accents_and_line_ends_normalised(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts), encoding="utf-8")
    assert [record.text for record in read_records(str(path))] == [
        normalize("NFC", re.sub("\r\n?", "\n", text)) for text in texts
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("text,label", "one JSON object a line"),
        ('["a"]', "one JSON object a line"),
        ('{"essay": "a"}', r"no 'text' among the keys \['essay'\]"),
        ('{"text": null}', "must be a string"),
        ('{"text": "a", "Text": "b"}', "given twice"),
        ('{"text": "a", "label": 1}', "opposite things"),
        ('{"text": "a", "label": "robot"}', "not 'robot'"),
        ('{"text": "a", "group": 1}', "'group' must be"),
        ('{"text": "\\ud83d"}', "surrogate"),
        ("[" * 100_000, "nested over the limit"),
        (json.dumps({"text": "a" * (MAX_TEXT_CHARACTERS + 1)}), "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, row, message):
    with pytest.raises(UserError, match=f"rows.jsonl, line 2: .*{message}"):
        read(tmp_path, f'{{"text": "fine"}}\n{row}\n')


def test_which_rows_are_sources():
    rows = [Record("1", "a", "ai"), Record("2", "b"), Record("3", "c", "human", "esl"), Record("4", "d", "human")]
    assert select_sources(rows, human_sources=True) == rows[:3]
    assert select_sources(rows, human_sources=False) == rows[:2]
    with pytest.raises(UserError, match="nothing to train on"):
        select_sources(rows[3:], human_sources=True)


def test_the_bundled_sample():
    texts = {record.text for record in read_records(SAMPLE) if record.label == "ai"}
    assert len(texts) == 60
    assert all(60 <= len(text.split()) <= 120 for text in texts)


def test_the_corpus_reads_whole(corpus):
    records = read_records(str(corpus / "train.jsonl"))
    assert (len(records), len(select_sources(records, human_sources=True))) == (3000, 1500)
