"""A figure is given only where the data supports it, and rows that leak leave it."""

import json
import re
import shutil

import numpy as np
import pandas
import pytest

import stealthrl
from stealthrl import RunError
from stealthrl.config import DetectorConfig, load_config
from stealthrl.data.reader import SAMPLE
from stealthrl.evaluation.copies import copied_rows
from stealthrl.evaluation.table import Texts
from stealthrl.models.hub import FINGERPRINTS_FILE, THRESHOLDS_FILE, ModelRef
from stealthrl.records import Record
from stealthrl.scoring.fingerprints import trained_on, write_fingerprints
from stealthrl.scoring.thresholds import Shipped, default_calibration
from stealthrl.training.plan import TrainingPlan
from tests import tiny
from tests.commands import CHECKOUT
from tests.score_files import entry, normal, said, scored

LONG = [row["text"] for row in stealthrl.read(SAMPLE)][:10]


@pytest.mark.parametrize(
    ("rows", "targets"), [(2, []), (19, []), (20, ["0.05"]), (99, ["0.05"]), (100, ["0.01", "0.05"])]
)
def test_a_target_takes_its_inverse_in_calibration_rows(rows, targets):
    found = stealthrl.evaluate(
        scores=scored("ai", [9]) + scored("human", [0]), calibration=scored("human", normal(rows))
    )
    (result,) = found.results
    for key in ("threshold", "tpr", "achieved_fpr"):
        assert [target for target, value in result[key].items() if value is not None] == targets
    if not targets:
        assert f"takes 20 human texts, and there are {rows}" in result["tpr_reason"]["0.05"] and "takes 20" in repr(
            found
        )


def test_a_detector_that_says_yes_or_no_gets_its_real_rates():
    calibration = [row | {"id": f"other {row['id']}"} for row in scored("human", [1] * 30 + [0] * 70)]
    found = stealthrl.evaluate(
        scores=scored("human", [1] * 25 + [0] * 75) + scored("ai", [1] * 9 + [0]), calibration=calibration
    )
    (result,) = found.results
    assert (
        result["tpr"] == {"0.01": None, "0.05": None, "strictest": 0.9} and result["achieved_fpr"]["strictest"] == 0.25
    )
    assert "Catches: 90%" in repr(found) and "30% of the human calibration texts have the highest score" in repr(found)
    assert "strictest threshold" in found.to_html()


def test_such_a_detector_gets_no_threshold_from_a_repair(tmp_path):
    humans = [{"text": text, "label": "human"} for text in tiny.TEXTS]
    with pytest.raises(RunError, match="gives only two scores"):
        stealthrl.harden(lambda texts: [len(text) % 2 for text in texts], humans, out=tmp_path)


@pytest.mark.parametrize("change", ["none", "no ids", "shuffled without ids", "half"])
def test_tested_rows_that_the_calibration_file_repeats_leave_the_false_positive_rate(change):
    humans = scored("human", np.round(normal(200), 3).tolist())
    humans = [{"label": "human", "score": row["score"]} for row in humans] if "ids" in change else humans
    copy = {"shuffled without ids": humans[::-1], "half": humans[:100]}.get(change, humans)
    found = stealthrl.evaluate(scores=humans + scored("ai", [9]), calibration=copy)
    (result,) = found.results
    assert result["achieved_fpr_count"]["0.05"] == 200 - len(copy) and result["tpr"]["0.05"] == 1
    assert said(found.summary, f"{len(copy)} tested human texts whose score")


def test_rounded_scores_of_other_texts_are_not_taken_for_copies():
    random = np.random.default_rng(0)
    for _ in range(400):
        tested, calibrating = random.choice([20, 100, 1000], 2)
        in_data = np.arange(tested + calibrating) < tested
        ids = [str(n) for count in (tested, calibrating) for n in range(count)]
        texts = Texts(ids, np.arange(len(ids)), np.zeros(len(ids), bool), in_data, {}, has_ids=False)
        assert not copied_rows(texts, random.beta(0.5, 3, len(ids)).round(random.integers(0, 5))).any()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(CHECKOUT / "tests/stored/format-1", tmp_path / "stored"))
    return folder


def test_texts_that_a_policy_was_trained_on_leave_its_figures_alone(stored):
    seen = [row for row in stealthrl.read("run/sources.jsonl") if row["label"] == "ai"][:5]
    rows = [{"text": row["text"], "label": row["label"]} for row in (*seen, *stealthrl.read("test.jsonl"))]
    found = stealthrl.evaluate(
        rows, runs="run", methods=["untrained", "policy"], thresholds={"hf:models/classifier": 0.5}
    )
    counts = [
        entry(found.results, method=m, detector="hf:models/classifier")["tpr_count"]["given"]
        for m in ("untrained", "policy")
    ]
    assert counts == [17, 12] and said(found.summary, "Left out of its figures: 5 rewrites")


def test_texts_that_a_released_repair_was_trained_on_leave_its_figures(stored):
    detectors = [{"name": f"hf:{name}", "min_words": 1} for name in ("repair/detector", "models/classifier")]
    found = stealthrl.evaluate("train.jsonl", detectors=detectors, methods="none")
    held_out = sum(row["label"] == "ai" for row in stealthrl.read("repair/held_back.jsonl"))
    repaired, base = (each["auroc_count"] for each in found.results)
    assert repaired == held_out < base and said(found.summary, "that the detector was trained on")


