"""Evaluations of made-up scores, in this process."""

import json
import random

import pytest

import stealthrl
from stealthrl.config import load_config
from stealthrl.evaluation.score_file import read_scores


def write(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def scored(label, scores, **columns):
    return [{"id": f"{label}-{n}", "label": label, "score": score, **columns} for n, score in enumerate(scores)]


def normal(count, centre=0.0, seed=0):
    draw = random.Random(f"{seed} {centre}")
    return [draw.gauss(centre, 1) for _ in range(count)]


def evaluate_scores(folder, rows, calibration=None, **options):
    """Returns results.json."""
    folder.mkdir(exist_ok=True)
    files = {"scores": write(folder / "scores.jsonl", rows), "out": str(folder / "out")}
    if calibration is not None:
        files["calibration"] = write(folder / "calibration.jsonl", calibration)
    stealthrl.evaluate(**files, **options)
    return json.loads((folder / "out/results.json").read_text())


def entry(entries, **wanted):
    (found,) = (each for each in entries if wanted.items() <= each.items())
    return found


def said(results, words):
    return any(words in note for note in results["notes"])


def assert_holds(new, old, but=(), tolerance=1e-3):
    """Every key of the old is there with its value, to the last bits that another CPU may round differently."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for key in old.keys() - set(but):
            assert_holds(new[key], old[key], but, tolerance)
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_holds(new_item, old_item, but, tolerance)
    else:
        assert new == (pytest.approx(old, rel=tolerance, abs=tolerance / 10) if isinstance(old, float) else old)


def read_score_file(path, *settings, by=()):
    return read_scores([str(path)], [], [], by, [], load_config(None, settings).data)
