import gzip
import io
import json
import sys
import zipfile
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stealthrl import limits
from stealthrl.data.formats import json_text, streams
from stealthrl.errors import UserError
from stealthrl.records import Record
from tests.saved_files import WAYS, json_lines, parquet, read, save, table, workbook, xlsx
from tests.score_files import read_score_file

TEXT = 'The café’s owner said, "it’s a naïve idea"; then\n\nshe left — for good.'
ROWS = [{"Text": TEXT, "Label": "Human", "group": "esl"}, {"Text": "Plain words.", "Label": "AI", "group": ""}]
RECORDS = [Record("1", TEXT, "human", "esl"), Record("2", "Plain words.", "ai")]

# Workbooks take no control characters, and a leading = makes a formula.
CELLS = st.text(st.sampled_from("ab é“,;|\"'\n\t\\{[]}0.") | st.characters(categories=["L", "N", "P"]), max_size=30)


@pytest.mark.parametrize("name", WAYS)
def test_every_way_of_saving_gives_the_same_records(tmp_path, name):
    assert read(save(tmp_path, name, WAYS[name](ROWS))) == RECORDS


@pytest.mark.parametrize("name", WAYS)
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(CELLS, st.sampled_from(["human", "ai"])), min_size=1, max_size=4))
def test_any_text_comes_back_from_every_format(tmp_path_factory, name, rows):
    saved = WAYS[name]([{"id": f"n{n}", "text": text, "label": label} for n, (text, label) in enumerate(rows)])
    found = read(save(tmp_path_factory.getbasetemp(), name, saved))
    assert found == [Record(f"n{n}", normalize("NFC", text), label) for n, (text, label) in enumerate(rows)]


@given(name=st.sampled_from(list(WAYS)), at=st.floats(0, 1), junk=st.binary(max_size=8), is_cut=st.booleans())
@settings(max_examples=300)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, name, at, junk, is_cut):
    whole = save(tmp_path_factory.getbasetemp(), name, WAYS[name](ROWS)).read_bytes()
    place = int(at * len(whole))
    path = save(tmp_path_factory.getbasetemp(), name, whole[:place] + junk + (b"" if is_cut else whole[place:]))
    try:
        assert read(path)
    except UserError as error:
        assert name in str(error)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("write", [table, json_lines])
def test_as_windows_saves_it(tmp_path, write, encoding):
    content = write(ROWS).replace("\r\n", "\n").replace("\n", "\r\n")
    assert read(save(tmp_path, "rows.txt", content, encoding)) == RECORDS


def test_a_named_encoding_goes_before_the_guess(tmp_path):
    assert read(save(tmp_path, "a.txt", "Łódź", "cp1250"), "encoding=cp1250")[0].text == "Łódź"
    assert read(save(tmp_path, "b.csv", table(ROWS), "utf-8-sig"), "encoding=utf-8") == RECORDS


