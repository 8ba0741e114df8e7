import math

import pytest

from stealthrl.config import load_config
from stealthrl.data.reader import Place, sample_of
from stealthrl.records import Record, Sample
from stealthrl.rewards.step_reward import step_rewards
from stealthrl.scoring.thresholds import Calibrated
from tests.unit.test_meaning_rules import REWRITE, SOURCE

SETTINGS = ["reward.detectors=[python:some:detector]", "quality.quality_balance=0"]
CONFIG = load_config(None, SETTINGS)


def reward(text=REWRITE, score=1.0, cut_off=False, config=CONFIG, perplexity=30, step=None, entailment=0.999):
    scores = {
        "python:some:detector": None if score is None else {"score": score},
        "semantic": {"bertscore": 0.9, "sentence/0": 0.999, "sentence/1": entailment},
        "quality": {"perplexity": perplexity, "source_perplexity": 30, "flesch": 60},
    }
    sample = Sample(Record("1", SOURCE), text, scores, cut_off, step)
    return step_rewards(config, [sample], {"python:some:detector": Calibrated(1.0, None, "data")})[0]


def test_worked_values():
    assert reward().total == pytest.approx(0.1 + 0.5 + 0.09 + 0.03)
    assert reward(score=-1).terms["evasion"] == pytest.approx(1 / (1 + math.exp(-1)))
    half_way = 1 / (1 + math.sqrt(0.02 / 0.98 * 0.005 / 0.995))  # In log-odds.
    assert reward(entailment=half_way).total == pytest.approx(reward().total / 2)


def test_a_margin_moves_the_half_way_point_below_the_threshold():
    config = load_config(None, ["reward.evasion_margin=3"], base=CONFIG.model_dump())
    assert reward(score=-2, config=config).terms["evasion"] == pytest.approx(0.5)


def test_saturated_probabilities_still_rank():
    assert reward(score=8).total > reward(score=9).total + 0.005


@pytest.mark.parametrize(
    ("gate", "change"),
    [
        ("entailment", {"entailment": 0.95}),
        ("not_copied", {"text": SOURCE}),
        ("complete", {"cut_off": True}),
        ("complete", {"text": "Leeds approved 40 homes on Monday."}),
        ("facts", {"text": f"Sure! {REWRITE}"}),
        ("clean", {"text": f"{REWRITE}.."}),
        ("fluent", {"perplexity": 2000}),
        ("entailment", {"score": None}),
    ],
)
def test_a_closed_gate_leaves_nothing_however_well_it_evades(gate, change):
    closed = reward(**{"score": -12} | change)
    assert closed.terms[f"gate/{gate}"] == closed.total == 0


def test_an_open_gate_has_no_reasons():
    assert reward().reasons == []


@pytest.mark.parametrize(
    ("change", "gate", "kind", "where"),
    [
        ({"entailment": 0.95}, "entailment", "dropped or changed", "40"),
        ({"entailment": 0.99}, "entailment", "doubtful", "40"),
        ({"text": REWRITE.replace("40", "400")}, "facts", "number", "400"),
        ({"text": SOURCE}, "not_copied", "copied", "Leeds"),
        ({"cut_off": True}, "complete", "cut off", REWRITE[-12:]),
        ({"text": REWRITE.replace(" 40", "  40")}, "clean", "stray space", "40"),
        ({"perplexity": 2000}, "fluent", "high perplexity", None),
        ({"score": None}, "complete", "too short to score", None),
    ],
)
def test_a_lowered_gate_names_its_check_and_its_sentence(change, gate, kind, where):
    first = reward(**change).reasons[0]
    assert (first["gate"], first["kind"]) == (gate, kind)
    assert first["text"] == [] if where is None else where in first["text"][0]


@pytest.mark.parametrize(
    "change",
    [
        {"text": REWRITE.replace("40", "400")},
        {"text": REWRITE.replace("Leeds", "York")},
        {"text": REWRITE.replace("40", "over 40")},
        {"text": REWRITE.replace("Leeds ", "")},
        {"entailment": 0.9},
    ],
)
@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu", "cluster"])
def test_one_false_fact_costs_more_than_evasion_pays(preset, change):
    config = load_config(preset, SETTINGS)
    assert reward(score=-12, config=config, **change).total < reward(score=12, config=config).total


@pytest.mark.parametrize(("step", "floor"), [(1, 0), (15, 0.2), (99, 0.4), (None, 0.32)])
def test_the_floor_follows_its_schedule_and_outside_training_stands_where_the_run_ends(step, floor):
    settings = ["reward.floor=[[0, 0], [10, 0], [20, 0.4]]", "trainer.max_steps=18"]
    config = load_config(None, settings, base=CONFIG.model_dump())
    assert reward(config=config, step=step).terms["part/floor"] == pytest.approx(floor)


def test_each_weight_scales_its_own_part():
    weighted = load_config(None, ["reward={detector_weight: 2, quality_weight: 0}"], base=CONFIG.model_dump())
    parts = {name: value for name, value in reward(config=weighted).terms.items() if name.startswith("part/")}
    assert parts == pytest.approx({"part/floor": 0.1, "part/evasion": 1, "part/semantic": 0.09, "part/quality": 0})


@pytest.mark.parametrize(("cell", "step"), [(3, 3), ("3", 3), (3.0, 3), ("final", None), (None, None)])
def test_a_row_to_explain_gives_its_step(cell, step):
    assert sample_of({"source": SOURCE, "text": REWRITE, "step": cell}, Place(1, "")).step == step


def test_a_single_swap_earns_something_only_where_the_policy_makes_swaps():
    swapping = load_config(None, ["rollout.word_swaps=true"], base=CONFIG.model_dump())
    swapped = " ".join([*SOURCE.split()[:-1], "hall."])
    assert reward(swapped).total == reward(SOURCE, config=swapping).total == 0 < reward(swapped, config=swapping).total
