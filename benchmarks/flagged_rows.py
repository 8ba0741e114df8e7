"""Prints the data without the AI texts that an evaluation's first detector did not flag at 5% false positives.

python benchmarks/flagged_rows.py test.jsonl results/untouched > flagged.jsonl

Evasion counts flagged texts alone, so rewriting the others only costs time. The human rows stay, and so the thresholds.
"""

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("evaluation", type=Path)
arguments = parser.parse_args()

untouched = json.loads((arguments.evaluation / "results.json").read_text(encoding="utf-8"))["results"][0]
detector, threshold = untouched["detector"], untouched["threshold"]["0.05"]
with (arguments.evaluation / "samples.jsonl").open(encoding="utf-8") as lines:
    scores = {row["id"]: row["scores"][detector] for row in map(json.loads, lines) if row["method"] == "none"}
with arguments.data.open(encoding="utf-8") as lines:
    for line in lines:
        row = json.loads(line)
        if row["label"] == "human" or (scores[row["id"]] is not None and scores[row["id"]] > threshold):
            print(line, end="")