def test_a_list_larger_than_one_read_keeps_its_lines(tmp_path):
    rows = [{"text": "word " * 200, "n": -1e-5}] * 3000
    path = save(tmp_path, "list.json", json.dumps([*rows, {"text": 7}], indent=1))
    with pytest.raises(UserError, match="list.json, line 12002: 'text' must be a string"):
        read(path)
    assert len(read(path, "skip_bad_rows=true")) == 3000


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\nOne, two; three.\n", ["One, two; three."]),
        ('text, label\n"One, two", human\n', ["One, two"]),
        (",text,label,\n0,One,ai,\n", ["One"]),
        ("text,label,note\nOne,ai\n", ["One"]),
        ("text,label\nOne,ai\n\ufefftext,label\nTwo,ai\n", ["One", "Two"]),
        ("Content:,Essays\n,\ntext,label\nOne,human\n", ["One"]),
        ("Essay,Autumn\nid,text\n1,One\n", ["One"]),
        ("text,kind,domain\nOne,human,essay\n", ["One"]),
    ],
)
def test_untidy_tables(tmp_path, content, texts):
    assert [record.text for record in read(save(tmp_path, "a.csv", content))] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nFine,ai\nOne, two,ai\n", "a.csv, line 3: it has 3 cells, and the header 2"),
        ("a.csv", 'label,text\nai,"Two\nlines"\nai\n', "a.csv, line 4: it has 1 cell,"),
        ("a.csv", 'text,label\n"Open,ai\nMore,ai\n', "line 2: a quoted cell, which reaches to line 3,"),
        ("a.tsv", 'text\tlabel\n"Hi" he said\tai\n', "line 2: .*data.quotes=false"),
        ("a.csv", "answer,kind\nOne,essay\n", "no header names a 'text'.*'answer', 'kind'.*data.columns.text"),
        ("a.csv", ",answer,kind\n0,One,essay\n1,Two,essay\n", "no header names a 'text'"),
        ("a.txt", "answer\tkind\nOne\tlong\n", "no header names a 'text'"),
        ("a.txt", "answer;kind\nOne;long\n", "no header names a 'text'"),
        ("a.csv", "text,label\n#NAME?,ai\n", "line 2: .*error #NAME"),
        ("a.csv", "text,Text\nOne,Two\n", "'text' is given twice"),
        ("a.txt", "Survey\nName\tAnswer\nJo\tHello", "hold tabs.*data.format"),
        ("a.csv", "text,label\n", "a.csv is empty"),
        ("a.txt", " \n", "a.txt is empty"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: the list has no end"),
        ("a.json", '[{"text": "a"},\n{"text" "b"}]', "line 2: this is not JSON"),
        ("a.json", '{"text": ["a", "b"], "label": ["ai"]}', "lists differ in length"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists of rows: train, test"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 100 + "]" * 100 + "}", "line 1: it is nested over the limit of 100"),
        ("a.json", '[{"b": ' + "[" * 100_000, "line 1: it is nested over the limit"),
        ("a.txt", "a " * limits.MAX_TEXT_CHARACTERS, "over the limit.*data.text_per"),
        ("a.gz", gzip.compress(b"text,label\nOne,ai\n")[:-9], "damaged or incomplete gzip"),
        ("a.parquet", parquet(ROWS)[:-9], "damaged or incomplete Parquet"),
        ("a.xlsx", xlsx(ROWS)[:-90], "damaged or incomplete workbook"),
        ("a.xlsx", workbook([["text"], ["One"], ["=Two"]]), "a.xlsx, row 3: a cell starts with '='"),
        ("a.xlsx", workbook([["text"], ["One"]], [["text"], ["Two"]]), "data.sheet: Part 1, Part 2"),
        ("a.txt", b"%PDF-1.7\nobjects", "is a PDF"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "old or a protected Office file"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, name, content))


@pytest.mark.parametrize(
    "content",
    [
        "essay, generated\nCafé, 1\n",
        "essay|generated\nCafé|1\n",
        parquet([{"text": "Café".encode(), "label": b"ai"}]),
        workbook([["text", "label"], ["Café", "ai", None, "A note beside the table."]]),
    ],
    ids=["padded", "bars", "binary strings", "a cell without a heading"],
)
def test_less_usual_tables_without_a_suffix(tmp_path, content):
    assert read(save(tmp_path, "rows", content)) == [Record("1", "Café", "ai")]


def test_a_word_file_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as archive:
        archive.writestr("word/document.xml", "")
    with pytest.raises(UserError, match="no xlsx workbook"):
        read(tmp_path / "a.docx")


