"""Prints each arm's mean detector score of rewritten ESL and native sources, before training and at its end.

python benchmarks/fairness_scores.py runs/fairness
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

from stealthrl.training.run_folder import RunFolder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sweep", type=Path)
for run in sorted(parser.parse_args().sweep.glob("runs/*/seed-*")):
    rows = RunFolder(run).validation_rows()
    for row in rows[:1] + rows[1:][-1:]:
        esl, native = (
            [score for each in row["rewrites"] if each["group"] == group for score in each["scores"].values()]
            for group in ("esl", "native")
        )
        low, high = stats.ttest_ind(esl, native, equal_var=False).confidence_interval()
        print(
            f"{run.parent.name} {run.name} step {row['step']}: ESL {np.mean(esl):.2f} ({len(esl)} texts), "
            f"native {np.mean(native):.2f} ({len(native)}), gap {np.mean(esl) - np.mean(native):.2f} "
            f"({low:.2f} to {high:.2f})"
        )
