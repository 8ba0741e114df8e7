"""Writes a million made-up passages of 90 words in three formats, for timing the reader.

python benchmarks/million_texts.py FOLDER
"""

import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

SENTENCE = 'The café\u2019s owner said, "it rained all day", and then she left for the coast. '

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rows = [{"id": n, "text": f"{n}. {SENTENCE * 6}", "label": ("human", "ai")[n % 2]} for n in range(1_000_000)]
with (folder / "texts.jsonl").open("w", encoding="utf-8") as file:
    file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
table = pyarrow.Table.from_pylist(rows)
pyarrow.csv.write_csv(table, folder / "texts.csv")
pyarrow.parquet.write_table(table, folder / "texts.parquet")
