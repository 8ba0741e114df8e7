"""The audit as its user meets it: verdicts, requirements, edits, comparisons and files."""

import csv
import json
import math
import random
import re
from xml.etree import ElementTree

import pytest

import stealthrl
from stealthrl.attacks.edits import EDITS
from stealthrl.errors import UserError
from tests.commands import light
from tests.score_files import entry, evaluate_scores, normal, scored, write

HUNDRED = scored("human", range(1, 101))  # Its thresholds are 99 and 95.
QUICK = ["evaluation.resamples=100"]
DETECTORS = """
def cliches(texts):
    return [10 * ("delve" in text) + 10 * ("\\u2019" in text) + len(text) / 1000 for text in texts]

def plain(texts):
    return [text.replace("delve", "dig") for text in texts]

plain.keeps_meaning = True

def undeclared(texts):
    return plain(texts)
"""


def essays(count=160):
    draw = random.Random(0)

    def text(verb):
        number, padding = draw.randrange(10**6), "la " * draw.randrange(5, 60)
        return f"We {verb} into the colour of {number} things. It's a big {padding}day."

    return [
        {"text": text(verb), "label": label}
        for verb, label in (("delve", "ai"), ("look", "human"))
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The real command, where Torch and Ray cannot be imported and the hub is out of reach."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "mine.py").write_text(DETECTORS)
    command = light(
        *("evaluate", "--data", write(folder / "essays.jsonl", essays()), "--detector", "Ours=python:mine:cliches"),
        *("--method", "edits", "--method", "python:mine:plain", "--method", "python:mine:undeclared", "--out", "out"),
        *("--fpr", "0.05", "10%", "--require", "tpr>=0.9", "evasion<=0.5"),
        settings=QUICK,
        cwd=folder,
    ).finish(3)
    return folder / "out", command.stderr, json.loads((folder / "out/results.json").read_text())


def test_the_verdict_comes_first_everywhere(audited):
    folder, console, results = audited
    for shown in (console, (folder / "summary.md").read_text()):
        order = ["Ours: FAIL", "Meets", "Fails", "Threshold", "Catches", "Wrongly flags", "Worst attack", "were set on"]
        assert sorted(order, key=shown.index) == order
    assert [(each["detector"], each["target_fpr"], each["passed"]) for each in results["verdicts"]] == [
        ("Ours", 0.05, False),
        ("Ours", 0.1, False),
    ]


def test_plain_evasion_counts_whatever_became_of_the_text(audited):
    _, _, results = audited
    assert [each["method"] for each in results["results"]] == [
        "none",
        *EDITS,
        "python:mine:plain",
        "python:mine:undeclared",
    ]

    def evasions(method):
        return [entry(results["results"], method=method)[key]["0.05"] for key in ("evasion", "faithful_evasion")]

    (hidden, faithful), (plain, kept) = evasions("zero-width"), evasions("python:mine:plain")
    assert hidden > 0.5 and faithful == 0 and plain == kept > 0.9
    assert evasions("python:mine:undeclared") == [plain, None] and evasions("paragraph-breaks") == [0, 0]
    assert results["verdicts"][0]["worst_attack"]["method"] == "python:mine:plain"


def test_innocent_edits_are_tried_on_human_text(audited):
    folder, console, results = audited
    before, after = (entry(results["results"], method=name)["achieved_fpr"]["0.05"] for name in ("none", "typography"))
    assert before < 0.2 and after == 1
    assert 'Innocent edit: "typography" (curly quotes and dashes) raises the human texts flagged to 100%' in console
    samples = map(json.loads, (folder / "samples.jsonl").read_text().splitlines())
    edited = {row["method"] for row in samples if row["label"] == "human"}
    assert edited == {"none", "typos", "alternative-spelling", "typography"}


def test_the_figures_are_files_with_their_labels_as_text(audited):
    folder, _, _ = audited
    labels = {file.name: "".join(ElementTree.parse(file).getroot().itertext()) for file in folder.glob("*.svg")}
    assert labels.keys() == {"attacks.svg", "false-positives.svg", "roc.svg"}
    assert "Invisible characters" in labels["attacks.svg"] and "All human texts" in labels["false-positives.svg"]


@pytest.mark.parametrize("digits", [1, 2, 17])
def test_a_verdicts_threshold_goes_back_in_and_flags_the_same_texts(digits):
    def probability(texts):
        return [round(random.Random(text).betavariate(2 + 4 * ("delve" in text), 4), digits) for text in texts]

    rows, detector = essays(), {"function": probability, "scale": "probability"}
    found = stealthrl.evaluate(rows, detectors=[detector], methods="none", fpr=0.05, overrides=QUICK)
    (verdict,) = found.verdicts
    assert verdict["threshold"] == pytest.approx(1 / (1 + math.exp(-found.results[0]["threshold"]["0.05"])))
    for threshold in (verdict["threshold"], re.search(r"a probability above ([\d.]+),", repr(found))[1]):
        again = stealthrl.evaluate(
            rows, detectors=[detector], methods="none", thresholds=[threshold], overrides=QUICK
        ).results[0]
        assert again["tpr"]["given"] == verdict["tpr"]
    assert digits == 17 or verdict["threshold"] == round(verdict["threshold"], digits)


def test_any_target_and_a_table_of_thresholds(tmp_path):
    results = evaluate_scores(
        tmp_path, scored("ai", [999.5, 995, 900]), scored("human", range(1, 1001)), fpr=[1e-3, 1e-5]
    )
    assert results["results"][0]["tpr"] == {"0.00001": None, "0.001": pytest.approx(1 / 3)}
    assert "takes 100,000 human texts" in results["verdicts"][0]["tpr_reason"]
    table = {
        row["target"]: (row["threshold"], round(3 * row["tpr"])) for row in results["detectors"][0]["threshold_table"]
    }
    assert (table["0.001"], table["0.01"], table["0.2"]) == ((999, 1), (990, 2), (800, 3))


def gated(require, **options):
    humans = [
        row | {"id": f"h{n}", "group": "esl" if n < 20 else "native"}
        for n, row in enumerate(scored("human", [100] * 2 + [97] * 6 + [0] * 32))
    ]
    rewrites = [row | {"faithful": row["id"] == "ai-0"} for row in scored("ai", [0, 0, 100, 100, 100], method="m")]
    rows = humans + scored("ai", [100] * 4 + [97]) + rewrites
    return stealthrl.evaluate(scores=rows, calibration=HUNDRED, require=require, overrides=QUICK, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("auroc", 0.955),
        ("tpr", 0.8),
        ("fpr", 0.05),
        ("worst_fpr", 0.1),
        ("fpr_gap", 0.1),
        ("evasion", 0.5),
        ("faithful_evasion", 0.25),
    ],
)
def test_a_requirement_tests_the_estimate_at_the_lowest_target(name, value):
    found = gated(
        [f"{name}>={value}", f"{name} <= {100 * value}%", f"{name}>={value + 1e-6}", f"{name}<={value - 1e-6}"]
    )
    assert [check["passed"] for check in found.verdicts[0]["requirements"]] == [True, True, False, False]
    assert found.passed is False


