"""Simulates how often an audit calls a fair detector unfair, and how often its safe threshold holds.

python -m benchmarks.audit_errors
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from stealthrl.bootstrap import Resampler
from stealthrl.evaluation.fairness import Slice, human_slices, safe_threshold, slice_rates
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Column, Detector, Method, Table, Texts
from stealthrl.evaluation.thresholds import calibration_texts, threshold_domains

TRIALS = 4000


@dataclass(frozen=True)
class Design:
    """Human texts whose scores are standard normal, and alike within a document. Writer groups are drawn at random."""

    documents: list[int]  # Of each domain.
    passages: int = 1  # The most of a document.
    shift: float = 0  # Added to the scores of the first domain.
    target: float = 0.05
    per_domain: bool = False


FAIR = {
    "2 domains of 400 documents": Design([400, 400]),
    "30 domains of 44": Design([44] * 30),
    "5 domains of 40 to 2,000, at 1%": Design([2000, 40, 60, 100, 300], target=0.01),
    "10 domains of 30, with up to 8 passages each": Design([30] * 10, passages=8),
    "4 domains, each with its own threshold": Design([44, 78, 200, 1000], per_domain=True),
}
UNFAIR = Design([200] * 10, shift=1)
SKEWED = {
    "59 documents": Design([59, 500], shift=3),
    "300 documents": Design([300, 500], shift=3),
    "299 documents, at 1%": Design([299, 500], shift=3, target=0.01),
    "100 documents of up to 6 passages": Design([100, 500], passages=6, shift=3),
}


def audits(design: Design, trials: int) -> Iterator[tuple[Scorecard, str, Texts, list[Slice]]]:
    random, domains = np.random.default_rng(0), np.repeat(np.arange(len(design.documents)), design.documents)
    for _ in range(trials):
        documents = np.repeat(np.arange(len(domains)), random.integers(1, design.passages + 1, len(domains)))
        scores = 0.9 * random.normal(size=len(domains))[documents] + 0.19**0.5 * random.normal(size=len(documents))
        scores += design.shift * (domains[documents] == 0)
        columns = {
            "domain": Column(domains[documents], list(map(str, range(len(design.documents))))),
            "group": Column(random.integers(0, 2, len(domains))[documents], ["esl", "native"]),
        }
        everyone = np.ones(len(scores), dtype=bool)
        texts = Texts([""] * len(scores), documents, ~everyone, everyone, columns)
        table = Table(texts, [Method("none", everyone, scores={"it": scores})], [Detector("it", "")], [])
        calibrating = calibration_texts(texts, 0), threshold_domains(texts, design.per_domain)
        card = Scorecard(table, table.detectors[0], *calibrating, Resampler(documents), [design.target])
        yield card, str(design.target), texts, list(human_slices(texts))


def named_unfair(design: Design, trials: int) -> float:
    return float(np.mean([slice_rates(*audit)[0].beyond_chance for audit in audits(design, trials)]))


def true_fprs(design: Design, trials: int) -> np.ndarray:
    """What each trial's safe threshold would flag of new texts of the first domain."""
    return ndtr([design.shift - safe_threshold(*audit, accused=[]).value for audit in audits(design, trials)])


def main() -> None:
    for name, design in FAIR.items():
        print(f"A fair detector is named unfair in {named_unfair(design, TRIALS):.1%}: {name}")
    print(f"One that scores one domain of ten a deviation higher, in {named_unfair(UNFAIR, TRIALS):.1%}")
    for name, design in SKEWED.items():
        print(f"The safe threshold holds in {(true_fprs(design, TRIALS) <= design.target).mean():.1%}: {name}")


if __name__ == "__main__":
    main()
