"""Whole evaluations on both backends, with tiny models."""

import json
import os
import re
import shutil
import signal
from types import SimpleNamespace

import pytest

import stealthrl
from actors.engines.transformers_engine import TransformersEngine
from reward_serving.scorers.scorer import Scorer
from stealthrl.attacks.edits import EDITS
from stealthrl.config import BUILT_IN
from stealthrl.models.hub import pin
from stealthrl.records import Pair, Prompt, Record
from stealthrl.rewriting import rewrite_seeds
from stealthrl.scoring.specs import judge_spec
from stealthrl.stages import training_stage
from stealthrl.training.run_folder import RunFolder
from tests import tiny
from tests.commands import WITHOUT_RAY, Command, rows
from tests.local_parts import SOURCES, LocalParts
from tests.score_files import assert_holds, entry, evaluate_scores, said, write

LENGTH, TOUCHY = "python:tests.user_functions:length", "python:tests.user_functions:touchy"
AI = [Record(f"ai-{n}", text[:90], "ai") for n, text in enumerate(tiny.TEXTS[10:16])] + [SOURCES[4]]
HUMAN = [{"id": f"h-{n}", "text": text[: 30 + n], "label": "human"} for n, text in enumerate(tiny.TEXTS[20:60])]


def options(name, values):
    return [part for value in values for part in (name, value)]


def read(folder):
    return json.loads((folder / "results.json").read_text()), rows((folder / "samples.jsonl").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory, policy, gpt2, encoder, judge):
    config = tiny.config(
        policy,
        f"reward.detectors=[{{name: '{LENGTH}', min_words: 1}}]",
        f"semantic={{model: {encoder}, layer: 1}}",
        f"quality.perplexity_model={gpt2}",
        f"evaluation={{judge: {judge}, best_of: 3}}",
        f"evaluation.detectors=[{{name: lrr, model: {gpt2}, min_words: 1}}, {{name: entropy, model: {gpt2}}}]",
        "scoring.share_models=true",
    )
    config = pin(config, training_stage(config).models)
    parts = LocalParts(
        tiny.config(policy, tiny.ONLY_CUSTOM, "trainer.max_steps=3"), lambda text: {"score": text.count("e")}
    )
    folder = RunFolder(tmp_path_factory.mktemp("run"))
    folder.write_inputs(config, SOURCES)
    folder.save(parts.train()[-1].state, config)
    data = [{"id": row.id, "text": row.text, "label": "ai", "topic": "a"} for row in AI] + HUMAN
    file = write(tmp_path_factory.mktemp("data") / "data.jsonl", data)
    return SimpleNamespace(folder=folder, config=config, engine=TransformersEngine(config, "cpu"), data=file)


@pytest.fixture(scope="module")
def evaluation(run, tmp_path_factory):
    """It is interrupted once it has its rewrites, and goes on."""
    folder = tmp_path_factory.mktemp("evaluation")
    theirs = write(folder / "theirs.jsonl", [{"id": "ai-0", "text": AI[0].text}, {"id": "ai-1", "text": ""}])
    arguments = ["evaluate", "--data", run.data, "--run", run.folder.path, "--rewrites", theirs, "--by", "topic"]
    first = Command(*arguments, "--backend", "ray", "--out", folder / "out")
    first.wait_for("The report so far")
    interim, _ = read(folder / "out")
    first.wait_for("Scoring")
    os.killpg(first.process.pid, signal.SIGINT)
    assert "--resume" in first.finish(130).stderr and first.processes() == []
    second = Command(*arguments, "--backend", "ray", "--out", folder / "out", "--resume").finish()
    results, samples = read(folder / "out")
    return SimpleNamespace(
        arguments=arguments, out=folder / "out", command=second, results=results, samples=samples, interim=interim
    )


def texts_by(samples, method):
    return [row["text"] for row in samples if row["method"] == method]


def test_it_goes_on_without_rewriting_again_and_leaves_no_process(evaluation):
    assert "Rewriting" not in evaluation.command.stderr and "with lrr+entropy" in evaluation.command.stderr
    assert evaluation.command.stdout == "" and evaluation.command.processes() == []


