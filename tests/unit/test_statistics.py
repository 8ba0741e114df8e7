"""The metrics against scikit-learn and against their definitions, and the intervals against the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score, roc_curve

from stealthrl.bootstrap import Resampler, wilson_interval
from stealthrl.config import Config
from stealthrl.config.schema import EvaluationConfig
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.table import Detector, Method, Table, TextsBuilder

CONFIG = Config(evaluation=EvaluationConfig(resamples=200))
# Rounded scores tie, which is what breaks a search for thresholds.
SCORES = st.lists(st.integers(-6, 6).map(float) | st.floats(-6, 6), min_size=1, max_size=250)


def analyse(calibration, human, ai, rewritten=None, faithful=None, copies=1):
    """With `copies`, each text is that many rows of one document."""
    builder, parts = TextsBuilder([]), (calibration, human, ai)
    for part, scores in enumerate(parts):
        for row in range(len(scores) * copies):
            index = builder.add(f"{part}-{row}", is_ai=part == 2, in_data=part > 0)
            builder.describe(index, f"{part}-{row // copies}", None, {})
    texts = builder.build()
    methods = [Method("none", np.ones(len(texts.ids), bool), scores={"d": np.concatenate(parts).repeat(copies)})]
    if rewritten is not None:
        others = np.full(len(calibration) + len(human), np.nan)
        scores, verdicts = (np.concatenate([others, values]).repeat(copies) for values in (rewritten, faithful))
        methods.append(Method("m", texts.is_ai, scores={"d": scores}, measures={"faithful": verdicts}))
    return Analysis(Table(texts, methods, [Detector("d", "as given")], []), CONFIG)


def plain_threshold(scores, target):
    return min(score for score in scores if sum(other > score for other in scores) / len(scores) <= target)


@given(SCORES, SCORES)
def test_auroc_and_tpr_are_scikit_learns(human, ai):
    human = human * 100  # Enough for either target.
    (result,) = analyse(human, human, ai).results
    labels, scores = [0] * len(human) + [1] * len(ai), human + ai
    assert result["auroc"].value == pytest.approx(roc_auc_score(labels, scores))
    assert result["auroc_two_sided"].value == pytest.approx(max(result["auroc"].value, 1 - result["auroc"].value))
    fprs, tprs, _ = roc_curve(labels, scores, drop_intermediate=False)
    for target in (0.01, 0.05):
        if result["threshold"][str(target)].value is None:
            assert tprs[fprs <= target].max() == fprs[fprs <= target].max() == 0
            continue
        assert result["tpr"][str(target)].value == pytest.approx(tprs[fprs <= target].max())
        assert result["achieved_fpr"][str(target)].value == pytest.approx(fprs[fprs <= target].max())


@given(SCORES, SCORES, st.lists(st.tuples(st.integers(-8, 8), st.integers(-8, 8), st.booleans()), min_size=1))
def test_rates_follow_their_definitions(calibration, human, triples):
    original, rewritten, faithful = np.array(triples, dtype=float).T
    calibration, human = calibration * 20, [*human, 1e9]  # Enough rows, and a score that any threshold flags.
    _, result = analyse(calibration, human, original, rewritten, faithful).results
    threshold = plain_threshold(calibration, 0.05)
    evaded = [after <= threshold and kept for before, after, kept in triples if before > threshold]
    expected = {
        "threshold": threshold,
        "achieved_fpr": np.mean(np.array(human) > threshold),
        "tpr": np.mean(rewritten > threshold),
        "faithful_evasion": np.mean(evaded) if evaded else None,
    }
    for key, value in expected.items():
        figure = result[key]["0.05"]
        assert figure.value == pytest.approx(value)
        assert figure.reason if value is None else figure.interval[0] <= figure.value <= figure.interval[1]


def test_each_resample_is_the_figure_of_the_rows_that_it_drew():
    random = np.random.default_rng(0)
    documents, scores, rows = random.integers(0, 900, 3000), random.normal(size=3000).round(2), np.arange(3000)
    resampler = Resampler(documents, resamples=20, seed=0)
    thresholds = resampler.threshold(rows, scores, 0.6)  # Far enough down to take several blocks of rows.
    counts = resampler.count_above(rows, scores, thresholds)
    draws = np.array([resampler.total(rows[[row]]) for row in rows]).astype(int)
    assert all(len(np.unique(draws[documents == document], axis=0)) <= 1 for document in range(900))
    for times, threshold, count in zip(draws.T, thresholds, counts, strict=True):
        drawn = scores.repeat(times)
        assert threshold == min(score for score in np.unique(drawn) if (drawn > score).mean() <= 0.6)
        assert count == (drawn > threshold).sum()
    assert len(set(thresholds)) > 3


def width(figure):
    return figure.interval[1] - figure.interval[0]


def test_rows_of_one_document_are_no_new_evidence():
    random = np.random.default_rng(0)
    scores = [random.normal(centre, size=150) for centre in (0, 0, 1.5)]
    (once,), (repeated,) = analyse(*scores).results, analyse(*scores, copies=10).results
    assert width(repeated["auroc"]) == pytest.approx(width(once["auroc"]))
    assert width(repeated["tpr"]["0.05"]) == pytest.approx(width(once["tpr"]["0.05"]), rel=0.1)


def test_an_unsure_threshold_widens_the_interval():
    random = np.random.default_rng(0)
    human, ai = random.normal(size=100), random.normal(1.6, size=5000)
    few, many = (analyse(random.normal(size=count), human, ai).results[0]["tpr"]["0.05"] for count in (100, 10_000))
    assert width(few) > 4 * width(many)


@pytest.mark.parametrize(("documents", "copies", "trials"), [(200, 2, 100), (2500, 1, 30)], ids=["few", "bundled"])
def test_intervals_hold_the_truth_about_95_times_in_100(documents, copies, trials):
    random, true_tpr = np.random.default_rng(1), norm.sf(norm.isf(0.05) - 1.5)
    truths, held, widths = [norm.cdf(1.5 / 2**0.5), true_tpr, 0.3], [], []
    for _ in range(trials):
        calibration, human, ai = (random.normal(centre, size=documents) for centre in (0, 0, 1.5))
        faithful = random.random(documents) < 0.3
        none, method = analyse(calibration, human, ai, ai - 100, faithful, copies).results
        figures = (none["auroc"], none["tpr"]["0.05"], method["faithful_evasion"]["0.05"])
        held.append([f.interval[0] <= truth <= f.interval[1] for f, truth in zip(figures, truths, strict=True)])
        widths.append([(width(figure), figure.value) for figure in figures])
    assert np.mean(held, 0).min() > 0.86
    spread = np.array(widths)[:, :, 1].std(0)
    assert np.mean(widths, 0)[:, 0] == pytest.approx(2 * 1.96 * spread, rel=0.35)


def test_a_difference_is_paired():
    random = np.random.default_rng(0)
    calibration, human, ai = (random.normal(centre, size=500) for centre in (0, 0, 1.6))
    analysis = analyse(calibration, human, ai, ai - 0.1, np.ones(500))
    (difference,), (before, after) = analysis.differences, (entry["tpr"]["0.05"] for entry in analysis.results)
    assert after.interval[1] > before.value, "alone, the two cannot be told apart"
    assert difference["tpr"]["0.05"].value == pytest.approx(after.value - before.value)
    assert difference["tpr"]["0.05"].interval[1] < 0 > difference["auroc"].interval[1]


def test_a_dozen_texts_are_never_certain():
    scores = np.arange(12.0)
    analysis = analyse(np.arange(20.0), scores, scores + 100, scores + 100, np.ones(12))
    result, (difference,) = analysis.results[1], analysis.differences
    assert result["tpr"]["0.05"].interval == pytest.approx((0.7575, 1), abs=1e-4)
    assert result["faithful_evasion"]["0.05"].interval == pytest.approx((0, 0.2425), abs=1e-4)
    assert result["auroc"].interval[0] < 0.9 and difference["tpr"]["0.05"].interval[0] < -0.2


@given(st.integers(0, 50), st.integers(1, 50))
def test_wilsons_interval_is_scipys(hits, misses):
    expected = binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert wilson_interval(hits / (hits + misses), hits + misses) == pytest.approx(tuple(expected), abs=1e-6)
