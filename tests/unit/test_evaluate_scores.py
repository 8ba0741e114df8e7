"""`evaluate --scores`, with the faults that have been reported against other benches."""

import csv
import json
import random
import sys

import pytest

from stealthrl import evaluate
from stealthrl.errors import UserError
from tests.commands import WITHOUT_TORCH_OR_RAY, Command, rows
from tests.score_files import entry, evaluate_scores, normal, said, scored, write

HUNDRED = scored("human", range(1, 101))  # Its thresholds are 99 and 95.
PER_DOMAIN = ["evaluation.thresholds=per_domain"]


def test_a_worked_example(tmp_path):
    esl, native = scored("human", [96, 100, 1, 95], group="ESL"), scored("human", [96, 1, 2, 3, 4], group="native")
    humans = [row | {"id": number} for number, row in enumerate(esl + native)]
    # After the rewrite: strict, faithful, unfaithful, still caught, too short to judge, never flagged.
    rewrites = [
        row | {"faithful": faithful, "strict": strict}
        for row, faithful, strict in zip(
            scored("ai", [95, 0, 0, 96, None, 0], method="mine"), [1, 1, 0, 1, 1, 1], [1, 0, 0, 1, 1, 1], strict=True
        )
    ]
    data = [*rewrites, *humans, *scored("ai", [100, 100, 97, 97, 97, 50])]
    results = evaluate_scores(tmp_path, data, HUNDRED, thresholds=["detector=99.5"])
    none, mine = results["results"]

    assert results["format"] == 1 and (none["method"], mine["method"]) == ("none", "mine")
    assert none["threshold"] == {"0.01": 99, "0.05": 95, "given": 99.5}
    assert none["tpr"] == pytest.approx({"0.01": 2 / 6, "0.05": 5 / 6, "given": 2 / 6})
    assert none["achieved_fpr"]["0.05"] == pytest.approx(3 / 9)
    assert none["fpr_gap"] == pytest.approx({"0.01": 1 / 4, "0.05": 2 / 4 - 1 / 5, "given": 1 / 4})
    assert mine["tpr"]["0.05"] == pytest.approx(2 / 6)
    assert (mine["faithful_evasion"]["0.05"], mine["strict_evasion"]["0.05"]) == pytest.approx((2 / 5, 1 / 5))
    assert mine["evasion"]["0.05"] == pytest.approx(3 / 5)
    assert mine["faithful_evasion_count"] == {"0.01": 2, "0.05": 5, "given": 2}
    assert none["faithful_evasion"]["0.05"] is None and none["faithful_evasion_reason"]["0.05"]
    assert said(results, "Counted as caught: 1 rewrite by mine with no score")
    assert 'Worst attack: "mine" gets 100% (34% to 100%) of 2 caught texts past it' in results["finding"][0]

    sample = entry(rows((tmp_path / "out/samples.jsonl").read_text()), id="ai-1", method="mine")
    assert (sample["scores"], sample["faithful"], sample["strict"]) == ({"detector": 0}, True, False)


def test_a_domain_without_human_rows_is_null_with_the_reason(tmp_path):
    calibration = scored("human", range(100), domain="low") + [
        row | {"id": f"high-{row['id']}"} for row in scored("human", range(100, 200), domain="high")
    ]
    data = [
        {"label": "ai", "score": score, "domain": domain}
        for domain in ("low", "high", "poems")
        for score in (95, 150, 195)
    ]
    results = evaluate_scores(tmp_path, data, calibration, overrides=PER_DOMAIN)
    low, high, poems = (entry(results["slices"], value=domain) for domain in ("low", "high", "poems"))
    assert (low["tpr"]["0.05"], high["tpr"]["0.05"], poems["tpr"]["0.05"]) == (1, pytest.approx(1 / 3), None)
    assert "takes 20 human texts of each domain" in poems["tpr_reason"]["0.05"]
    assert poems["auroc"] is None and poems["auroc_reason"] == "There are no scored human texts."
    assert results["results"][0]["tpr"]["0.05"] == pytest.approx(4 / 6) and said(results, "3 texts, of poems")
    values = results["detectors"][0]["thresholds"]["0.05"]["values"]
    assert {each["domain"]: each["value"] for each in values} == {"low": 94, "high": 194}


