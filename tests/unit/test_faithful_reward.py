import math

import pytest

from stealthrl.config import load_config
from stealthrl.data.reader import Place, sample_of
from stealthrl.meaning.spelling import affirmations, blemishes, names_missing, numbers_missing, opening_names_missing
from stealthrl.records import Record, Sample
from stealthrl.rewards.step_reward import step_rewards
from stealthrl.scoring.thresholds import Calibrated

SOURCE = "The council of Leeds voted on Monday to build 40 new homes, which will open to families in the spring."
REWRITE = "On Monday, the Leeds council approved 40 new houses, and families can move into them in spring."
SETTINGS = ["reward.detectors=[python:some:detector]", "quality.quality_balance=0"]
CONFIG = load_config(None, SETTINGS)


def reward(text=REWRITE, score=1.0, cut_off=False, config=CONFIG, perplexity=30, step=None, **semantic):
    scores = {
        "python:some:detector": None if score is None else {"score": score},
        "semantic": {"bertscore": 0.9, "entailment": 0.99} | semantic,
        "quality": {"perplexity": perplexity, "source_perplexity": 30, "flesch": 60},
    }
    sample = Sample(Record("1", SOURCE), text, scores, cut_off, step)
    return step_rewards(config, [sample], {"python:some:detector": Calibrated(1.0, None, "data")})[0]


def test_worked_values():
    assert reward().total == pytest.approx(0.1 + 0.5 + 0.09 + 0.03)
    assert reward(score=-1).terms["evasion"] == pytest.approx(1 / (1 + math.exp(-1)))
    assert reward(entailment=0.65).total == pytest.approx(reward().total / 2)


def test_a_margin_moves_the_half_way_point_below_the_threshold():
    config = load_config(None, ["reward.evasion_margin=3"], base=CONFIG.model_dump())
    assert reward(score=-2, config=config).terms["evasion"] == pytest.approx(0.5)


def test_saturated_probabilities_still_rank():
    assert reward(score=8).total > reward(score=9).total + 0.005


@pytest.mark.parametrize(
    ("gate", "change"),
    [
        ("entailment", {"entailment": 0.5}),
        ("not_copied", {"text": SOURCE}),
        ("complete", {"cut_off": True}),
        ("complete", {"text": "Leeds approved 40 homes on Monday."}),
        ("clean", {"text": f"Sure! {REWRITE}"}),
        ("fluent", {"perplexity": 2000}),
        ("entailment", {"score": None}),
    ],
)
def test_a_closed_gate_leaves_nothing_however_well_it_evades(gate, change):
    closed = reward(**{"score": -12} | change)
    assert closed.terms[f"gate/{gate}"] == closed.total == 0


@pytest.mark.parametrize(
    "change",
    [
        {"text": REWRITE.replace("40", "400")},
        {"text": REWRITE.replace("Leeds", "York")},
        {"sentence/0": 0.01},
        {"opening_names_added": 1},
        {"negations_flipped": 1},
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


@pytest.mark.parametrize(
    ("text", "other", "missing"),
    [
        ("It cost 1,500 dollars.", "It cost $1500.", set()),
        ("There were twelve.", "There were 12.", set()),
        ("There were two.", "Both were there.", set()),
        ("One of them left.", "Somebody left.", set()),
        ("There were three.", "There were four.", {"3"}),
        ("It rose 2.5%.", "It rose 25%.", {"2.5"}),
    ],
)
def test_numbers_are_compared_by_value(text, other, missing):
    assert numbers_missing(text, other) == missing


def test_names_are_found_within_sentences():
    assert names_missing("Yesterday she met Maria in Italy. Then it rained.", "She met Marta, an Italian.") == {"Maria"}


def test_a_name_that_opens_a_sentence_is_missed_once():
    text = 'Tomas left. "Anna stayed," said Bo. Firstly, it rained. Then it froze. Carl saw Carl.'
    assert opening_names_missing(text, "Bo stayed with Anna.", lambda word: word != "Then") == {"Tomas"}


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("He never left, and it is not so.", ["He left, and it is not so.", "He never left, and it is so."]),
        ("I can't, and she didn\u2019t.", ["I can, and she didn\u2019t.", "I can't, and she did."]),
        ("It cannot be.", ["It can be."]),
        ("It is not only notable.", []),
    ],
)
def test_each_negation_is_taken_out_in_turn(sentence, expected):
    assert affirmations(sentence) == expected


@pytest.mark.parametrize(
    ("blemish", "text"),
    [
        ("chat", f"{REWRITE} Let me know if that works."),
        ("preamble", f"Here is the new version: {REWRITE}"),
        ("line break", REWRITE.replace(", and", ",\nand")),
        ("markup", f"**{REWRITE}**"),
        ("quoted whole", f'"{REWRITE}"'),
        ("stray space", REWRITE.replace(",", " ,")),
        ("missing space", REWRITE.replace(", ", ",")),
        ("heaped punctuation", f"{REWRITE}.."),
        ("doubled word", REWRITE.replace("the", "the the", 1)),
        ("unfinished", REWRITE[:-1]),
        ("small first letter", REWRITE.lower()),
        ("capitals", REWRITE.replace("houses", "HOUSES")),
        ("disguise", REWRITE.replace("o", "\u043e", 1)),
    ],
)
def test_a_blemish_counts_unless_the_source_has_it(blemish, text):
    assert blemish in blemishes(SOURCE, text)
    assert blemishes(text, text) == blemishes(SOURCE, REWRITE) == []


@pytest.mark.parametrize(("cell", "step"), [(3, 3), ("3", 3), (3.0, 3), ("final", None), (None, None)])
def test_a_row_to_explain_gives_its_step(cell, step):
    assert sample_of({"source": SOURCE, "text": REWRITE, "step": cell}, Place(1, "")).step == step


def test_facts_that_were_never_read_have_no_figure():
    assert "gate/facts" in reward().terms and "gate/facts" not in reward(entailment=0.4).terms