def test_the_edits_are_reported_before_a_language_model_is_loaded(evaluation):
    interim, final = evaluation.interim, evaluation.results
    assert (interim["pending"], final["pending"]) == (["untrained", "policy", "best-of-n", "theirs"], [])
    assert 'Still to run: "untrained", "policy"' in interim["finding"][0]
    assert {each["method"] for each in interim["results"]} == {"none", *EDITS}
    assert all(each in final["results"] for each in interim["results"] if each["method"] in EDITS)


def test_language_models_rewrite_a_sample_and_a_failure_of_theirs_costs_no_result(run, tmp_path):
    def fails_on_rewrites(texts):
        assert known.issuperset(texts) or is_mended, "no such text"
        return list(map(len, texts))

    def evaluate(**options):
        detector, settings = {"function": fails_on_rewrites, "min_words": 1}, ["evaluation.rewritten_texts=3"]
        arguments = {"methods": "untrained", "runs": run.folder.path, "require": "auroc>=0", "out": tmp_path}
        return stealthrl.evaluate(run.data, detectors=[detector], overrides=settings, **arguments, **options)

    known, is_mended = {row["text"] for row in stealthrl.read(run.data)}, False
    with pytest.raises(stealthrl.RunError, match="no such text"):
        evaluate()
    assert stealthrl.Evaluation.load(tmp_path).passed is None  # An unfinished audit never passes.
    is_mended = True
    found = evaluate()  # Nor does it block the next try.
    assert found.passed and len(texts_by(found.samples, "untrained")) == 3
    assert said(found.summary, "a random sample of 3 of the 7 AI texts")

    is_mended, before = False, {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    with pytest.raises(stealthrl.RunError):
        evaluate(resume=True)
    assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before


def test_both_backends_give_the_same_results(evaluation, tmp_path):
    Command(*evaluation.arguments, "--out", tmp_path, program=WITHOUT_RAY).finish()
    assert_holds(list(read(tmp_path)), [evaluation.results, evaluation.samples], tolerance=1e-5)


def test_each_method_rewrites_the_ai_texts_in_its_own_way(run, evaluation):
    prompts = [Prompt(row, rewrite_seeds(row, seed=0, count=3)) for row in AI]
    untrained, trained = (
        [[one.text for one in group.completions] for group in run.engine.sample(prompts, adapter)]
        for adapter in (None, run.folder.read_policy())
    )
    samples = evaluation.samples
    assert texts_by(samples, "none") == [row.text for row in AI] + [row["text"] for row in HUMAN]
    assert texts_by(samples, "untrained") == [group[0] for group in untrained]
    assert texts_by(samples, "policy") == [group[0] for group in trained] != texts_by(samples, "untrained")
    assert texts_by(samples, "best-of-n") == [min(filter(None, group), key=len) for group in untrained]
    assert texts_by(samples, "theirs") == [AI[0].text, ""]
    assert [row["faithful"] for row in samples if row["method"] == "homoglyph"] == [False] * len(AI)


def test_samples_hold_the_scorers_own_answers(run, evaluation):
    copied, empty = (row for row in evaluation.samples if row["method"] == "theirs")
    assert (copied["bertscore"], copied["copy_rate"]) == pytest.approx((1, 1), abs=1e-5)
    assert (set(empty["scores"].values()), empty["faithful"], empty["strict"]) == ({None}, False, False)

    made = [row for row in evaluation.samples if row["method"] == "policy"]
    verdicts = Scorer(judge_spec(run.config), "cpu").score([Pair(row["source"], row["text"]) for row in made])
    assert [row["entailment"] for row in made] == pytest.approx([each["entailment"] for each in verdicts], abs=1e-4)
    assert [row["scores"][LENGTH] for row in made] == [len(row["text"]) / 100 for row in made]
    result = entry(evaluation.results["results"], method="policy", detector="lrr")
    made = [row for row in made if row["id"] != SOURCES[4].id]  # The policy was trained on it.
    for name in ("bertscore", "entailment", "flesch"):
        assert result[name] == pytest.approx(sum(row[name] for row in made) / len(made))
        assert result[f"{name}_interval"][0] <= result[name] <= result[f"{name}_interval"][1]


def test_results_say_what_could_flatter(evaluation):
    results = evaluation.results
    relations = {each["detector"]: each["relation"] for each in results["results"] if each["method"] == "policy"}
    assert relations == {LENGTH: "trained against", "lrr": "related", "entropy": "related"}
    assert results["runs"][0]["training_overlap"] == 1 and said(results, "of 47 tested texts, 1 shares a")
    assert said(results, "There are no rates at 1%") and said(results, "were cut off")
    assert entry(results["slices"], value="a", method="none", detector=LENGTH)["tpr_count"]["0.05"] == len(AI)
    assert "Trained paraphraser" in (evaluation.out / "report.html").read_text()


def test_a_new_detector_costs_only_its_own_scoring(evaluation, tmp_path):
    out = shutil.copytree(evaluation.out, tmp_path / "out")
    detectors = options("--detector", ["lrr", LENGTH, "roberta-base-openai-detector"])
    command = Command(*evaluation.arguments, *detectors, "--out", out, "--resume").finish()
    assert set(re.findall(r"(?:Scoring|Rewriting).* with (.*)\.", command.stderr)) == {"roberta-base-openai-detector"}
    results, _ = read(out)
    for wanted in ({"method": "policy", "detector": "lrr"}, {"method": "best-of-n", "detector": LENGTH}):
        assert entry(results["results"], **wanted) == entry(evaluation.results["results"], **wanted)


def test_judged_rows_with_a_score_give_the_same_figures(run, evaluation, tmp_path):
    judged = rows(Command("paraphrase", run.data, "--run", run.folder.path, "--judge").finish().stdout)
    unseen = [row for row in judged if (row["id"], row["method"]) != (SOURCES[4].id, "policy")]
    scores = evaluate_scores(tmp_path, [row | {"score": len(row["text"]) / 100} for row in unseen], by=["topic"])
    ours = entry(evaluation.results["results"], method="policy", detector=LENGTH)
    theirs = entry(scores["results"], method="policy")
    for key in ("auroc", "tpr", "achieved_fpr", "faithful_evasion", "strict_evasion", "tpr_interval"):
        assert theirs[key] == ours[key]
    assert ours["faithful_evasion_count"]["0.05"] > 0
    verdicts = [
        [(row["text"], row["faithful"]) for row in each if row["method"] == "policy"]
        for each in (judged, evaluation.samples)
    ]
    assert verdicts[0] == verdicts[1]


def test_without_human_rows_the_shipped_thresholds_stand_in(tmp_path):
    name = "roberta-base-openai-detector"
    Command(
        "evaluate", "--method", "none", "--detector", name, "--threshold", f"{name}=0.5", "--out", tmp_path
    ).finish()
    results, samples = read(tmp_path)
    (result,), shipped = results["results"], BUILT_IN[name].thresholds
    assert result["threshold"] == {"0.01": shipped[0.01], "0.05": shipped[0.05], "given": 0}
    assert result["tpr"]["0.05"] == sum(row["scores"][name] > shipped[0.05] for row in samples) / 12
    assert (result["auroc"], result["achieved_fpr"]["0.05"], result["relation"]) == (None, None, "held out")
    assert results["verdicts"][1]["threshold"] == pytest.approx(0.9389, abs=1e-4)
    assert "shipped thresholds stand in" in (tmp_path / "report.html").read_text()


def test_a_failed_score_is_never_taken_for_one(tmp_path):
    data = write(tmp_path / "data.jsonl", [{"text": word * 10, "label": "ai"} for word in ("fine ", "raise ")])
    command = Command("evaluate", "--data", data, "--method", "none", "--detector", TOUCHY, "--out", tmp_path / "out")
    assert f"Scorer '{TOUCHY}' failed on the text 'raise raise" in command.finish(1).stderr
    assert not (tmp_path / "out/results.json").exists() and command.processes() == []


def test_a_training_run_is_not_taken_for_an_evaluation(run):
    before = run.folder.config.read_bytes()
    assert "belongs to `stealthrl train`" in Command("evaluate", "--resume", "--out", run.folder.path).finish(2).stderr
    assert run.folder.config.read_bytes() == before