@pytest.mark.parametrize(
    ("scores", "threshold", "achieved"),
    [([0.5] * 200, 0.5, 0), ([0] * 180 + [1] * 20, None, None), ([0] * 190 + [1] * 10, 0, 0.05)],
    ids=["constant", "too many at the top", "just enough"],
)
def test_ties_never_take_the_rate_above_its_target(tmp_path, scores, threshold, achieved):
    calibration = [row | {"id": f"other {row['id']}"} for row in scored("human", scores)]
    results = evaluate_scores(tmp_path, scored("human", scores) + scored("ai", scores), calibration)
    (result,) = results["results"]
    assert (result["threshold"]["0.05"], result["achieved_fpr"]["0.05"], result["auroc"]) == (threshold, achieved, 0.5)
    assert said(results, "same score") == (len(set(scores)) == 1)


def test_each_detector_is_calibrated_on_the_users_own_texts(tmp_path):
    def both(label, scores):
        return scored(label, scores, detector="a") + scored(label, [s + 1000 for s in scores], detector="b")

    a, b = evaluate_scores(tmp_path, both("ai", [90, 97]), both("human", range(1, 101)))["results"]
    assert [(each["threshold"]["0.05"], each["tpr"]["0.05"]) for each in (a, b)] == [(95, 0.5), (1095, 0.5)]


def test_results_are_given_by_length_and_short_text_is_marked(tmp_path):
    data = [
        {"label": "ai", "score": score, "text": "word " * words} for score, words in ((0, 99), (99, 100), (None, 3))
    ]
    results = evaluate_scores(tmp_path, data, HUNDRED)
    by_length = {each["value"]: each["tpr"]["0.05"] for each in results["slices"]}
    assert by_length == {"short: under 100 tokens": 0, "100 to 199 tokens": 1}
    assert said(results, "Of 3 texts, 2 are short") and said(results, "1 original text with no score")


def test_test_rows_never_set_the_threshold_and_auroc_has_two_sides(tmp_path):
    data = scored("human", normal(300, 50)) + scored("ai", normal(300, 47.7))
    results = evaluate_scores(tmp_path, data, scored("human", normal(300)))
    (result,) = results["results"]
    assert result["achieved_fpr"] == {"0.01": 1, "0.05": 1}
    assert result["auroc"] < 0.1 and result["auroc_two_sided"] == 1 - result["auroc"]
    assert result["auroc_two_sided_interval"] == [1 - end for end in reversed(result["auroc_interval"])]
    assert said(results, "negate the scores")


def test_without_a_calibration_file_the_human_rows_are_split_by_document(tmp_path):
    # Each document has its own size, a power of two, so a count says which documents it is of.
    data = [
        {
            "id": f"{n}-{row}",
            "label": "human",
            "score": n + row / 1000,
            "document": n,
            "domain": "odd" if n % 2 else "even",
        }
        for n in range(8)
        for row in range(2**n)
    ]
    results = evaluate_scores(tmp_path / "a", data)
    (result,) = results["results"]
    calibrating, tested = result["threshold_count"]["0.05"], result["achieved_fpr_count"]["0.05"]
    assert calibrating + tested == 255
    assert (calibrating & 0b01010101).bit_count() == (calibrating & 0b10101010).bit_count() == 2
    assert int(result["threshold"]["0.05"]) == calibrating.bit_length() - 1
    assert said(results, "rests on only") and result["tpr"]["0.05"] is None

    random.Random(0).shuffle(data)
    assert evaluate_scores(tmp_path / "b", data)["results"] == results["results"]


def test_calibration_rows_of_a_tested_document_are_left_out(tmp_path):
    data, shared = scored("human", [1], document="d"), scored("human", [1000] * 50, document="d")
    results = evaluate_scores(tmp_path / "a", data, HUNDRED + shared)
    assert results["results"][0]["threshold"]["0.05"] == 95 and said(results, "test rows, and are left out: 50.")
    with pytest.raises(UserError, match="no original human row to calibrate on. .* share a document"):
        evaluate_scores(tmp_path / "b", data, shared)
    same = str(tmp_path / "a/scores.jsonl")
    with pytest.raises(UserError, match="must not be the file that is tested"):
        evaluate(scores=same, calibration=same, out=tmp_path / "c")


