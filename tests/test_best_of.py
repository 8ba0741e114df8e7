"""Which of its tries the attack without training hands in."""

from types import SimpleNamespace

import pytest

from stealthrl.config.loading import load_config
from stealthrl.config.scoring import DetectorConfig
from stealthrl.records import Record
from stealthrl_jobs.hardening.best_of import best_rewrites

SCORES = {"garbled, far past": -9, "true, well past": -5, "true, just past": 0, "true, caught": 1, "garbled, caught": 2}


def attack(tries, finish_reason="stop"):
    made = [{"text": text, "finish_reason": finish_reason} for text in tries]
    shop = SimpleNamespace(
        config=load_config(None, [f"harden.best_of={len(tries)}"]),
        bench=SimpleNamespace(rewrite=lambda requests, sources: [[made]]),
        score=lambda detector, texts: [{"score": SCORES[text]} if text else None for text in texts],
        faithful=lambda pairs: [pair for pair in pairs if pair.text.startswith("true")],
    )
    return best_rewrites(shop, DetectorConfig(name="mage"), 0, [Record("1", "source")])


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


def test_tries_that_were_cut_off_are_counted():
    _, (note,) = attack(list(SCORES), "length")
    assert "best-of-5" in note and note.endswith(": 5.")