@pytest.mark.parametrize("name", ["rows.jsonl.gz", "list.json", "rows.csv"])
def test_a_row_over_the_limit_is_refused(tmp_path, monkeypatch, name):
    for module in (streams, json_text):
        monkeypatch.setattr(module, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(UserError, match="the row is over the limit"):
        read(save(tmp_path, name, WAYS[name]([{"text": "a", "other": "b" * 2**21}])), "skip_bad_rows=true")


def test_the_keys_that_settle_a_table(tmp_path, caplog):
    assert read(save(tmp_path, "a.tsv", 'text\tlabel\n"Hi" he said\tai\n'), "quotes=false")[0].text == '"Hi" he said'
    book = save(tmp_path, "a.xlsx", workbook([["text"], ["One"]], [["id", "text"], [7, 1984]]))
    assert read(book, "sheet=Part 2") == [Record("7", "1984")]
    assert read(save(tmp_path, "b.xlsx", workbook([["Read me"]], [["text"], ["One"]]))) == [Record("1", "One")]
    assert "and not Part 1" in caplog.text


@pytest.mark.parametrize(
    "essay",
    [
        "Essay\n\nIt rained.",
        "Essay, final draft\nIt rained, a lot.",
        "[Draft] It rained.",
        "Mine.\n\nOn grammar, content, method, and style.",
        "Mine\nText\nMore",
        "A\n\n|Id|Content|\n|-|-|",
        "\tOne.\n\tTwo.",
    ],
)
def test_an_essay_is_one_text(tmp_path, essay):
    assert read(save(tmp_path, "essay.txt", f"{essay}\n")) == [Record("1", essay.strip())]


def test_plain_text_by_paragraph_and_by_line(tmp_path):
    path = save(tmp_path, "a.txt", "One\r\ntwo.\r\n \r\n\r\nThree.")
    assert [record.text for record in read(path, "text_per=paragraph")] == ["One\ntwo.", "Three."]
    assert [(record.text, record.origin[-6:]) for record in read(path, "text_per=line")][-1] == ("Three.", "line 5")


def test_a_folder_takes_labels_and_groups_from_its_subfolders(tmp_path, caplog):
    for name in ("Human/esl/a.txt", "machine/b.md", "machine/.DS_Store", "machine/c.docx"):
        save(tmp_path, name, f"Of {name}.")
    assert read(tmp_path) == [
        Record("Human/esl/a.txt", "Of Human/esl/a.txt.", "human", "esl"),
        Record("machine/b.md", "Of machine/b.md.", "ai"),
    ]
    assert "left out 1 file other than .txt or .md: ['machine/c.docx']" in caplog.text
    save(tmp_path, "sport/d.txt", "A topic.")
    assert {record.label for record in read(tmp_path)} == {None}
    assert "no labels, as 'sport' is named neither" in caplog.text


def test_a_bad_file_in_a_folder_is_a_bad_row(tmp_path):
    save(tmp_path, "a.txt", "Fine.")
    save(tmp_path, "b.txt", b"\xff\xfe\xfa")
    with pytest.raises(UserError, match="b.txt: .*data.encoding"):
        read(tmp_path, "encoding=utf-8")
    assert read(tmp_path, "encoding=utf-8", "skip_bad_rows=true") == [Record("a.txt", "Fine.")]


def test_a_data_set_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    import datasets

    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["ai", "human"])}
    )
    for split, label in (("train", 0), ("test", 1)):
        content = io.BytesIO()
        datasets.Dataset.from_dict({"text": [split], "label": [label]}, features).to_parquet(content)
        save(tmp_path, f"set/{split}.parquet", content.getvalue())
    assert read(f"hf:{tmp_path}/set@test") == [Record("1", "test", "human")]
    with pytest.raises(UserError, match="has the splits train, test. Name one"):
        read(f"hf:{tmp_path}/set")
    with pytest.raises(UserError, match="Did you mean 'test'"):
        read(f"hf:{tmp_path}/set@tset")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match=r"stealthrl\[datasets\]"):
        read(f"hf:{tmp_path}/set@test")


