"""Validation, the choice of the best version, and the warnings of a run that goes wrong."""

import asyncio
from types import SimpleNamespace

import pytest

from stealthrl.config import load_config
from stealthrl.records import Adapter, Completion, Group, LearnerState, Record, ScoreFailure, TrainingState
from stealthrl.scoring.specs import reward_scorers
from stealthrl.scoring.thresholds import Calibrated
from stealthrl.training.session import Recorder, spreads
from stealthrl.training.setup import RunSetup, Split
from stealthrl.training.symptoms import symptoms
from stealthrl.training.validation import Validator, best_row
from stealthrl_jobs.output.destination import Destination

DETECTOR = "python:own:detector"
CONFIG = load_config(None, [f"reward.detectors=[{DETECTOR}]"])
PASSES = {DETECTOR: {"score": 0.0}, "semantic": {"sentence/0": 0.999}}
CAUGHT = {DETECTOR: {"score": 0.1}}


def validated(*rows):
    """A row is a source, whose text says whether it is flagged, and the scores of its rewrite."""

    class Sampler:
        replicas = 1

        def shares(self, prompts):
            return [prompts]

        async def sample(self, prompts, adapter):
            return [Group(each.source, (), (Completion((), (), "stop", "A rewrite."),), 3) for each in prompts]

    def scorer(spec):
        async def score(pairs):
            if pairs[0].source:
                return [{spec.name: (PASSES | scores)[spec.name]} for _, scores in rows]
            return [{DETECTOR: {"score": float(pair.text == "flagged")}} for pair in pairs]

        return SimpleNamespace(spec=spec, score=score)

    scorers = [scorer(spec) for spec in reward_scorers(CONFIG) if spec.name in PASSES]
    setup = RunSetup({DETECTOR: Calibrated(0.0, None, "data")}, Split([], [source for source, _ in rows]))
    return asyncio.run(Validator(CONFIG, setup, Sampler(), scorers)(Adapter(3, "", b"")))


def test_evasion_is_a_share_of_the_sources_that_are_flagged():
    flagged = Record("1", "flagged", "ai")
    row = validated(
        (flagged, {}),
        (flagged, {"semantic": {"sentence/0": 0.993}}),
        (flagged, {"semantic": {"sentence/0": 0.9}}),
        (flagged, CAUGHT),
        (flagged, {DETECTOR: ScoreFailure("broken")}),
        (Record("2", "never flagged", "ai"), {}),
        (Record("3", "flagged", "human", "esl"), {}),
    )
    assert (row["step"], row["sources"], row["flagged_sources"], row["fpr_gap"]) == (3, 7, 5, None)
    assert (row["evasion"], row["faithful_evasion"], row["strict_evasion"]) == (0.6, 0.4, 0.2)


def test_the_gap_is_between_rewrites_of_human_sources():
    esl, native = (Record("1", "text", "human", group) for group in ("esl", "native"))
    row = validated((esl, CAUGHT), (esl, {}), (native, {}), (Record("2", "text", "ai", "native"), CAUGHT))
    assert (row["fpr_gap"], row["faithful_evasion"]) == (0.5, None)


def test_the_best_is_a_trained_version():
    figures = [(0, 0.9, 0.9, 0, 1), (10, 0.4, 0.3, 0.2, 1), (20, 0.4, 0.1, -0.3, 1), (30, 0.2, 0.2, -0.1, 1)]
    collapsed = (40, 0, 0, 0, 0)
    keys = ("step", "faithful_evasion", "strict_evasion", "fpr_gap", "entailment")
    rows = [dict(zip(keys, row, strict=True)) for row in [*figures, collapsed]]
    assert [best_row(rows, by)["step"] for by in ("faithful_evasion", "fpr_gap")] == [10, 30]
    assert best_row(rows[:1], "faithful_evasion") is None
    with_reasons = rows[3] | {"step": 50, "rewrites": [{"reasons": []}]}
    assert best_row([*rows, with_reasons], "faithful_evasion") == with_reasons


def test_only_a_better_version_replaces_the_best_even_after_a_resume(tmp_path):
    destination, state, kept = Destination("train", str(tmp_path), resume=False), None, []
    for step, evasion in enumerate([0.5, 0.2, 0.6], start=1):
        recorder = Recorder(CONFIG, destination, state, started_at=0)
        adapter = Adapter(step, "{}", b"step %d" % step)
        counts = {"step": step, "sources": 9, "flagged_sources": 9}
        recorder.record_validation(
            {**counts, "faithful_evasion": evasion, "strict_evasion": 0, "fpr_gap": None}, adapter
        )
        kept.append((recorder.folder.best / "adapter_model.safetensors").read_bytes())
        state = TrainingState(LearnerState(adapter, b""), ())
    assert kept == [b"step 1", b"step 1", b"step 3"]


def test_a_varying_gate_hides_no_constant_term():
    terms = [{"gate": gate, "evasion": 0.5, "part/evasion": gate / 2, "part/floor": gate / 10} for gate in (0, 1)]
    assert spreads([{"group_index": 0, "terms": each} for each in terms]) == {"spread/evasion": 0, "spread/floor": 0.05}


HEALTHY = {"copied": 0.4, "cut_off": 0.0, "completion_length": 80, "entropy": 0.9, "gate": 0.2, "spread/quality": 0.1}


@pytest.mark.parametrize(
    ("change", "name", "words"),
    [
        ({"copied": 0.95}, "copying", "95% of its trigrams"),
        ({"cut_off": 0.5}, "cut off", "50% of the rewrites are cut off"),
        ({"completion_length": 20}, "length", "from 80 tokens to 20"),
        ({"entropy": 0.1}, "entropy", "from 0.90 to 0.10"),
        ({"spread/quality": 0}, "constant quality", "teaches nothing"),
        ({"gate": 0, "gate/facts": 0.5, "gate/clean": 0}, "gate", "'clean'"),
    ],
)
def test_each_symptom_is_named_once_it_lasts(change, name, words):
    found = symptoms(CONFIG, [HEALTHY] * 5 + [HEALTHY | change] * 5)
    assert list(found) == [name] and words in found[name]
    assert symptoms(CONFIG, [HEALTHY] * 9 + [HEALTHY | change]) == {}
