"""Holds a classifier's scores against the probabilities that stand in its rows as `score`.

stealthrl score rows.jsonl --detector roberta-base-openai-detector | python benchmarks/published_scores.py rows.jsonl
"""

import json
import sys

from scipy.special import expit

from stealthrl.data.reader import read_records

ours = [next(iter(json.loads(line)["scores"].values())) for line in sys.stdin]
gaps = {
    row.origin: abs(expit(score) - row.columns["score"])
    for row, score in zip(read_records(sys.argv[1]), ours, strict=True)
}
worst = max(gaps, key=gaps.__getitem__)
print(f"{len(gaps)} rows, {sum(gap > 0.001 for gap in gaps.values())} off by over 0.001.")
print(f"The largest gap is {gaps[worst]:.6f}, at {worst}.")
