"""Prints each row with only the first sentence or two of its text, which makes a sweep affordable on a CPU.

python benchmarks/short_passages.py train.jsonl > short.jsonl
"""

import argparse
import json

from stealthrl.data.parts import parts_of
from stealthrl.data.reader import read_records

WORDS = 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+")
for path in parser.parse_args().data:
    for row in read_records(path):
        if len((text := parts_of(row.text, WORDS)[0].text).split()) <= WORDS:
            print(json.dumps({**row.columns, "text": text}))