def test_a_given_threshold_or_another_target_moves_the_test():
    assert [gated("tpr>=1", **options).passed for options in ({}, {"fpr": 0.05}, {"thresholds": ["96"]})] == [
        False,
        True,
        True,
    ]
    assert gated([]).passed is None and {each["passed"] for each in gated([]).verdicts} == {None}


@pytest.mark.parametrize(
    ("requirement", "options", "reason"),
    [("tpr>=0", {"fpr": 0.001}, "takes 1,000 human texts"), ("evasion<=1", {"methods": "none"}, "No attack was run")],
)
def test_what_cannot_be_measured_fails(requirement, options, reason):
    found = gated(requirement, **options)
    assert found.passed is False and "cannot be measured" in repr(found) and reason in repr(found)


def test_every_detector_must_pass():
    rows = [
        {"label": label, "good": n + 200 * (label == "ai"), "bad": n} for label in ("ai", "human") for n in range(99)
    ]
    found = stealthrl.evaluate(scores=rows, require="auroc>=0.9", overrides=QUICK)
    assert {each["detector"]: each["passed"] for each in found.verdicts} == {"good": True, "bad": False}
    assert found.passed is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": "auroc"}, "A shell needs the quotation marks"),
        ({"require": "tpr>0.5"}, "takes 'NAME>=X' or 'NAME<=X'"),
        ({"require": "aurok>=0.5"}, "Did you mean 'auroc'"),
        *(({"require": f"tpr>={bad}"}, "one number from 0 to 1") for bad in ("90", "nan", "0,9", "0.9,fpr<=0.1")),
        *(({"fpr": bad}, "--fpr takes a rate above 0") for bad in (0, 1, 5, "nan", "0,01", "one")),
    ],
)
def test_a_bad_option_is_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        stealthrl.evaluate(scores="missing.csv", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_small_gain_shows_when_paired_though_the_intervals_overlap(tmp_path):
    rows = [
        {"id": f"{label}{n}", "label": label, "v1": score, "v2": score + gain, "text": f"={label}{n}"}
        for label, centre, gain in (("human", 0, 0), ("ai", 1, 0.1))
        for n, score in enumerate(normal(400, centre))
    ]
    results = evaluate_scores(tmp_path, rows, fpr=0.05)
    (v1, v2), (comparison,) = results["results"], results["comparisons"]
    assert v1["auroc_interval"][1] > v2["auroc_interval"][0]
    assert comparison["detectors"] == ["v1", "v2"] and comparison["auroc_difference_interval"][1] < 0
    assert comparison["auroc_difference"] == pytest.approx(v1["auroc"] - v2["auroc"])
    assert comparison["tpr_difference"]["0.05"] == pytest.approx(v1["tpr"]["0.05"] - v2["tpr"]["0.05"])
    assert comparison["fpr_difference"]["0.05"] == 0
    assert 'Better by AUROC: "v2" beats "v1" in AUROC by +0.0' in results["finding"][-1]

    threshold = v1["threshold"]["0.05"]
    with (tmp_path / "out/flipped.csv").open(encoding="utf-8-sig") as file:
        flipped = list(csv.DictReader(file))
    assert [row["id"] for row in flipped] == [row["id"] for row in rows if row["v1"] <= threshold < row["v2"]]
    assert len(flipped) == comparison["flipped"]["0.05"] > 0
    assert {(row["flagged by v1"], row["flagged by v2"], row["text"][:2]) for row in flipped} == {
        ("False", "True", "'=")
    }


def test_detectors_are_compared_only_on_the_texts_that_both_scored(tmp_path):
    rows = [{"label": "human", "a": n, "b": n} for n in range(99)]
    rows += [{"label": "ai", "a": 200, "b": 200}] * 5 + [{"label": "ai", "a": -1, "b": None}] * 5
    (comparison,) = evaluate_scores(tmp_path, rows)["comparisons"]
    assert (comparison["auroc_difference"], comparison["tpr_difference"]["0.05"]) == (0, 0)


def test_names_stay_text_in_markdown_and_latex(tmp_path):
    name = "a_b|c & 50% \\input{x} $^~#\n[l](http://x) <b>*"
    rows = HUNDRED + scored("ai", [200]) + scored("ai", [0], method=name)
    evaluate_scores(tmp_path, [row | {"detector": name} for row in rows])
    latex, table, summary = ((tmp_path / "out" / file).read_text() for file in ("table.tex", "table.md", "summary.md"))
    assert (
        latex.count(
            r"a\_b\textbar{}c \& 50\% \textbackslash{}input\{x\} \$\textasciicircum{}\textasciitilde{}\# {[}l{]}"
        )
        == 3
    )
    escaped = r"a\_b\|c \& 50% \\input{x} \$^\~\# \[l\](http\://x) \<b\>\*"
    assert table.count(escaped) == 3 and f"## {escaped}" in summary and "<b>" not in summary
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines() if line.startswith("|")} == {3}


