"""Files as particular programs export them."""

import io
import json
import re
import zipfile

import openpyxl
import pytest

from stealthrl.errors import UserError
from tests.saved_files import read, save, workbook
from tests.score_files import read_score_file


def merged(rows, *ranges):
    book, content = openpyxl.Workbook(), io.BytesIO()
    sheet = book.create_sheet()  # Not the first, whose merged ranges must not be taken for its own.
    book.active.merge_cells("A3:A9")
    for row in rows:
        sheet.append(row)
    for cells in ranges:
        sheet.merge_cells(cells)
    book.save(content)
    return content.getvalue()


def test_merged_cells_give_their_value_to_each_of_their_rows(tmp_path):
    rows = [["Essays"], ["group", "text"], ["esl", "a"], [None, "b"], [None, "c"], ["native", "d"], [None, "e"]]
    found = read(save(tmp_path, "a.xlsx", merged(rows, "A1:B1", "A3:A4", "A6:A7")))
    assert [row.group for row in found] == ["esl", "esl", None, "native", "native"]


def test_rows_that_are_merged_for_their_height_stand_once(tmp_path):
    rows = [["text", "label"], [], ["a", "ai"], [], ["b", "human"]]
    found = read(save(tmp_path, "a.xlsx", merged(rows, "A1:A2", "B1:B2", "A3:A4", "B3:B4")))
    assert [row.text for row in found] == ["a", "b"]


def test_a_sparse_sheet_with_cells_at_its_far_edges(tmp_path):
    book = openpyxl.Workbook()
    for cell, value in {"A1": "text", "A2": "One.", "XFD2": "A note.", "A1048576": "Two."}.items():
        book.active[cell] = value
    book.save(tmp_path / "a.xlsx")
    assert [row.origin.rpartition(", ")[2] for row in read(tmp_path / "a.xlsx")] == ["row 2", "row 1048576"]


def test_a_formula_gives_its_saved_value(tmp_path):
    unsaved = zipfile.ZipFile(io.BytesIO(workbook([["id", "text"], [1, "One."], [], ["=A2+1", "Two."]])))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as saved:
        for name in unsaved.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", unsaved.read(name)))
    assert [row.id for row in read(tmp_path / "a.xlsx")] == ["1", "2"]


@pytest.mark.parametrize(("header", "rest"), [("", ""), ('\t"notes"', '\t""'), ('\t"label"', '\t"ai"')])
def test_rs_row_names_shift_no_column(tmp_path, header, rest):
    path = save(tmp_path, "a.tsv", f'"text"{header}\n"1"\t"One."{rest}\n"2"\t"Two."{rest}\n')
    assert [row.text for row in read(path)] == ["One.", "Two."]


def test_row_names_without_quotes_are_named_as_a_cause(tmp_path):
    with pytest.raises(UserError, match="row names need a header"):
        read(save(tmp_path, "a.tsv", "text\tlabel\n1\tOne.\tai\n"))


@pytest.mark.parametrize(("index", "ids"), [(["a", "b"], ["a", "b"]), ([0, 1], ["1", "2"]), ([4, 9], ["1", "2"])])
def test_pandas_index_of_names_gives_the_ids(tmp_path, index, ids):
    by_column = {"text": dict(zip(index, ["One.", "Two."], strict=True))}
    for whole in (by_column, {"columns": ["text"], "index": index, "data": [["One."], ["Two."]]}):
        found = read(save(tmp_path, "a.json", json.dumps(whole)))
        assert [row.id for row in found] == ids
        assert found[1].columns.get("index") == ("9" if 9 in index else None)


def test_a_row_that_holds_the_names_of_columns_is_no_header(tmp_path):
    path = save(tmp_path, "a.csv", "text,type,work\nOne.,report,alone\nTwo.,essay,group\nThree.,essay,alone\n")
    assert [row.text for row in read(path)] == ["One.", "Two.", "Three."]


def test_a_forms_long_question_can_be_named(tmp_path):
    question = "Tell us about your summer" + " and what came after it" * 20
    path = save(tmp_path, "a.csv", f"Timestamp,{question}\n2026/01/02,It rained.\n")
    assert [row.text for row in read(path, f"columns.text={question}")] == ["It rained."]


def test_with_decimal_points_a_comma_parts_thousands(tmp_path):
    path = save(tmp_path, "a.csv", 'label,score\nai,"1,147"\nhuman,12\n')
    table = read_score_file(path, "data.decimal=point")
    assert table.original.scores["detector"].tolist() == [1147, 12]


@pytest.mark.parametrize("opening", ["Jane Doe\tEssay", "{Title} My summer"])
def test_an_essay_that_starts_like_data_is_refused_with_the_key_that_reads_it(tmp_path, opening):
    path = save(tmp_path, "a.txt", f"{opening}\nIt rained.\nWe stayed in.\n")
    with pytest.raises(UserError, match="data.format=text"):
        read(path)
    assert len(read(path, "format=text")) == 1
