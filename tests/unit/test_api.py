"""The Python API, on the local backend."""

import asyncio
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch

import stealthrl
from actors.workers import LearnerActor, RolloutActor
from stealthrl import RunError, UserError
from stealthrl.attacks.edits import EDITS
from stealthrl.training.run_folder import RunFolder
from tests import tiny
from tests.commands import CHECKOUT, light, rows
from tests.score_files import entry, write

ROWS = [
    {"text": text.upper() if n % 3 == 0 else text, "label": "ai" if n % 3 == 0 else "human", "group": None}
    for n, text in enumerate(tiny.TEXTS)
]
LENGTH = "python:tests.user_functions:length"


def shouting(texts):
    return [sum(map(str.isupper, text)) / len(text) for text in texts]


def audit(data=ROWS, detector=shouting, **options):
    return stealthrl.evaluate(data=data, detectors=[detector], methods=["none"], **options)


def test_importing_it_and_evaluating_a_function_need_neither_torch_nor_ray():
    program = """
import sys, stealthrl
assert not {"numpy", "pydantic"} & set(sys.modules)
data = [{"text": "word " * (10 + n), "label": "ai" if n > 40 else "human"} for n in range(50)]
print(stealthrl.evaluate(data, detectors=lambda texts: map(len, texts), methods="none").results[0]["auroc"])
assert not {"torch", "ray", "transformers"} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1.0\n"


def test_a_path_rows_and_a_frame_give_the_results_of_the_command_and_write_nothing(tmp_path, monkeypatch):
    file = write(tmp_path / "data.jsonl", ROWS)
    light("evaluate", "--data", file, "--method", "none", "--detector", LENGTH, "--out", tmp_path / "out").finish()
    expected = json.loads((tmp_path / "out/results.json").read_text())["results"]
    monkeypatch.syspath_prepend(CHECKOUT)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for data in (file, [tmp_path / "data.jsonl"], ROWS, iter(ROWS), pandas.DataFrame(ROWS), stealthrl.read(file)):
        assert audit(data, LENGTH).results == expected
    assert list((tmp_path / "empty").iterdir()) == []
    assert stealthrl.read(file) == rows(light("data", file).finish().stdout)


def test_a_result_is_a_table_and_a_report(tmp_path):
    hostile = [ROWS[1] | {"text": '"></iframe><script>ALERT(1)</script> AND SO ON, AND SO ON, AND SO ON, OK'}, *ROWS]
    found = audit(hostile, out=tmp_path, thresholds={"callable:shouting": 0.5})
    stored = pandas.read_csv(tmp_path / "results.csv")
    assert list(found.to_pandas()) == list(stored) and found.to_pandas()["tpr@given"].tolist() == [1]
    assert found.to_pandas()["auroc_low"][0] == pytest.approx(stored["auroc_low"][0])
    assert found.to_html() == audit(hostile, thresholds=["0.5"]).to_html()
    assert "&amp;lt;script&amp;gt;ALERT" in found._repr_html_() and found._repr_html_().count("</iframe>") == 1
    assert repr(found).startswith("callable:shouting\n") and "Catches: 100%" in repr(found)
    assert stealthrl.Evaluation.load(tmp_path).samples == found.samples == audit(hostile).samples


def test_a_closure_is_never_taken_for_another_of_its_name(tmp_path):
    def signed(sign):
        return lambda texts: sign * np.array(shouting(texts))

    assert audit(detector=signed(1), out=tmp_path).results[0]["auroc"] == 1
    assert audit(detector=signed(-1), out=tmp_path, resume=True).results[0]["auroc"] == 0
    both = stealthrl.evaluate(ROWS, detectors=[signed(1), signed(-1)], methods="none")
    assert [(each["detector"], each["auroc"]) for each in both.results] == [
        ("callable:lambda", 1),
        ("callable:lambda-2", 0),
    ]


def test_score_gives_a_number_or_none_for_each_text():
    texts = ["A " * 10, "Too short.", ""]
    assert (
        stealthrl.score(texts, shouting)
        == stealthrl.score(pandas.Series(texts), partial(shouting))
        == [0.5, None, None]
    )
    assert stealthrl.score([], shouting) == []
    own = {"function": shouting, "name": "mine", "scale": "probability", "min_words": 3}
    assert stealthrl.score([{"Essay": "A B C "}], [shouting, own]) == [{"callable:shouting": None, "callable:mine": 0}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audit([{"text": "A", "label": "robot"}]), "data, row 1: 'label' must be"),
        (lambda: audit([ROWS[0], "text"]), "data, row 2: a row must be a dict"),
        (lambda: audit([]), "data is empty"),
        (lambda: audit({"text": ["A"]}), "takes a path, a list of paths, a list of dicts or a DataFrame"),
        (lambda: audit(detector=3), "A detector is a name, a callable or a dict"),
        (lambda: audit(detector={"function": 3}), "must be callable"),
        (lambda: audit(detector="callable:gone"), "Pass it to the API again"),
        (lambda: audit(backend="spark"), "no backend 'spark'"),
        (lambda: audit(config={"seed": 1}), "as `overrides`"),
        (lambda: audit(overrides={"evaluation.resample": 200}), "Did you mean 'evaluation.resamples'"),
        (lambda: audit(resume=True), "needs --out"),
        (lambda: stealthrl.score(["A", None], shouting), "Text 2: 'text' must be a string"),
        (lambda: stealthrl.score("word " * 60, shouting), "put it in a list"),
        (lambda: stealthrl.load_run(CHECKOUT / "tests/stored/format-1/evaluation"), "not a run folder"),
        (lambda: stealthrl.Evaluation.load("tests"), "no results.json"),
    ],
)
def test_a_mistake_raises_the_projects_own_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize(
    "reply",
    [0.5, None, [None], [[0.2, 0.8]], [{"score": 0.5}], {0: 0.5}, {0.5}, ["0.5"], "1", pandas.DataFrame([[0.5]])],
    ids=str,
)
def test_a_reply_that_is_no_number_for_each_text_is_refused(reply):
    with pytest.raises(RunError, match="it must return a list with a number for each text, and returned"):
        stealthrl.score(tiny.TEXTS[:1], lambda texts: reply)


@pytest.mark.parametrize(
    "form", [tuple, np.array, pandas.Series, lambda s: torch.tensor(s, requires_grad=True)[:, None]]
)
def test_scores_may_come_in_any_ordered_form(form):
    assert stealthrl.score(tiny.TEXTS[:2], lambda texts: form([0.5] * len(texts))) == [0.5, 0.5]


def test_a_function_that_sorts_its_texts_gets_them_one_by_one():
    def sorts(texts):
        texts.sort(key=len, reverse=True)
        return list(map(len, texts))

    assert stealthrl.score(tiny.TEXTS[:5], sorts) == list(map(len, tiny.TEXTS[:5]))


def test_resuming_without_the_data_never_replaces_its_results_with_the_samples(tmp_path):
    before = audit(out=tmp_path / "own").summary
    with pytest.raises(UserError, match="needs that --data again"):
        audit(None, out=tmp_path / "own", resume=True)
    assert stealthrl.Evaluation.load(tmp_path / "own").summary == before
    assert audit(None, out=tmp_path / "sample").summary == audit(None, out=tmp_path / "sample", resume=True).summary


@pytest.mark.parametrize(("scale", "taken"), [("log_odds", "score"), ("probability", "probability")])
def test_a_functions_new_threshold_is_offered_on_the_scale_that_evaluate_takes(scale, taken, tmp_path):
    humans = [{"text": "word " * 10 + "x" * n, "label": "human"} for n in range(40)]
    own = {"function": lambda texts: [len(text) / 100 for text in texts], "scale": scale}
    offered = stealthrl.harden(own, humans, out=tmp_path).thresholds["overall"]["0.05"]
    assert (offered["probability"] is None) == (scale == "log_odds") and offered[taken] == pytest.approx(0.87)
    found = audit([*humans, ROWS[0] | {"text": "word " * 19}], own, thresholds=offered[taken] + 1e-9)
    assert found.results[0]["achieved_fpr"]["given"] == 0.05


def test_a_function_that_exits_does_not_end_the_program():
    with pytest.raises(RunError, match=r"sys.exit\(0\)"):
        audit(detector=lambda texts: sys.exit(0))


def test_it_works_beside_a_running_event_loop_and_off_the_main_thread():
    threads = set()

    def detector(texts):
        threads.add(threading.current_thread())
        return shouting(texts)

    async def cell():
        return audit(detector=detector).results[0]["auroc"]

    handler = signal.getsignal(signal.SIGINT)
    assert asyncio.run(cell()) == 1 and threads == {threading.current_thread()}
    with ThreadPoolExecutor() as pool:
        assert pool.submit(audit).result().results[0]["auroc"] == 1
    assert signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_breaks_off_a_function_that_hangs_and_training_saves_its_step(policy, tmp_path):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    folder = RunFolder(tmp_path)

    def hangs_in_step_3(texts):
        if len(folder.metric_rows()) == 2:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            time.sleep(600)
        return [len(text) for text in texts]

    settings = [*tiny.settings(policy), "reward={semantic_weight: 0, quality_weight: 0}", "trainer.max_steps=4"]
    train = partial(stealthrl.train, overrides=settings, out=tmp_path, backend="local")
    with pytest.raises(KeyboardInterrupt):
        train(ROWS[:1], detectors={"function": hangs_in_step_3, "name": "own", "min_words": 1})
    assert folder.saved_step() == 2
    with pytest.raises(UserError, match="Pass it to the API again"):
        train(resume=True)
    run = train(resume=True, detectors={"function": lambda texts: map(len, texts), "name": "own"})
    assert run.to_pandas()["step"].tolist() == [1, 2, 3, 4] and stealthrl.load_run(tmp_path) == run


def test_a_run_is_trained_used_and_its_models_are_freed(policy, gpt2, encoder, judge, tmp_path):
    def models():
        gc.collect()
        return sum(type(each).__name__.endswith(("ForCausalLM", "Classification")) for each in gc.get_objects())

    before, own = models(), {"function": shouting, "min_words": 1}
    settings = [
        *tiny.settings(policy),
        f"semantic={{model: {encoder}, layer: 1}}",
        f"quality.perplexity_model={gpt2}",
        f"evaluation={{judge: {judge}, best_of: 2}}",
        "trainer.max_steps=2",
    ]
    data = [row | {"text": row["text"][:40]} for row in ROWS]
    run = stealthrl.train(pandas.DataFrame(data), detectors=own, overrides=settings, out=tmp_path, backend="local")
    assert run.adapter == tmp_path / "adapter" and len(run.metrics) == 2 and "<iframe" in run._repr_html_()

    found = stealthrl.evaluate(data, detectors=own, runs=run)
    assert [each["method"] for each in found.results] == ["none", "untrained", "policy", "best-of-n", *EDITS]
    assert entry(found.results, method="policy")["relation"] == "trained against"
    evaluated = [row for row in found.samples if row["method"] == "policy"]
    made = stealthrl.paraphrase([row["text"] for row in data], run=run)[::3]
    assert [row["text"] for row in made] == [row["text"] for row in evaluated]
    verdicts = stealthrl.judge(made, entailment=True, overrides={"evaluation.judge": judge})
    for verdict, row in zip(verdicts, evaluated, strict=True):
        assert verdict.pop("entailment") == pytest.approx(row["entailment"], abs=1e-5)
        assert verdict == {key: row[key] for key in ("id", "faithful", "strict", "reasons")}
    assert models() == before


def test_a_repair_names_a_detector_that_score_takes(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT / "tests/stored/format-1")
    detector, data = {"name": f"hf:{classifier}", "min_words": 1}, pandas.DataFrame(tiny.labelled(tiny.TEXTS))
    repair = stealthrl.harden(
        detector, data, runs="run", out=tmp_path, overrides={"harden": {"epochs": None, "batch_size": 64}}
    )
    assert "epochs: 4" in (tmp_path / "config.yaml").read_text()
    scored = [row for row in repair.evaluation.samples if row["method"] == "none"]
    again = stealthrl.score([row["text"] for row in scored], {"name": repair.detector, "min_words": 1})
    assert again == pytest.approx([row["scores"][repair.detector] for row in scored], abs=1e-4)
    assert repair.thresholds == json.loads((tmp_path / "detector/stealthrl_thresholds.json").read_text())


def test_a_sweep_in_one_process(policy, tmp_path):
    settings = [*tiny.settings(policy), tiny.ONLY_CUSTOM, "reward.custom=examples.keep_length:reward"]
    options = {"overrides": [*settings, "trainer.max_steps=1"], "out": tmp_path, "backend": "local"}
    summary = stealthrl.sweep(vary={"trainer.kl_beta": [0, 0.5]}, data=ROWS[:1], **options)
    assert [(arm["settings"], arm["finished_seeds"]) for arm in summary["arms"]] == [
        ({"trainer.kl_beta": each}, 1) for each in (0, 0.5)
    ]


def test_an_edited_module_is_imported_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("edited.py").write_text("from edited_sign import SIGN\ndetect = lambda own: [SIGN * t.isupper() for t in own]")
    for sign, auroc in (("1", 1), ("-1", 0)):
        Path("edited_sign.py").write_text(f"SIGN = {sign}")
        assert audit(detector="python:edited:detect", out="out", resume=not auroc).results[0]["auroc"] == auroc


def test_a_model_that_cannot_load_raises_the_projects_own_error(classifier, tmp_path):
    damaged = shutil.copytree(classifier, tmp_path / "damaged")
    os.truncate(damaged / "model.safetensors", 100)
    with pytest.raises(RunError, match="SafetensorError"):
        stealthrl.score(tiny.TEXTS[:1], f"hf:{damaged}")


def test_a_worker_that_is_loading_when_another_fails_is_closed_only_afterwards(policy, tmp_path, monkeypatch):
    events = []

    def load_slowly(self, config):
        time.sleep(0.3)
        events.append("loaded")
        return "stub"

    monkeypatch.setattr(LearnerActor, "load", lambda *_: 1 / 0)
    monkeypatch.setattr(RolloutActor, "load", load_slowly)
    monkeypatch.setattr(RolloutActor, "close", lambda self: events.append("closed"))
    settings = [*tiny.settings(policy), tiny.ONLY_CUSTOM, "reward.custom=examples.keep_length:reward"]
    with pytest.raises(RunError, match="ZeroDivisionError"):
        stealthrl.train(ROWS[:1], overrides=settings, out=tmp_path, backend="local")
    assert events in (["loaded", "closed"], ["closed"])


def test_a_run_against_a_function_is_explained_from_anywhere_and_leaves_torchs_seed(policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own, state = {"function": shouting, "min_words": 1}, torch.get_rng_state()
    settings = [*tiny.settings(policy), "reward={semantic_weight: 0, quality_weight: 0}", "trainer.max_steps=1"]
    run = stealthrl.train(ROWS[:1], detectors=own, overrides=settings, out="run", backend="local")
    assert torch.equal(torch.get_rng_state(), state)
    monkeypatch.chdir(CHECKOUT)
    explained = stealthrl.reward(run.folder / "samples.jsonl", run=run, detectors=own)
    assert np.mean([row["reward"] for row in explained]) == pytest.approx(run.metrics[0]["reward"], abs=1e-6)
    assert [row["terms"] for row in explained] == [row["terms"] for row in RunFolder(run.folder).sample_rows()]
    assert [row["reasons"] for row in explained] == [row["reasons"] for row in RunFolder(run.folder).sample_rows()]