def test_data_without_ai_text_still_gets_the_innocent_edits():
    humans = [row for row in essays(60) if row["label"] == "human"]
    found = stealthrl.evaluate(humans, detectors=lambda texts: list(map(len, texts)), overrides=QUICK)
    assert [each["method"] for each in found.results] == ["none", "typos", "alternative-spelling", "typography"]


@pytest.mark.parametrize(
    ("requirement", "ai", "reason"),
    [
        ("tpr>=0.9", scored("ai", [200, None, None], domain="a"), "Most of the AI texts have no score"),
        (
            "tpr>=0.9",
            [*scored("ai", [200], domain="a"), {"label": "ai", "score": 0, "domain": "b"}],
            "no threshold for 1 AI",
        ),
        ("evasion<=0", scored("ai", [200], domain="a") + scored("ai", [None], method="m"), "rewrites have no score"),
    ],
)
def test_a_figure_that_leaves_out_the_hard_texts_passes_nothing(requirement, ai, reason):
    calibration, settings = [row | {"domain": "a"} for row in HUNDRED], [*QUICK, "evaluation.thresholds=per_domain"]
    found = stealthrl.evaluate(scores=ai, calibration=calibration, require=requirement, overrides=settings)
    assert found.passed is False and reason in repr(found)


def test_a_requirement_at_a_target_without_a_threshold_hides_no_finding():
    rows = HUNDRED + scored("ai", [200] * 30) + scored("ai", [0] * 30, method="m")
    found = stealthrl.evaluate(scores=rows, require="auroc>=0.9", overrides=QUICK)
    assert found.passed and 'Worst attack: "m" gets 100%' in repr(found)


def test_an_edit_that_changes_nothing_is_no_attack_survived(caplog):
    rows = [
        {"text": f"{'今天天气很好，我们去公园散步。' * (3 + n)}{end}", "label": label}
        for label, end in (("ai", "甲" * 999), ("human", ""))
        for n in range(40)
    ]
    found = stealthrl.evaluate(
        rows,
        detectors=lambda texts: list(map(len, texts)),
        methods="synonyms",
        fpr=0.05,
        require="evasion<=0.1",
        overrides=[*QUICK, "evaluation.typos_share=1"],
    )
    assert found.passed is False and "No attack changed any text" in repr(found)
    assert "and so show nothing: synonyms." in str(found.summary["notes"])
    assert "evaluation.typos_share is ignored" in caplog.text


def test_no_safe_threshold_is_offered_where_human_texts_get_the_highest_probability():
    def saturated(texts):
        return [1.0 if "delve" in text or len(text) % 9 == 0 else len(text) / 1000 for text in texts]

    options = {"detectors": [{"function": saturated, "scale": "probability"}], "methods": "none", "overrides": QUICK}
    found = stealthrl.evaluate(essays(), fpr=0.05, **options)
    at_target, strictest = found.verdicts
    assert at_target["safe_threshold"] == 1 and "Only one that flags nothing" in repr(found)
    again = stealthrl.evaluate(essays(), thresholds={"saturated": strictest["threshold"]}, **options)
    assert again.verdicts[-1]["tpr"] == strictest["tpr"] == 1
