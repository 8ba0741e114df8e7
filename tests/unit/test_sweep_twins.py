"""Runs of a sweep that differ only in how they learn share what is measured before the first step."""

import json
import shutil

import pytest

import stealthrl
from stealthrl.sweeps.definition import load_sweep
from stealthrl.sweeps.folder import SweepFolder
from stealthrl.training import session
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.validation import Validator
from tests import tiny


@pytest.mark.parametrize(
    ("variation", "overrides", "is_shared"),
    [
        ("trainer.kl_beta=0,1", [], True),
        ("reward.mode=faithful,composite", [], True),
        ("seed=0,1", [], False),
        ("rollout.temperature=0.5,1", [], False),
        ("reward.detectors=[[likelihood], [lrr]]", [], False),
        ("reward.detector_weight=0,1", [], False),
        ("trainer.kl_beta=0,1", ["reward.detectors=[python:tests.user_functions:last_number]"], False),
    ],
)
def test_which_runs_start_alike(tmp_path, variation, overrides, is_shared):
    one, other = SweepFolder(tmp_path).runs(load_sweep(None, [variation], overrides=overrides))
    assert one.starts_like(other) == is_shared


def test_a_run_that_shares_its_start_ends_as_it_would_alone(policy, gpt2, encoder, judge, tmp_path, monkeypatch):
    detector = tiny.encoder(tmp_path / "detector", ["human", "ai"])
    overrides = [
        *tiny.settings(policy),
        f"reward={{detectors: [{{name: 'hf:{detector}', min_words: 1}}]}}",
        f"semantic={{model: {encoder}, layer: 1, entailment_model: {judge}}}",
        f"quality.perplexity_model={gpt2}",
        "validation.sources=2",
        "trainer.max_steps=1",
    ]
    options = {"data": tiny.labelled(tiny.TEXTS), "backend": "local"}
    alone = tmp_path / "alone"
    stealthrl.train(out=alone, overrides=[*overrides, "reward.mode=faithful"], **options)

    versions, validate = [], Validator.__call__
    monkeypatch.setattr(Validator, "__call__", lambda self, one: versions.append(one.version) or validate(self, one))
    set_ups, set_up = [], session.set_up_run
    monkeypatch.setattr(session, "set_up_run", lambda *given: set_ups.append(given) or set_up(*given))
    vary, out = {"reward.mode": ["composite", "faithful"]}, tmp_path / "sweep"
    second = stealthrl.sweep(vary=vary, out=out, overrides=overrides, **options)["arms"][1]["runs"][0]["folder"]
    assert versions == [0, 1, 1] and len(set_ups) == 1
    for name in ("calibration.json", "split.jsonl", "validation.jsonl", "samples.jsonl"):
        assert (out / second / name).read_text() == (alone / name).read_text()
    assert json.loads((alone / "calibration.json").read_text())["detectors"]
    assert RunFolder(out / second).read_policy().weights == RunFolder(alone).read_policy().weights

    # On a machine that scores otherwise, a run measures its own start.
    file = out / "runs/mode-composite/seed-0/calibration.json"
    stored = json.loads(file.read_text())
    for own in stored["detectors"].values():
        own["spot_checks"] = [score + 1 for score in own["spot_checks"]]
    file.write_text(json.dumps(stored))
    shutil.rmtree(out / second)
    stealthrl.sweep(out=out, resume=True, backend="local")
    assert versions[3:] == [0, 1] and len(set_ups) == 2
