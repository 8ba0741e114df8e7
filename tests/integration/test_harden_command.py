"""Whole repairs, with tiny models."""

import json
import os
import runpy
import signal
from functools import partial
from statistics import fmean
from types import SimpleNamespace

import pytest

import stealthrl
from stealthrl.config import load_config
from stealthrl.models.hub import THRESHOLDS_FILE
from tests import tiny
from tests.commands import Command, rows
from tests.score_files import entry, write
from tests.user_functions import length

LENGTH = "python:tests.user_functions:length"


@pytest.fixture(scope="module")
def settings(tmp_path_factory, gpt2, encoder, classifier):
    folder = tmp_path_factory.mktemp("models")
    policy = tiny.plain_spoken_model(folder / "policy")
    return [
        *tiny.settings(policy),
        "reward={semantic_weight: 0, quality_weight: 0, fairness_weight: 0}",
        f"reward.detectors=[{{name: 'hf:{classifier}', min_words: 1}}]",
        f"semantic={{model: {encoder}, layer: 1, entailment_model: {tiny.leaning_judge(folder / 'screen', 20)}}}",
        f"quality.perplexity_model={gpt2}",
        f"evaluation.judge={tiny.leaning_judge(folder / 'the-judge', 21)}",
        "trainer={max_steps: 1, warm_start_steps: 0}",
        "rollout={draws: 1, word_swaps: false}",
        "scoring.dtype=float32",
        "harden={batch_size: 4, epochs: 8, learning_rate: 0.003, rewritten_texts: 30, attacked_texts: 12, best_of: 3}",
    ]


@pytest.fixture(scope="module")
def repair(tmp_path_factory, settings, classifier):
    """It is interrupted in its fine-tuning on Ray, and goes on in one process."""
    folder = tmp_path_factory.mktemp("repair")
    data, test = write(folder / "data.jsonl", tiny.labelled(tiny.TEXTS[:45])), tiny.labelled(tiny.TEXTS[45:])
    test = write(folder / "test.jsonl", [row | {"proficiency": len(row["text"].split()) % 2} for row in test])
    arguments = ["harden", "--detector", f"hf:{classifier}", "--data", data, "--out", folder / "out"]
    first = Command(*arguments, "--backend", "ray", settings=settings)
    assert "flags none of the AI texts" in first.wait_for("Step 2/")
    os.killpg(first.process.pid, signal.SIGINT)
    assert "--resume" in first.finish(130).stderr and first.processes() == []
    again = partial(Command, *arguments, "--resume", settings=settings)
    said, detector = again().finish().stderr, f"hf:{classifier}"
    return SimpleNamespace(out=folder / "out", said=said, again=again, data=data, test=test, detector=detector)


@pytest.fixture(scope="module")
def results(repair):
    """The same folder, resumed with --test. The old policy's figures are reported before the controls start."""
    command = repair.again("--test", repair.test)
    command.wait_for("Fine-tuning ")
    assert "policy" in {each["method"] for each in json.loads((repair.out / "results.json").read_text())["results"]}
    command.finish()
    return json.loads((repair.out / "results.json").read_text())