def scores(tmp_path, content, *settings):
    found = read_score_file(save(tmp_path, "s.csv", content), *settings)
    return [None if score != score else score for score in next(iter(found.original.scores.values()))]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("label;score\nai;0,93\nhuman;-1,250\nai;\nai;NA\n", [0.93, -1.25, None, None]),
        ("label;score\nai;1,234\nhuman;2,500\n", [1.234, 2.5]),
        ("label\tscore\nai\t1,234\nhuman\t1.002,5\nai\t1,5E-03\n", [1.234, 1002.5, 0.0015]),
        ('label,score\nai,"0,5"\nhuman,−2\nai,93%\n', [0.5, -2, 0.93]),
        ('label,score\nai,"1,234.5"\n', [1234.5]),
        ("label;score\nai;1\xa0234,5\n", [1234.5]),
        ("label;score\nai;1.234\nhuman;0.5\n", [1.234, 0.5]),
    ],
)
def test_scores_as_spreadsheets_write_them(tmp_path, content, expected):
    assert scores(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "settled"), [("label\tscore\nai\t1,234\n", [1.234]), ("label;score\nai;0,5\nai;1.234\n", [0.5, 1234])]
)
def test_a_number_that_could_be_either_is_not_guessed(tmp_path, content, settled):
    with pytest.raises(UserError, match="data.decimal=comma"):
        scores(tmp_path, content)
    assert scores(tmp_path, content, "data.decimal=comma") == settled


@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_a_workbooks_own_number_is_never_thousands(tmp_path, decimal):
    content = workbook([["label", "score"], ["human", "0,5"], ["ai", 1.234]])
    assert scores(tmp_path, content, f"data.decimal={decimal}") == [0.5, 1.234]


def test_a_score_finds_its_source_by_an_id_that_pandas_wrote_as_a_float(tmp_path):
    path = save(tmp_path, "s.csv", "id,label,score,method,rewrite_of\n1,ai,3,,\n2,ai,4,mine,1.0\n")
    assert list(read_score_file(path).texts.ids) == ["1"]


def test_a_skipped_score_leaves_no_trace(tmp_path):
    assert scores(tmp_path, "id,label,score\na,ai,1\na,ai,2\nb,ai,oops\n", "data.skip_bad_rows=true") == [1]


def test_rs_na_is_an_empty_cell(tmp_path, caplog):
    assert scores(tmp_path, "label,score,method\nhuman,1,NA\nai,2,NA\n") == [1, 2]
    assert read(save(tmp_path, "a.csv", "text,group\nNA,NA\n")) == [Record("1", "NA")]
    assert "NA is read as an empty cell" in caplog.text


def test_beside_a_score_no_other_column_is_taken_for_the_text(tmp_path):
    found = read_score_file(save(tmp_path, "s.csv", "label,score,content\nai,1,news\n"), by=["content"])
    assert not found.original.texts


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.txt", "Essay\nHello there.\nBye now.", "is read as one text"),
        ("a.txt", "Mine\n\ntext\nOne.\nTwo.", "is read as one text"),
        ("a.txt", "essay, grade\nOne, 1\nTwo, 2", "is read as one text"),
        ("a.json", '{"answer": "Hello", "comments": [{"text": "nice"}]}', "from its list 'comments'"),
        ("a.csv", "id,text,n\n1,One,2\nTotal,,2\n", "line 3: the text is empty"),
    ],
)
def test_what_could_be_meant_otherwise_is_warned_of(tmp_path, caplog, name, content, warning):
    read(save(tmp_path, name, content))
    assert warning in caplog.text


@pytest.mark.parametrize(
    "whole", [{"Answer": {"0": "One"}}, {"Answer": ["One"], "n": [1]}, {"content": [{"Answer": "One"}]}]
)
def test_one_object_with_a_named_column(tmp_path, whole):
    assert read(save(tmp_path, "a.json", json.dumps(whole)), "columns.text=Answer") == [Record("1", "One")]


def test_a_linked_folder_is_read_once(tmp_path):
    save(tmp_path, "elsewhere/a.txt", "One.")
    save(tmp_path, "texts/b.txt", "Two.")
    (tmp_path / "texts/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "texts/loop").symlink_to(tmp_path / "texts")
    assert [record.id for record in read(tmp_path / "texts")] == ["b.txt", "linked/a.txt"]
