"""Which of its tries the attack without training hands in."""

from types import SimpleNamespace

import pytest

from stealthrl.attacks.by_model import BestOf
from stealthrl.config import DetectorConfig, load_config
from stealthrl.records import Record
from stealthrl.rewriting import Policy

SCORES = {"garbled, far past": -9, "true, well past": -5, "true, just past": 0, "true, caught": 1, "garbled, caught": 2}


def attack(tries, finish_reason="stop", screen_below=0):
    made = [{"text": text, "finish_reason": finish_reason} for text in tries]
    backend = SimpleNamespace(
        rewrite=lambda requests, sources: [[made]],
        score=lambda config, asked: {
            spec: [{"score": SCORES[pair.text]} if pair.text else None for pair in pairs]
            for spec, pairs in asked.items()
        },
        score_with=lambda config, spec, pairs: [{"sentence/0": float(pair.text.startswith("true"))} for pair in pairs],
    )
    policy, detectors = Policy(load_config(), None), [DetectorConfig(name="mage")]
    best_of = BestOf(f"best-of-{len(tries)}", policy, len(tries), detectors, screen_below)
    return best_of.attack(backend, policy.config, [Record("1", "source")])


@pytest.mark.parametrize(
    ("tries", "best"),
    [
        (list(SCORES), "true, well past"),
        (["garbled, far past", "true, just past"], "true, just past"),
        (["true, caught", "garbled, far past"], "garbled, far past"),
        (["", "garbled, caught", "true, caught"], "true, caught"),
    ],
)
def test_a_faithful_evasion_comes_first_and_then_the_least_detected(tries, best):
    assert attack(tries) == ([best], [])


def test_without_a_screen_the_least_detected_is_handed_in():
    assert attack(["", *SCORES], screen_below=None) == (["garbled, far past"], [])


def test_a_try_that_was_cut_off_and_handed_in_is_counted():
    _, (note,) = attack(list(SCORES), "length")
    assert "best-of-5" in note and note.endswith(": 1.")