def test_row_numbers_that_the_data_command_printed_are_no_shared_documents(tmp_path):
    printed = [
        {"id": str(n), "document": str(n), "text": f"Text {n}", "label": "human", "generator": None, "method": None}
        for n in range(1, 101)
    ]
    calibration = [row | {"text": f"Other {n}", "score": n} for n, row in enumerate(printed)]
    results = evaluate_scores(tmp_path, [row | {"score": 0.5} for row in printed], calibration)
    assert results["results"][0]["threshold_count"]["0.05"] == 100


def test_luck_on_a_few_texts_does_not_make_the_headline(tmp_path):
    many = scored("ai", [0] * 140 + [99] * 60, method="many", faithful=True)
    data = scored("ai", [99] * 200) + many + scored("ai", [0], method="lucky", faithful=True)
    (paragraph,) = evaluate_scores(tmp_path, data, HUNDRED)["finding"]
    assert 'Worst attack: "many" gets 70%' in paragraph and "lucky" not in paragraph


@pytest.mark.parametrize(("documents", "passages", "is_real"), [(1, 1, False), (1, 20, False), (20, 1, True)])
def test_a_gap_between_two_writers_could_be_chance(tmp_path, documents, passages, is_real):
    data = [
        {"label": "human", "score": score, "group": group, "document": f"{group}-{n}"}
        for group, score in (("esl", 200), ("native", 0))
        for n in [*range(documents)] * passages
    ]
    results = evaluate_scores(tmp_path, data, HUNDRED)
    assert (results["results"][0]["fpr_gap_interval"]["0.05"][0] > 0) == is_real
    assert ("more than chance" in results["finding"][0]) == is_real


def test_a_generators_auroc_is_against_all_human_rows(tmp_path):
    data = HUNDRED + [{"label": "ai", "score": score, "generator": name} for name, score in (("a", 75.5), ("b", 200))]
    assert [each["auroc"] for each in evaluate_scores(tmp_path, data)["slices"]] == [0.75, 1]


def test_a_text_too_short_before_rewriting_is_not_caught_by_its_rewrite(tmp_path):
    data = scored("ai", [99, None]) + scored("ai", [0, None], method="mine")
    assert [each["tpr"]["0.05"] for each in evaluate_scores(tmp_path, data, HUNDRED)["results"]] == [1, 0]


@pytest.mark.parametrize("key", ["detector", "method", "domain"])
def test_two_spellings_of_a_name_are_pointed_out(tmp_path, key):
    data = [{"label": "ai", "score": 1, key: name} for name in ("mine", "yours", "\uff2dINE.")]
    assert said(evaluate_scores(tmp_path, data), f"'mine' and '\uff2dINE.' are each taken for a {key}")


def test_columns_as_people_have_them(tmp_path):
    own = {"source": "reddit", "document": float("nan"), "group": float("nan")}
    humans = [row | {"length": 80, "time": 1_700_000_000 + row["score"], **own} for row in HUNDRED]
    data = humans + scored("ai", [99], text="Before.", **own) + scored("ai", [0], text="After.", method="m", **own)
    results = evaluate_scores(tmp_path, data, by=["time"])
    assert entry(results["slices"], value="80", method="none")["achieved_fpr_count"]["0.05"] == 50
    assert entry(results["slices"], value="1700000001 to 1700000019", method="none")["column"] == "time"
    assert entry(rows((tmp_path / "out/samples.jsonl").read_text()), method="m")["source"] == "Before."


def test_without_human_rows_only_a_given_threshold_gives_rates(tmp_path):
    results = evaluate_scores(tmp_path, scored("ai", [0.2, 0.5, 0.9]), thresholds=["0.5"])
    assert results["results"][0]["tpr"] == {"0.01": None, "0.05": None, "given": pytest.approx(1 / 3)}
    assert said(results, "takes 20 human texts, and there are none")


