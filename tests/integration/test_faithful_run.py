"""A run with the faithful reward, calibration and validation, and `stealthrl reward` on its samples."""

import json
import struct
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from tensorboardX.proto.event_pb2 import Event

from stealthrl.scoring.thresholds import Calibrated
from stealthrl.training.run_folder import RunFolder
from tests import tiny
from tests.commands import Command, rows

DETECTOR = "python:tests.user_functions:last_number"


@pytest.fixture(scope="module")
def run(tmp_path_factory, policy, gpt2, encoder, judge):
    """It is stopped after two steps, and resumed for a third."""
    folder = tmp_path_factory.mktemp("faithful")
    human = [{"text": f"A person wrote {score}", "label": "human"} for score in range(40)]
    ai = [{"text": f"A model wrote {score}", "label": "ai"} for score in range(20, 80)]
    (folder / "data.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in human + ai))
    settings = [
        *tiny.settings(policy),
        f"reward={{mode: faithful, detectors: [{{name: '{DETECTOR}', min_words: 1}}]}}",
        f"semantic={{model: {encoder}, layer: 1, entailment_model: {judge}}}",
        f"quality.perplexity_model={gpt2}",
        "data.flagged_only=true",
        "validation={sources: 3, every_steps: 2}",
        "trainer.max_steps=2",
    ]
    out = folder / "run"
    train = ("train", "--backend", "local", "--out", out)
    first = Command(*train, "--data", folder / "data.jsonl", settings=settings).finish()
    Command(*train, "--resume", settings=["trainer.max_steps=3"]).finish()
    return SimpleNamespace(folder=RunFolder(out), stderr=first.stderr)


def test_the_datas_human_rows_set_the_threshold_and_so_the_sources(run):
    setup = run.folder.read_setup()
    assert setup.calibration == {DETECTOR: Calibrated(37.0, None, "data", 40, ANY)}
    assert f"{DETECTOR} flags above 37.000 (from 40 human rows)" in run.stderr
    training, validation = ({row.text for row in part} for part in vars(setup.split).values())
    assert len(validation) == 3 and not training & validation
    assert training | validation == {f"A model wrote {score}" for score in range(38, 80)}
    assert {sample["source"] for sample in run.folder.sample_rows()} <= training


def test_validation_goes_on_after_a_resume_and_its_choice_is_the_policy(run):
    validations = run.folder.validation_rows()
    assert [(row["step"], row["flagged_sources"]) for row in validations] == [(0, 3), (2, 3), (3, 3)]
    assert {row["faithful_evasion"] for row in validations} == {0}  # So the latest is the best.
    assert run.folder.policy_files()[-1].parent == run.folder.best
    assert run.folder.read_policy().weights == run.folder.latest_state().learner.adapter.weights


def test_a_gate_that_nothing_passes_is_warned_of(run):
    assert "No rewrite passes the gate" in run.stderr


def events(path):
    """A record is its length, a checksum, the event and another checksum."""
    data = path.read_bytes()
    while data:
        (length,) = struct.unpack_from("<Q", data)
        yield Event.FromString(data[12 : 12 + length])
        data = data[16 + length :]


def test_tensorboard_gets_the_metrics(run):
    files = run.folder.path.glob("events.out.tfevents.*")
    logged = {(v.tag, e.step): v.simple_value for file in files for e in events(file) for v in e.summary.value}
    for row in run.folder.metric_rows():
        assert logged["train/entropy", row["step"]] == pytest.approx(row["entropy"])
    assert sorted(step for tag, step in logged if tag == "validation/faithful_evasion") == [0, 2, 3]


def test_reward_gives_the_terms_that_training_saw(run):
    explained = rows(Command("reward", run.folder.samples, "--run", run.folder.path).finish().stdout)
    samples = list(run.folder.sample_rows())
    assert len(explained) == len(samples) == 24 and any(row["terms"]["evasion"] > 0.99 for row in explained)
    for row, sample in zip(explained, samples, strict=True):
        assert row["terms"] == pytest.approx(sample["terms"], rel=1e-3, abs=1e-4)


def test_reward_drops_a_threshold_that_was_set_for_another_rate(run):
    arguments = ("reward", run.folder.samples, "--run", run.folder.path)
    assert "log-odds 0" in Command(*arguments, settings=["calibration.target_fpr=0.02"]).finish().stderr


@pytest.mark.parametrize(
    ("row", "message"), [({"text": "No source."}, "source"), ({"source": " ", "text": "A"}, "the source is empty")]
)
def test_reward_names_a_bad_row(tmp_path, row, message):
    (tmp_path / "pairs.jsonl").write_text(json.dumps(row))
    stderr = Command("reward", tmp_path / "pairs.jsonl").finish(2).stderr
    assert "pairs.jsonl, line 1" in stderr and message in stderr


def test_doctor_sees_the_adapter_taken_though_no_rewrite_passes_the_gate(policy, gpt2, encoder, judge, tmp_path):
    settings = [
        *tiny.settings(policy),
        "reward={mode: faithful, detector_weight: 0}",
        f"semantic={{model: {encoder}, layer: 1, entailment_model: {judge}}}",
        f"quality.perplexity_model={gpt2}",
    ]
    said = Command("doctor", "--step", "--backend", "local", settings=settings, cwd=tmp_path).finish().stderr
    assert said.count("gate 0.000") == 2
    assert "Sampler and learner agree" in said and "hardly changed" not in said
