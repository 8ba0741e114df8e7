"""Simulations of the worst slice's test and of the safe threshold, and their worked examples."""

import numpy as np
import pytest
from scipy.stats import binom, fisher_exact

from benchmarks.audit_errors import FAIR, SKEWED, UNFAIR, named_unfair, true_fprs
from stealthrl.evaluation.fairness import _fisher, documents_needed
from tests.score_files import evaluate_scores, normal, scored

TRIALS = 400


def most_by_chance(share):
    """The most events that a procedure with this risk would have, in all but one simulation in a thousand."""
    return binom.ppf(0.999, TRIALS, share)


@pytest.mark.parametrize("design", FAIR.values(), ids=FAIR)
def test_a_fair_detector_is_named_unfair_at_most_one_time_in_twenty(design):
    assert named_unfair(design, TRIALS) <= 0.05


@pytest.mark.parametrize(
    "table", [(3, 20, 40, 900), (0, 5, 0, 5), (20, 20, 0, 20), (7, 30, 0, 0), (900, 9000, 4000, 50000)]
)
def test_fishers_test_is_scipys(table):
    hits, size, other_hits, other_size = table
    expected = fisher_exact([[hits, size - hits], [other_hits, other_size - other_hits]], alternative="greater")
    assert _fisher(*table) == pytest.approx(expected.pvalue)


def test_an_unfair_detector_is_named_so():
    assert named_unfair(UNFAIR, 100) >= 0.9


@pytest.mark.parametrize("design", SKEWED.values(), ids=SKEWED)
def test_the_safe_threshold_holds_the_hardest_slice_with_95_percent_confidence(design):
    rates = true_fprs(design, TRIALS)
    assert (rates > design.target).sum() <= most_by_chance(0.05)
    assert np.median(rates) > design.target / 10  # Nor is it needlessly high.


def test_the_documents_that_a_safe_threshold_takes():
    assert list(map(documents_needed, (0.05, 0.01, 0.001))) == [59, 299, 2995]


def humans(domain, scores, **columns):
    return [row | {"id": f"{domain}-{row['id']}"} for row in scored("human", scores, domain=domain, **columns)]


def verdict(folder, rows, calibration=None, **options):
    results = evaluate_scores(folder, rows, calibration, fpr=0.05, **options)
    return results["verdicts"][-1], results["finding"][0]


@pytest.mark.parametrize(("count", "safe"), [(58, None), (59, 59), (92, 92), (93, 92)])
def test_the_safe_threshold_is_an_order_statistic(tmp_path, count, safe):
    found, words = verdict(tmp_path, scored("human", range(1, count + 1)))
    assert found["safe_threshold"] == safe
    assert ("takes 59 human documents, and the data has 58" in words) == (safe is None)


def test_passages_of_one_document_count_once_towards_it(tmp_path):
    rows = [row | {"document": number % 58} for number, row in enumerate(scored("human", range(500)))]
    assert verdict(tmp_path, rows)[0]["safe_threshold"] is None


def test_a_stricter_target_never_has_a_lower_safe_threshold(tmp_path):
    """At 5% the small domain is held alone, and at 1% only among the others."""
    rows = humans("small", [9, *normal(59)])
    rows += [row for n in range(8) for row in humans(f"other {n}", normal(200))]
    found = evaluate_scores(tmp_path, rows)["verdicts"]
    assert [(each["target_fpr"], each["safe_threshold"]) for each in found] == [(0.01, 9), (0.05, 9)]


def test_small_slices_are_pooled_and_named(tmp_path):
    rows = humans("large", normal(600)) + humans("a", [5 + n / 100 for n in range(30)]) + humans("b", normal(30, 1))
    found, words = verdict(tmp_path, rows)
    assert found["safe_threshold"] == 5.29 and found["documents_needed"] == 59
    assert found["small_slices"] == [{"column": "domain", "value": value, "documents": 30} for value in "ab"]
    assert "in 1 of 3 slices" in words and "2 slices have fewer than the 59 documents" in words
    assert 'domain "a" (30), domain "b" (30)' in (tmp_path / "out/summary.md").read_text()


def test_a_slice_that_the_calibration_file_lacks_is_protected_too(tmp_path):
    tested, calibration = humans("news", [50] * 100) + humans("arxiv", range(100, 160)), humans("news", normal(200))
    found, _ = verdict(tmp_path / "a", tested, calibration)
    assert found["threshold"] < 3 and found["safe_threshold"] == 159
    # Where the file has enough of a slice, its tested rows have no say.
    assert verdict(tmp_path / "b", humans("news", [2.2] * 2 + [0] * 98), calibration)[0]["safe_threshold"] < 2.2
    # Unless they show that the file is unlike them.
    assert verdict(tmp_path / "c", tested[:100], calibration)[0]["safe_threshold"] == 50


def test_a_small_slice_that_is_plainly_accused_is_not_lost_in_its_pool(tmp_path):
    others = [row for n in range(40) for row in humans(f"d{n}", normal(50, seed=n))]
    found, _ = verdict(tmp_path, others + humans("arxiv", range(100, 144)))
    assert found["worst_slice"]["value"] == "arxiv" and found["safe_threshold"] == 141


def test_a_proven_slice_is_named_before_a_small_unlucky_one_which_still_fails_a_requirement(tmp_path):
    def flagged(domain, count, of):
        return humans(domain, [1] * count + [0] * (of - count))

    rows = flagged("fair", 100, 2000) + flagged("proven", 60, 400) + flagged("unlucky", 4, 20) + flagged("tiny", 19, 19)
    found, words = verdict(tmp_path, rows, thresholds=["0.5"], require="worst_fpr<=0.18")
    assert [found["worst_slice"][key] for key in ("value", "fpr", "beyond_chance")] == ["proven", 0.15, True]
    assert found["passed"] is False and "flagged is 0.200 " in words and 'for "domain unlucky"' in words


def test_a_slice_among_very_many_is_not_pooled_out_of_sight(tmp_path):
    rows = [{"label": "human", "score": int(n == 77), "school": n} for n in range(100) for _ in range(25)]
    found, _ = verdict(tmp_path, rows, thresholds=["0.5"], by=["school"])
    assert (found["worst_slice"]["value"], found["worst_slice"]["fpr"]) == ("77", 1)
