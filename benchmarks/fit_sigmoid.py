"""Fits a detector's `sigmoid_centre` and `sigmoid_scale` by logistic regression on labelled rows.

stealthrl score rows.jsonl --detector fast-detectgpt | python benchmarks/fit_sigmoid.py rows.jsonl
"""

import json
import sys

import numpy as np
from scipy.optimize import minimize

from stealthrl.data.reader import read_records

labels = [record.label for record in read_records(sys.argv[1])]
scores = [next(iter(json.loads(line)["scores"].values())) for line in sys.stdin]
rows = [(score, label == "ai") for score, label in zip(scores, labels, strict=True) if label and score is not None]
values, is_ai = np.array(rows).T
slope, offset = minimize(lambda w: np.logaddexp(0, (1 - 2 * is_ai) * (w[0] * values + w[1])).mean(), [1.0, 0.0]).x
print(f"# {len(rows)} rows, {is_ai.sum():.0f} of them AI")
print(f"sigmoid_centre: {-offset / slope:.2f}\nsigmoid_scale: {1 / slope:.2f}")
