"""Calibration, and the part that each row plays."""

import asyncio
import math

import pytest

from stealthrl.config import DetectorConfig, load_config
from stealthrl.errors import RunError, UserError
from stealthrl.records import Record, ScoreFailure
from stealthrl.scoring.thresholds import ai_probability, calibrate, calibration_warnings, default_calibration, evasion
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.setup import calibration_rows, set_up_run, split_warnings

OWN, CLASSIFIER, STATISTIC = (
    DetectorConfig(name=name) for name in ("python:own:detector", "roberta-base-openai-detector", "fast-detectgpt")
)
HUMAN = [Record(f"h{n}", f"{n} human", "human") for n in range(100)]
SOURCES = [Record(f"a{n}", f"{n} machine", "ai", columns={"document": n // 2}) for n in range(200)]


class FirstWordIsTheScore:
    async def score(self, pairs):
        return [{OWN.name: {"score": float(pair.text.split()[0])}} for pair in pairs]


def setup(*overrides, sources=SOURCES, detectors=None):
    config = load_config(None, [f"reward.detectors=[{OWN.name}]", *overrides])
    return asyncio.run(set_up_run(config, sources, HUMAN, detectors or FirstWordIsTheScore()))


@pytest.mark.parametrize(
    ("scores", "threshold"), [(range(100), 94), (range(20), 18), (range(39), 37), ([0] * 90 + [1] * 10, 1)]
)
def test_the_threshold_is_the_lowest_that_keeps_to_the_target(scores, threshold):
    assert calibrate(OWN, 0.05, list(scores)).threshold == threshold


def test_too_few_rows_fall_back_to_shipped_figures_or_to_zero_with_a_warning():
    config = load_config(None, [f"reward.detectors=[{OWN.name}, {CLASSIFIER.name}]"])
    assumed, shipped = default_calibration(config, []).values()
    assert calibrate(OWN, 0.05, [50.0] * 19) is None
    assert (shipped.origin, shipped.threshold) == ("shipped", CLASSIFIER.shipped.thresholds[0.05])
    assert (assumed.origin, assumed.threshold) == ("assumed", 0)
    (warning,) = calibration_warnings(config, default_calibration(config, []))
    assert OWN.name in warning and "log-odds 0" in warning


def test_the_units_of_a_statistic_do_not_matter():
    def terms(unit):
        calibrated = calibrate(STATISTIC, 0.05, [unit * n for n in range(100)])
        return evasion(STATISTIC, unit * 80, calibrated, 2), ai_probability(STATISTIC, unit * 80, calibrated)

    assert terms(0.01) == pytest.approx(terms(7))
    assert terms(1)[0] > 0.5 > terms(1)[1]


def test_extreme_scores_do_not_overflow():
    calibrated = calibrate(OWN, 0.05, [0] * 20)
    assert [evasion(OWN, score, calibrated, 2) for score in (-1e9, 0, 1e9)] == [1, 0.5, 0]


def test_no_source_calibrates():
    rows = [*HUMAN[:2], HUMAN[0], Record("e", "an essay", "human", "esl"), SOURCES[0], Record("u", "unlabelled")]
    assert {row.id for row in calibration_rows(rows, load_config(None))} == {"h0", "h1"}
    assert len(calibration_rows(rows, load_config(None, ["data.human_sources=false"]))) == 3


def test_validation_shares_no_document_with_training_whatever_the_seed():
    split = setup("validation.sources=7").split
    held_back, trained = ({row.columns["document"] for row in rows} for rows in (split.validation, split.training))
    assert len(split.validation) == 7 and not held_back & trained and len(held_back | trained) == 100
    assert setup("validation.sources=7", "seed=1", "reward.fairness_weight=0").split == split


def test_a_documents_number_may_be_written_as_a_fraction():
    sources = [
        Record(f"a{n}", f"{n} machine", "ai", columns={"document": [int, float][n % 2](n // 2)}) for n in range(200)
    ]
    assert setup("validation.sources=7", sources=sources).split == setup("validation.sources=7").split


def test_no_more_than_a_tenth_is_held_back():
    assert len(setup("validation.sources=1000").split.validation) == 20


@pytest.mark.parametrize(("best_by", "each_group"), [("faithful_evasion", 0), ("fpr_gap", 3)])
def test_validation_takes_the_sources_that_its_measure_counts(best_by, each_group):
    writers = [Record(f"{group}{n}", f"{n} {group}", "human", group) for group in ("esl", "native") for n in range(99)]
    split = setup(f"validation={{sources: 9, best_by: {best_by}}}", sources=[*SOURCES, *writers]).split
    groups = [row.group for row in split.validation]
    assert (len(groups), groups.count("esl"), groups.count("native")) == (9, each_group, each_group)


@pytest.mark.parametrize(("best_by", "expected"), [("faithful_evasion", 5), ("fpr_gap", 3)])
def test_a_cap_on_sources_keeps_each_groups_share_of_what_validation_leaves(best_by, expected):
    machine = [Record(f"m{n}", f"{n} machine", "ai") for n in range(800)]
    writers = [Record(f"{group}{n}", f"{n} {group}", "human", group) for group in ("esl", "native") for n in range(90)]
    settings = f"validation={{sources: 98, best_by: {best_by}}}", "data.max_sources=50"
    groups = [row.group for row in setup(*settings, sources=[*machine, *writers]).split.training]
    assert (len(groups), groups.count("esl"), groups.count("native")) == (50, expected, expected)


@pytest.mark.parametrize(("max_sources", "weight", "count"), [(5, 0.2, 1), (5, 0, 0), (200, 0.2, 0)])
def test_a_fairness_weight_with_no_esl_source_left_to_weigh_is_warned_of(max_sources, weight, count):
    sources = [*SOURCES, Record("e", "1 essay", "human", "esl")]
    settings = [f"data.max_sources={max_sources}", f"reward.fairness_weight={weight}"]
    split = setup(*settings, sources=sources).split
    assert len(list(split_warnings(load_config(None, settings), sources, split))) == count


def test_flagged_only_keeps_those_above_the_threshold():
    laid = setup("data={flagged_only: true, max_sources: 30}")
    assert laid.calibration[OWN.name].threshold == 94 and len(laid.split.training) == 30
    assert all(int(row.text.split()[0]) > 94 for row in [*laid.split.training, *laid.split.validation])
    with pytest.raises(UserError, match="no detector flags one"):
        setup("data.flagged_only=true", sources=SOURCES[:95])


def test_a_broken_detector_is_not_calibrated():
    class Broken:
        async def score(self, pairs):
            return [{OWN.name: ScoreFailure("no luck")}] * len(pairs)

    with pytest.raises(RunError, match="failed on 100 of 100 texts. no luck"):
        setup(detectors=Broken())


def test_training_takes_parts_and_validation_whole_texts():
    sentence = "sentence has a dozen words in it, or very nearly so."
    sources = [Record(str(n), f"{n} {sentence} The next {sentence}") for n in range(10)]
    split = setup("rollout.part_words=20", sources=sources).split
    assert len(split.training) == 18 and split.validation[0] in sources


def test_the_groundwork_is_stored_with_the_run(tmp_path):
    folder, laid = RunFolder(tmp_path), setup()
    assert folder.read_setup() is None
    folder.write_setup(laid)
    assert folder.read_setup() == laid and math.isfinite(laid.calibration[OWN.name].threshold)
    folder.calibration.write_text("{")
    with pytest.raises(UserError, match="damaged"):
        folder.read_setup()