@pytest.fixture(scope="module")
def rounds(tmp_path_factory, settings, classifier):
    """Two rounds on four domains, killed in the second. Poets shout half of their words, so they look like AI."""
    folder, out = tmp_path_factory.mktemp("rounds"), tmp_path_factory.mktemp("rounds") / "out"
    pieces = [text[start : start + 40] for start in range(0, 300, 25) for text in tiny.TEXTS]
    data = [
        {
            "text": text.upper() if n % 2 else text,
            "label": ["human", "ai"][n % 2],
            "domain": "aaaaaaaabbbc"[n // 2 % 12],
        }
        for n, text in enumerate(pieces)
    ]
    poems = [{"text": f"{text[-45:-22].upper()}{text[-22:]}"} for text in tiny.TEXTS]
    files = ["--data", write(folder / "data.jsonl", data), "--human", write(folder / "poems.jsonl", poems)]
    quick = "harden={batch_size: 16, epochs: 2, learning_rate: 0.01, rewritten_texts: 10, held_out_documents: 20}"
    start = partial(
        Command, "harden", "--detector", f"hf:{classifier}", *files, "--out", out, settings=[*settings, quick]
    )
    first = start("--rounds", "2")
    first.wait_for("Round 2 of 2")
    first.process.kill()
    first.finish(-signal.SIGKILL)
    said = start("--resume").finish().stderr
    results = json.loads((out / "results.json").read_text())
    return SimpleNamespace(out=out, said=said, results=results, data=files[1])


def test_each_round_attacks_the_last_ones_detector_and_keeps_its_rewrites(rounds):
    assert rounds.said.count("Fine-tuning ") == 1
    entries = rounds.results["repair"]["rounds"]
    assert [each["policy"] for each in entries] == ["policy", "policy-2", "fresh-policy"]
    for each in entries:
        attacked = load_config(str(rounds.out / each["policy"] / "config.yaml")).reward.detectors
        assert [detector.name for detector in attacked] == [each["detector"]]
        tested = entry(rounds.results["results"], method=each["policy"], detector=each["detector"])
        assert each["faithful_evasion"] == tested["faithful_evasion"]["given"]
    assert entries[0]["tpr"] < entries[2]["tpr"] and entries[2]["detector"] == f"hf:{rounds.out}/detector"
    training = rows((rounds.out / "training.jsonl").read_text())
    assert {row["method"] for row in training} == {None, "policy", "policy-2"}
    assert "round 2" in (rounds.out / "rounds.svg").read_text()
    assert 'id="rounds"' in (rounds.out / "report.html").read_text()


def test_a_kind_of_writing_that_looks_like_ai_sets_the_allowance_and_weighs_more(rounds):
    offered = json.loads((rounds.out / "detector" / THRESHOLDS_FILE).read_text())
    assert offered["allowance"]["domains"] == ["b", "poems"] and offered["allowance"]["relative_tpr"]["0.05"] < 1
    card = (rounds.out / "detector/README.md").read_text()
    assert "left out b, poems," in card and str(rounds.out.parent.parent) not in card
    humans = [row for row in rows((rounds.out / "training.jsonl").read_text()) if row["label"] == "human"]
    poems, others = (fmean(r["weight"] for r in humans if (r["domain"] == "poems") == each) for each in (True, False))
    assert poems > 1.5 * others and "c" not in {row["domain"] for row in humans}
    assert "Keeping step " in rounds.said and list((rounds.out / "tuning/after/best").glob("*.zip"))


def test_it_goes_on_where_it_stopped(repair):
    assert "Training a policy" not in repair.said and ", after step " in repair.said
    steps = [row["step"] for row in rows((repair.out / "tuning/after/metrics.jsonl").read_text())]
    assert steps == list(range(1, len(steps) + 1))
    found = json.loads((repair.out / "results.json").read_text())
    before, after = (each["auroc"] for each in found["results"] if each["method"] == "none")
    assert before < 0.9 < after and found["repair"]["passed"] and "passes its own test" in repair.said
    assert "held-out documents" in (repair.out / "detector/README.md").read_text()


def test_the_training_set_has_the_rewrites_and_nothing_that_is_held_back(repair):
    training, held_back = (rows((repair.out / name).read_text()) for name in ("training.jsonl", "held_back.jsonl"))
    rewrites = [row for row in training if row["method"]]
    assert rewrites and {(row["label"], row["method"]) for row in rewrites} == {("ai", "policy")}
    assert not {row["id"] for row in training} & {row["id"] for row in held_back}
    assert sum(row["weight"] for row in training if row["label"] == "ai") == pytest.approx(len(training) / 2)
    calibrating = {row["text"] for row in rows((repair.out / "policy/human_rows.jsonl").read_text())}
    assert calibrating == {row["text"] for row in held_back if row["label"] == "human"}


def test_the_report_has_before_and_after_with_controls_and_both_fresh_attacks(repair, results):
    summary = results["repair"]
    assert list(summary["detectors"]) == ["before", "after", "without-rewrites", "held-out"]
    assert summary["detectors"]["after"] == f"hf:{repair.out}/detector" and summary["left_out"]["domain"] == "a"
    lines = {line["measure"]: line for line in summary["comparison"]}
    assert lines["Untouched AI text caught"]["before"] < 0.5 < lines["Untouched AI text caught"]["after"]
    for measure in ("AI text with typing errors caught", "Wrongly flagged, proficiency 1", "AI text caught, domain a"):
        assert lines[measure]["held-out_interval"]
    fresh = {name: lines[f"Faithful evasion by {name}"]["after"] for name in ("best-of-3", "fresh-policy")}
    assert fresh[summary["fresh_attack"]] == max(fresh.values())
    assert "weak attacker" in (repair.out / "report.html").read_text()
    assert "Faithful evasion by fresh-policy" in (repair.out / "detector/README.md").read_text()


def test_the_thresholds_are_those_that_were_tested_and_attacked(repair, results):
    name = results["repair"]["detectors"]["after"]
    offered = json.loads((repair.out / "detector" / THRESHOLDS_FILE).read_text())
    threshold, recommended = (offered[kind]["0.05"]["score"] for kind in ("overall", "recommended"))
    tested = entry(results["results"], method="none", detector=name)
    assert (tested["threshold"]["0.05"], tested["threshold"]["given"]) == (threshold, recommended)
    assert results["repair"]["comparison"][0]["after"] == tested["tpr"]["given"]
    attacked = json.loads((repair.out / "fresh-policy/calibration.json").read_text())["detectors"]
    assert attacked[name]["threshold"] == pytest.approx(threshold, abs=1e-4)
    old, fresh = (load_config(str(repair.out / run / "config.yaml")) for run in ("policy", "fresh-policy"))
    assert (old.trainer, old.rollout) == (fresh.trainer, fresh.rollout)


def test_a_repair_is_repaired_again_with_each_earlier_policy(repair, results, tmp_path):
    runs = ["--run", repair.out / "policy", "--run", repair.out / "fresh-policy"]
    detector = ["--detector", f"hf:{repair.out}/detector"]
    settings = ["harden={epochs: 1, rewritten_texts: 30}"]
    Command("harden", *detector, *runs, "--data", repair.data, "--out", tmp_path, settings=settings).finish()
    methods = {row["method"] for row in rows((tmp_path / "training.jsonl").read_text())}
    assert methods == {None, "policy:policy", "policy:fresh-policy"}


def test_a_repair_that_makes_things_worse_says_so_first_and_exits_with_3(repair, tmp_path):
    other = {"human": "ai", "ai": "human"}
    flipped = write(
        tmp_path / "flipped.jsonl", [r | {"label": other[r["label"]]} for r in tiny.labelled(tiny.TEXTS[45:])]
    )
    arguments = ["--data", repair.data, "--test", flipped, "--run", repair.out / "policy", "--out", tmp_path / "out"]
    quick = "controls: false, fresh_attack: false, rewritten_texts: 0, attacked_texts: 1"
    settings = [f"harden={{batch_size: 4, epochs: 4, learning_rate: 0.003, {quick}}}"]
    said = Command("harden", "--detector", repair.detector, *arguments, settings=settings).finish(3).stderr
    assert "\nThe repair fails its own test, so keep the old detector. In --test, it " in said
    assert "failed its own test" in (tmp_path / "out/detector/README.md").read_text()


def test_a_detector_without_weights_gets_a_wrapper_and_the_texts_that_it_gets_wrong(tmp_path):
    humans = [{"text": "word " * 10 + "x" * n + "\u2026", "label": "human"} for n in range(40)]
    of_ai = [{"text": "word " * count + "ai", "label": "ai"} for count in (30, 12, 11)]
    repaired = stealthrl.harden(length, humans + of_ai, out=tmp_path)
    wrapped = runpy.run_path(str(tmp_path / "normalised.py"))["normalised"](length)
    assert wrapped(["w\u200bord  word"]) == length(["word word"]) != length(["w\u200bord  word"])
    highest = repaired.thresholds["recommended"]["0.05"]["score"]
    assert highest == wrapped([humans[-1]["text"]])[0] > length([humans[-1]["text"]])[0] and repaired.passed is None
    mined = rows((tmp_path / "mined.jsonl").read_text())
    assert [row["text"] for row in mined] == [row["text"] for row in (humans[-1], humans[-2], of_ai[2], of_ai[1])]


@pytest.mark.parametrize(("words", "caught", "warns"), [(30, 3, False), (10, 0, True)])
def test_a_detector_without_weights_is_told_what_its_threshold_catches(tmp_path, caplog, words, caught, warns):
    humans = [{"text": "word " * 12 + "x" * (n + 1), "label": "human"} for n in range(40)]
    of_ai = [{"text": "word " * words + end, "label": "ai"} for end in "abc"]
    with caplog.at_level("INFO", "stealthrl"):
        stealthrl.harden(length, humans + of_ai, out=tmp_path)
    assert f"it catches {caught} of 3 AI texts" in caplog.text and ("no better than chance" in caplog.text) == warns


def test_a_detector_without_weights_gets_thresholds(tmp_path):
    humans = [{"text": "word " * 10 + "x" * n, "label": "human"} for n in range(40)]
    data = write(tmp_path / "humans.jsonl", humans)
    said = Command("harden", "--detector", LENGTH, "--data", data, "--out", tmp_path / "out").finish().stderr
    found = json.loads((tmp_path / "out" / THRESHOLDS_FILE).read_text())
    assert "no weights to tune" in said and not (tmp_path / "out/detector").exists()
    assert {target: each["score"] for target, each in found["overall"].items()} == {
        "0.05": length([humans[-3]["text"]])[0]
    }


def test_a_zero_shot_detector_is_tested_at_its_new_thresholds(tmp_path, gpt2):
    data, test = tiny.labelled(tiny.TEXTS[:45]), tiny.labelled(tiny.TEXTS[45:])
    files = ["--data", write(tmp_path / "data.jsonl", data), "--test", write(tmp_path / "test.jsonl", test)]
    settings = [f"evaluation.detectors=[{{name: likelihood, model: {gpt2}, min_words: 1}}]"]
    out = tmp_path / "out"
    said = Command("harden", "--detector", "likelihood", *files, "--out", out, settings=settings).finish().stderr
    offered = json.loads((out / THRESHOLDS_FILE).read_text())["overall"]["0.05"]
    tested = entry(json.loads((out / "results.json").read_text())["results"], method="none", detector="likelihood")
    assert "is a zero-shot detector" in said and offered["probability"] is None
    assert tested["threshold"]["0.05"] == offered["score"] and "as recommended" in said


def test_mistakes_are_refused_before_anything_is_written(tmp_path, classifier):
    data = [{"text": text, "label": ["human", "ai"][n % 2]} for n, text in enumerate(tiny.TEXTS)]
    few, one_label = write(tmp_path / "few.jsonl", data), write(tmp_path / "one.jsonl", data[::2])
    for arguments, reason in (
        (["--data", few], "too few human rows, 30"),
        (["--data", one_label], "no usable row labelled 'ai'"),
        (["--data", few, "--test", few], "tested on other texts"),
        (["--data", few, "--detector", "mage"], "--detector takes one value"),
    ):
        command = Command("harden", "--detector", f"hf:{classifier}", *arguments, "--out", tmp_path / "out")
        assert reason in command.finish(2).stderr and not (tmp_path / "out").exists()


def test_a_detector_that_has_learnt_from_other_rows_is_not_resumed(tmp_path, classifier):
    data, out = tiny.labelled(tiny.TEXTS), tmp_path / "out"
    for name in ("config.yaml", "kept/scores.jsonl", "tuning/after/checkpoints/step-00000001.zip"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).touch()
    write(out / "training.jsonl", data[:10])
    detector = f'reward.detectors=[{{name: "hf:{classifier}", min_words: 1}}]'
    arguments = ["--data", write(tmp_path / "data.jsonl", data), "--set", detector, "--out", out, "--resume"]
    assert "learnt from other rows" in Command("harden", "--detector", f"hf:{classifier}", *arguments).finish(2).stderr


def test_a_repair_of_a_repair_inherits_its_allowance_and_tests_it_with_that(rounds, tmp_path):
    quick = {"harden": {"epochs": 1, "rewritten_texts": 0}}
    detector = {"name": f"hf:{rounds.out}/detector", "min_words": 1}
    again = stealthrl.harden(detector, rounds.data, runs=rounds.out / "policy", out=tmp_path, overrides=quick)
    first = json.loads((rounds.out / "detector" / THRESHOLDS_FILE).read_text())
    assert again.thresholds["allowance"] == first["allowance"] and not (tmp_path / "tuning/allowance-1").exists()
    tested = entry(again.evaluation.results, method="none", detector=detector["name"])
    assert tested["threshold"]["given"] == pytest.approx(first["recommended"]["0.05"]["score"], abs=0.5)