def test_methods_and_detectors_are_compared_on_the_texts_that_they_share(tmp_path):
    def of(detector, original):
        rewrites = scored("ai", [0, 99, 0, 0], method="all", faithful=True, detector=detector)
        some = scored("ai", [99, 99], method="some", faithful=True, detector=detector)
        return scored("ai", original, detector=detector) + rewrites + some

    calibration = [row | {"detector": name} for name in "ab" for row in HUNDRED]
    results = evaluate_scores(tmp_path, of("a", [99, 99, 99, 99]) + of("b", [0, 99, 99, 0]), calibration)
    assert entry(results["differences"], method="some", against="all", detector="a")["tpr"]["0.05"] == 0.5
    assert entry(results["results"], method="all", detector="a")["faithful_evasion"]["0.05"] == 0.75
    assert entry(results["detector_pairs"], method="all")["faithful_evasion"]["0.05"] == 0.5
    assert said(results, "some has rewrites of 2 of 4 AI texts")


def test_by_any_column_with_many_values_binned_or_pooled(tmp_path):
    data = [{"label": "ai", "score": n, "Grade": n, "pupil": f"p{n}", "form": n % 12} for n in range(100)]
    slices = evaluate_scores(tmp_path, data, HUNDRED, by=["GRADE", "pupil", "form"])["slices"]
    assert [each["value"] for each in slices if each["column"] == "form"] == [str(n) for n in range(12)]
    assert entry(slices, value="79 to 99")["tpr"]["0.05"] == pytest.approx(4 / 21)
    for column in ("grade", "pupil"):
        assert sum(each["tpr_count"]["0.05"] for each in slices if each["column"] == column) == 100


def test_a_name_that_starts_like_a_formula_stays_text_in_the_csv(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)"]
    data = [row for name in names for row in scored("ai", [-1.0], detector=name, method=name)]
    evaluate_scores(tmp_path, data + scored("human", [-2.5] * 40, detector=names[0]))
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert {row["detector"] for row in table} == {row["method"] for row in table} - {"none"} == {f"'{n}" for n in names}
    assert table[0]["threshold@0.05"] == "-2.5"


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"label": "ai"}, {}, "line 2: no 'score'"),
        ({"score": 1}, {}, "line 2: it needs a 'label'"),
        ({"label": 1, "score": 1}, {}, "line 2: .*opposite things"),
        *(
            ({"label": "ai", "score": bad}, {}, "line 2: 'score' must be a finite number")
            for bad in ("high", "0,5", float("nan"), 1e300, 10**400, True, [1])
        ),
        ({"label": "ai", "score": 1, "id": "ai-0"}, {}, "line 2: the id 'ai-0' has a score already"),
        ({"label": "ai", "score": 1, "method": "m", "faithful": "maybe"}, {}, "line 2: 'faithful' must be true"),
        ({"label": "ai", "score": 1, "domain": "\ud800"}, {}, "line 2: .*surrogate"),
        ({"label": "ai", "score": 1, "topic": "a"}, {"by": ["topics"]}, "Did you mean 'topic'"),
        ({"label": "ai", "score": 1}, {"thresholds": ["other=1"]}, "names no detector"),
        ({"label": "ai", "score": 1}, {"thresholds": ["detector=nan"]}, "must be a number"),
        ({"label": "ai", "score": 1}, {"methods": ["mine"]}, "no method 'mine'"),
        ({"label": "ai", "score": 1}, {"runs": ["x"]}, "--run does not go with --scores"),
        ({"label": "ai", "score": 1}, {"overrides": PER_DOMAIN}, "per domain need 1 to"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, row, options, message):
    with pytest.raises(UserError, match=message):
        evaluate_scores(tmp_path, [*scored("ai", [1]), row], **options)
    assert not (tmp_path / "out").exists()


def test_the_command_loads_no_model_and_overwrites_nothing(tmp_path):
    arguments = ("evaluate", "--scores", write(tmp_path / "s", HUNDRED + scored("ai", [200])), "--out", tmp_path / "o")
    command = Command(*arguments, program=(sys.executable, "-c", WITHOUT_TORCH_OR_RAY)).finish()
    assert command.stdout == "" and command.stderr.endswith(f"Report: {tmp_path / 'o/report.html'}\n")
    assert json.loads((tmp_path / "o/results.json").read_text())["results"][0]["auroc"] == 1
    assert "already exists. Choose another --out." in Command(*arguments).finish(2).stderr
