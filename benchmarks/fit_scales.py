"""Prints each detector's thresholds and sigmoid, from the original texts of an evaluation.

python benchmarks/fit_scales.py results/first/samples.jsonl
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from stealthrl.config import TARGETS
from stealthrl.files import read_rows


def fit_sigmoid(human: np.ndarray, ai: np.ndarray) -> tuple[float, float]:
    """The centre and scale of a logistic regression in which both labels weigh the same."""

    def loss(line: np.ndarray) -> float:
        return np.logaddexp(0, np.polyval(line, human)).mean() + np.logaddexp(0, -np.polyval(line, ai)).mean()

    slope, offset = minimize(loss, [1.0, 0.0]).x
    return -offset / slope, 1 / slope


def main() -> None:
    rows = [row for row, _ in read_rows(Path(sys.argv[1])) if row["method"] == "none"]
    for name in rows[0]["scores"]:
        human, ai = (
            np.array([row["scores"][name] for row in rows if row["label"] == label and row["scores"][name] is not None])
            for label in ("human", "ai")
        )
        thresholds = {target: round(np.sort(human)[-1 - int(target * len(human))].item(), 4) for target in TARGETS}
        centre, scale = fit_sigmoid(human, ai)
        print(f"{name}: thresholds {thresholds}, sigmoid_centre {centre:.3g}, sigmoid_scale {scale:.3g}")


if __name__ == "__main__":
    main()