def test_fingerprints_travel_with_a_detector_and_pass_to_its_next_repair(tmp_path, classifier):
    first, second = (shutil.copytree(classifier, tmp_path / name) for name in "ab")
    write_fingerprints(first, [Record("1", tiny.TEXTS[0])], ModelRef(classifier))
    write_fingerprints(second, [Record("2", "Brief.", columns={"document": "d"})], ModelRef(str(first)))
    passage = " ".join(tiny.TEXTS[0].split()[5:30])
    rows = [Record("a", f"It says: {passage}"), Record("b", "BRIEF"), Record("c", "No.", columns={"document": "d"})]
    assert trained_on(DetectorConfig(name=f"hf:{second}"), [*rows, Record("d", tiny.TEXTS[1])]) == [True] * 3 + [False]
    assert len(json.loads((first / FINGERPRINTS_FILE).read_text())["fingerprints"]) < len(tiny.TEXTS[0].split()) / 8
    assert ModelRef(str(second)).pinned().revision == ModelRef(classifier).pinned().revision


def test_shipped_thresholds_hold_only_for_their_lengths_and_precision(tmp_path, classifier):
    folder = shutil.copytree(classifier, tmp_path / "detector")
    (folder / THRESHOLDS_FILE).write_text(
        json.dumps({"format": 1, "words": [60, 120], "overall": {"0.05": {"score": -99}}})
    )
    passages = [{"text": text, "label": "ai"} for text in tiny.TEXTS[:3]]
    story = {"text": " ".join(tiny.TEXTS[3:10]), "label": "ai"}

    def tpr(rows, **overrides):
        (result,) = stealthrl.evaluate(rows, detectors=f"hf:{folder}", methods="none", overrides=overrides).results
        return result["tpr_count"]["0.05"], result["tpr_reason"]["0.05"]

    assert tpr([*passages, story]) == (3, None)
    assert "only for texts of 60 to 120 words" in tpr([story])[1]
    assert tpr(passages, scoring={"dtype": "bfloat16"})[0] == 0


@pytest.mark.parametrize(
    ("text", "dtype", "origin"),
    [
        ("word " * 90, "float32", "shipped"),
        ("word " * 500, "float32", "assumed"),
        ("слово " * 90, "float32", "assumed"),
        ("word " * 90, "auto", "assumed"),
    ],
    ids=["passage", "story", "Russian", "bfloat16"],
)
def test_so_they_do_in_training(text, dtype, origin):
    calibration = default_calibration(load_config(None, [f"scoring.dtype={dtype}"]), [Record("1", text)])
    assert {each.origin for each in calibration.values()} == {origin}


def test_if_every_human_row_has_a_group_some_documents_of_each_calibrate():
    humans = [
        Record(f"h{n}", f"essay {n}", "human", ["esl", "native"][n // 60], columns={"document": n // 2})
        for n in range(120)
    ]
    plan = TrainingPlan.of(load_config(), rows := [*humans, Record("a", "machine", "ai")])
    calibrating, sources = ({row.columns.get("document") for row in own} for own in (plan.human_rows, plan.sources))
    assert (len(plan.human_rows), len(plan.sources)) == (40, 81) and not calibrating & sources
    assert {row.group for row in plan.human_rows} == {row.group for row in plan.sources} - {None}
    plan.check_is_of(rows)
    TrainingPlan(plan.config, rows, []).check_is_of(rows)  # As version 0.1.0 stored it.


def test_the_model_cards_snippet_gives_the_products_scores(stored):
    stealthrl.harden("hf:models/classifier", "train.jsonl", runs="run", out="repair", resume=True)
    (snippet,) = re.findall(r"```python\n(.*?)```", (stored / "repair/detector/README.md").read_text(), re.S)
    exec(snippet.replace("path/to/this/folder", "repair/detector"), names := {})
    texts = [tiny.TEXTS[0][:80], " </s> ".join(tiny.TEXTS[:5]), f"Cafe\u0301 {tiny.TEXTS[1]}"]
    assert list(map(names["score"], texts)) == pytest.approx(stealthrl.score(texts, "hf:repair/detector"), abs=1e-4)


def test_a_calibration_text_that_is_a_tested_one_cut_short_is_left_out():
    prompt = "Write about a time when you had to choose between two things that you wanted very much."
    tested, others = ([{"text": f"{prompt} {text}", "label": "human"} for text in own] for own in (LONG[:5], LONG[5:]))
    cut = [row | {"text": row["text"].rpartition(" ")[0]} for row in tested]
    found = stealthrl.evaluate(
        tested, calibration=cut + others, detectors=lambda texts: list(map(len, texts)), methods="none"
    )
    assert said(found.summary, "and are left out: 5.")


def test_shipped_thresholds_are_for_english_and_not_for_its_alphabet():
    shipped = Shipped({0.05: 1}, (10, 120), is_for_english=True)
    spanish = "El gobierno ha decidido que los estudiantes de la ciudad pueden volver a las escuelas en marzo."
    assert not shipped.covers(spanish) and all(map(shipped.covers, LONG))


def test_a_series_that_was_sorted_is_not_read_by_position():
    def detect(texts):
        return pandas.Series(map(len, texts)).iloc[::-1]

    assert stealthrl.score(LONG, detect) == list(map(len, LONG))  # The batch is refused, and each text asked alone.
