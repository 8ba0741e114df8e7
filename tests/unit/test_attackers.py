"""A weak paraphraser is never offered as evidence that a detector is robust."""

import pytest

import stealthrl
from stealthrl.config import load_config
from stealthrl.evaluation.attackers import Attacker
from stealthrl.hardening.plan import RepairPlan
from stealthrl.training.run_folder import RunFolder
from tests import tiny
from tests.user_functions import length

DETECTOR = "roberta-base-openai-detector"


def run_of(folder, preset, *overrides):
    run = RunFolder(folder)
    folder.mkdir(parents=True)
    run.write_config(load_config(preset, overrides))
    return run


@pytest.mark.parametrize(
    ("preset", "overrides", "is_weak"),
    [("demo", [], True), ("cpu", [], False), ("cpu", [tiny.ONLY_CUSTOM, "reward.custom=own:reward"], True)],
)
def test_a_short_run_and_one_against_no_detector_are_weak(tmp_path, preset, overrides, is_weak):
    assert Attacker.of(run_of(tmp_path / "run", preset, *overrides)).is_weak == is_weak


def test_a_run_that_was_stopped_counts_the_steps_that_it_took(tmp_path):
    run = run_of(tmp_path / "run", "cpu", "trainer.groups_per_step=2", "rollout.group_size=4")
    run.metrics.write_text('{"step": 1}\n{"step": 2}\n')
    assert str(Attacker.of(run)).endswith(f"trained against {DETECTOR} on 16 samples") and Attacker.of(run).is_weak


@pytest.mark.parametrize(("methods", "passed"), [(["untrained"], False), (["untrained", "whitespace"], True)])
def test_an_untrained_model_is_called_weak_and_alone_meets_no_requirement(
    policy, encoder, gpt2, judge, methods, passed
):
    models = [
        f"semantic={{model: {encoder}, layer: 1}}",
        f"quality.perplexity_model={gpt2}",
        f"evaluation.judge={judge}",
    ]
    found = stealthrl.evaluate(
        [{"text": text, "label": "ai"} for text in tiny.TEXTS[:3]],
        detectors=[{"function": length, "min_words": 1}],
        thresholds={"callable:length": -1},
        methods=methods,
        require="evasion<=1",
        overrides=[*tiny.settings(policy), *models],
    )
    assert found.passed is passed
    assert ("Only a weak paraphraser was tried" in repr(found)) is not passed
    assert "no evidence that a detector is robust" in repr(found)
    assert [(each["method"], each["is_weak"]) for each in found.summary["attackers"]] == [("untrained", True)]


def test_a_repair_trains_the_cpu_preset_unless_its_config_names_a_policy(tmp_path):
    def trained(config, *overrides):
        return RepairPlan(DETECTOR, {}, config and str(config), overrides).config

    (tmp_path / "tuning.yaml").write_text("harden: {rewritten_texts: 7}")
    (tmp_path / "policy.yaml").write_text("trainer: {max_steps: 7}")
    assert trained(None) == load_config("cpu")
    assert trained(tmp_path / "tuning.yaml") == load_config("cpu", ["harden.rewritten_texts=7"])
    assert trained(None, "trainer.max_steps=7") == load_config("cpu", ["trainer.max_steps=7"])
    assert trained("demo") == load_config("demo")
    assert trained(tmp_path / "policy.yaml").model == load_config().model


def test_a_resumed_repair_keeps_the_policy_that_it_began(tmp_path):
    run_of(tmp_path / "policy", "demo")
    assert RepairPlan(DETECTOR, {}, None, (), tmp_path).config.model == load_config("demo").model
