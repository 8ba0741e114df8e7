"""Small files that unpack to far more than memory holds. Each is refused by a process with 4 GB of address space."""

import gzip
import io
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from stealthrl.data.formats import workbook as workbook_format
from tests.commands import Command
from tests.saved_files import read, save, workbook

CAPPED = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2); "
    "from stealthrl_jobs.cli import main; sys.stdout = open('/dev/null', 'w'); main()"
)
MIB = 2**20
SHEET = "xl/worksheets/sheet2.xml"
NAMESPACE = b'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
HEADER = b'<row><c t="inlineStr"><is><t>text</t></is></c></row>'
SHARED = b'<c t="s"><v>0</v></c>'


def gzipped(start, repeated, mib, end=b""):
    """Joins gzip members, so that nothing large is ever held or written."""
    return gzip.compress(start) + gzip.compress(repeated * (MIB // len(repeated))) * mib + gzip.compress(end)


def parquet(column, name="text", **options):
    content = io.BytesIO()
    table = pyarrow.table({name: column} | ({} if name == "text" else {"text": ["One."] * len(column)}))
    pyarrow.parquet.write_table(table, content, compression="zstd", store_schema=False, **options)
    return content.getvalue()


def repeats(cell, count):
    return pyarrow.DictionaryArray.from_arrays(np.zeros(count, "int32"), [cell])


def in_one_list(values):
    return pyarrow.ListArray.from_arrays([0, len(values)], values)


def xlsx(rows=b"", strings=b"", styles=b"", prolog=b""):
    parts = {
        SHEET: prolog + b"<worksheet %s><sheetData>%s%s</sheetData></worksheet>" % (NAMESPACE, HEADER, rows),
        "xl/sharedStrings.xml": b"<sst %s>%s</sst>" % (NAMESPACE, strings),
    }
    plain, content = zipfile.ZipFile(io.BytesIO(workbook([["text"]]))), io.BytesIO()
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = b'<Override PartName="/xl/sharedStrings.xml" ContentType="%s"/></Types>' % kind
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in ({name: plain.read(name) for name in plain.namelist()} | parts).items():
            archive.writestr(name, part.replace(b"</Types>", listed).replace(b"</fonts>", styles + b"</fonts>"))
    return content.getvalue()


def shared(length):
    return b"<si><t>%s</t></si>" % (b"a" * length)


BOMBS = {
    "newlines.jsonl.gz": (lambda: gzipped(b"", b"\n", 40 * 1024), "unpacks to over"),
    "fewer-newlines.jsonl.gz": (lambda: gzipped(b"", b"\n", 100), "blank lines"),
    "empty-rows.csv.gz": (lambda: gzipped(b"text,label\n", b",\n", 100), "blank lines"),
    "endless-line.txt.gz": (lambda: gzipped(b"", b"a", 100), "line 1: the row is over"),
    "quoted-cells.csv.gz": (lambda: gzipped(b"text,label\n", b'"ab",', 60), "line 2: .* delimiters"),
    "cells-over-lines.csv.gz": (lambda: gzipped(b"text,label\n", b'"ab\n",', 100), "line 2: .* delimiters"),
    "wide.csv": (lambda: "text" + ",a" * 10**6, "20,000 columns"),
    "lists.jsonl.gz": (lambda: gzipped(b'{"text": "a", "b": [', b"[[[]]],", 60, b"0]}"), "values"),
    "lists.json.gz": (lambda: gzipped(b'[{"text": "a", "b": [', b"[[[]]],", 60, b"0]}]"), "values"),
    "keys.jsonl": (lambda: '{"text": "a"' + "".join(f', "k{n}": 0' for n in range(10**5)) + "}", "20,000 columns"),
    "repeated-cell.parquet": (lambda: parquet(repeats("a" * 8 * MIB, 1000)), "unpacks to over"),
    "after-a-null.parquet": (lambda: parquet(repeats("a" * 8 * MIB, 1).take([None] + [0] * 999)), "unpacks to over"),
    "repeats-in-a-list.parquet": (lambda: parquet(in_one_list(repeats("a" * MIB, 10**4)), "b"), "unpacks to over"),
    "run-length.parquet": (lambda: parquet(repeats("a", 3 * 10**7)), "unpacks to over"),
    "long-list.parquet": (lambda: parquet(in_one_list(np.zeros(10**7, "int8")), "b"), "row 1: the row is over"),
    "many-strings.xlsx": (lambda: xlsx(strings=shared(1) * 10**6), "cells, strings and formats"),
    "long-string.xlsx": (lambda: xlsx(strings=shared(70 * MIB)), "cells, strings and formats"),
    "shared-in-a-row.xlsx": (lambda: xlsx(b"<row>%s</row>" % (SHARED * 10**4), shared(MIB)), "unpacks to over"),
    "endless-row.xlsx": (lambda: xlsx(b"<row>%s</row>" % (b"<c/>" * 10**7)), "cells, strings and formats"),
    "formats.xlsx": (lambda: xlsx(styles=b"<font/>" * 5 * 10**6), "cells, strings and formats"),
    "far-row.xlsx": (lambda: xlsx(b'<row r="4000000000"><c><v>1</v></c></row>'), "rows in a sheet"),
    "entities.xlsx": (lambda: xlsx(prolog=b'<!DOCTYPE a [<!ENTITY b "c">]>'), "XML entities"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_limit_is_checked_before_the_memory_is_spent(tmp_path, name):
    make, message = BOMBS[name]
    command = Command("data", save(tmp_path, name, make()), program=(sys.executable, "-c", CAPPED)).finish(2)
    assert re.fullmatch(f"Error: .*{name}.*{message}.*\n", command.stderr)


def test_formats_on_far_cells_add_no_work(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "text", "One."
    for far in ("XFD1", "A1048576"):
        book.active[far].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    widths, filled = [], workbook_format.filled
    monkeypatch.setattr(
        workbook_format, "filled", lambda lines: filled(widths.append(len(line[1])) or line for line in lines)
    )
    assert [record.text for record in read(tmp_path / "a.xlsx")] == ["One."]
    assert len(widths) < 10 and max(widths) == 1


def test_large_repeated_cells_within_the_limits_are_read(tmp_path):
    records = read(save(tmp_path, "a.parquet", parquet(repeats("a" * 900_000, 80))))
    assert [len(record.text) for record in records] == [900_000] * 80


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}])
def test_nested_columns_of_every_kind_are_read(tmp_path, options):
    columns = {
        "tags": pyarrow.array([[], ["a", None]], pyarrow.large_list(pyarrow.large_string())),
        "pairs": pyarrow.array([None, [("k", "v")]], pyarrow.map_(pyarrow.string(), pyarrow.string())),
        "about": [{"n": 1, "by": {"name": "Jo"}}, None],
        "nothing": [None, None],
        "text": ["One.", "Two."],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet", row_group_size=1, **options)
    one, two = read(tmp_path / "a.parquet")
    assert (one.text, one.columns["about"]) == ("One.", {"n": 1, "by": {"name": "Jo"}})
    assert (two.text, two.columns["tags"], two.columns["pairs"]) == ("Two.", ["a", None], [["k", "v"]])
