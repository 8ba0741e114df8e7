"""What earlier releases wrote is resumed, read and used."""

import json
import re
import shutil

import pytest

from stealthrl.evaluation.table import MEASURES
from tests.commands import CHECKOUT, Command, rows
from tests.score_files import assert_holds

RELEASES = sorted((CHECKOUT / "tests/stored").glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def stealthrl(folder, command):
    return Command(*command.split(), cwd=folder).finish()


def scorers_at_work(said):
    """But for the judge, which asks other questions than it did."""
    return set(re.findall(r"Scoring .* with (\S+)\.", said)) - {"judge"}


def read(path):
    return rows(path.read_text()) if path.suffix == ".jsonl" else json.loads(path.read_text())


PROSE = ("finding", "notes", "caveats", "warnings", "measure", "symptoms", "scale")
FIRST_RESULT = read(RELEASES[0] / "evaluation/results.json")["results"][0]
PROSE += tuple(f"{key}_reason" for key in FIRST_RESULT)
# The stored evaluations set thresholds on too few rows to give any figure at a target now.
AT_A_TARGET = ("thresholds", "comparison", "detector_pairs")
AT_A_TARGET += tuple(key for key, value in FIRST_RESULT.items() if isinstance(value, dict))
# The judge and the gate have more rules now, which refuse the tiny policy's made-up words.
BY_THE_RULES = ("faithful", "strict", "gate/facts")


def test_a_run_goes_on_from_its_checkpoint(stored):
    before = {name: read(stored / f"run/{name}.jsonl") for name in ("metrics", "samples", "validation")}
    said = stealthrl(stored, "train --backend local --resume --out run --set trainer.max_steps=3").stderr
    assert "after step 2" in said and "Step 2/" not in said
    for name, old in before.items():
        new = read(stored / f"run/{name}.jsonl")
        assert new[: len(old)] == old and new[-1]["step"] == 3 and old[-1].keys() <= new[-1].keys()


def test_a_runs_rewards_are_explained_as_it_stored_them(stored):
    explained = rows(stealthrl(stored, "reward run/samples.jsonl --run run").stdout)
    then = [{key: row[key] for key in ("reward", "terms")} for row in read(stored / "run/samples.jsonl")]
    assert_holds(explained, then, but=BY_THE_RULES)
    # Of the five texts that are long enough to score, two have a word that is in no list.
    assert [new["terms"]["gate/facts"] for new in explained if new["terms"]["gate/entailment"]] == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("options", ["--resume --out evaluation", "--out again"])
def test_an_evaluation_gives_its_figures_from_kept_work_and_afresh(stored, options):
    """If only the fresh one fails, a scorer or a sampler has changed, and kept work must no longer count."""
    results, samples = (read(stored / "evaluation" / name) for name in ("results.json", "samples.jsonl"))
    methods = " ".join(f"--method {name}" for name in dict.fromkeys(each["method"] for each in results["results"]))
    said = stealthrl(stored, f"evaluate --data test.jsonl --run run {methods} {options}").stderr
    for row in (*results["results"], *results["differences"], *samples):
        if row["method"] == "homoglyph":  # An edit is no longer sent to the models that measure meaning and quality.
            for key in [key for key in row if key.startswith(MEASURES)]:
                del row[key]
    assert ("Rewriting" in said, bool(scorers_at_work(said))) == ("again" in options,) * 2
    out = stored / options.split()[-1]
    assert_holds(read(out / "results.json"), results, but=PROSE + AT_A_TARGET)
    assert_holds(judged := read(out / "samples.jsonl"), samples, but=BY_THE_RULES)
    for now, then in zip(judged, samples, strict=True):
        if now.get("faithful") != then.get("faithful"):
            assert then["faithful"] and not now["strict"] and now["reasons"]


def test_rewrites_go_on_from_their_file(stored):
    file = stored / "rewrites/rewrites.jsonl"
    first, *others, last = read(file)
    marked = first | {"text": "Made before, and not again."}
    file.write_text("".join(f"{json.dumps(row)}\n" for row in (marked, *others)))
    printed = rows(stealthrl(stored, "paraphrase test.jsonl --run run --out rewrites --resume").stdout)
    assert printed == read(file) == [marked, *others, last]


def test_a_repair_is_resumed_without_new_work_and_its_detector_is_used(stored):
    names = ("results.json", "detector/stealthrl_thresholds.json", "training.jsonl", "held_back.jsonl")
    before = [read(stored / "repair" / name) for name in names]
    repeated = "harden --detector hf:models/classifier --data train.jsonl --run run --out repair --resume"
    said = stealthrl(stored, repeated).stderr
    assert "Rewriting" not in said and "Fine-tuning" not in said and not scorers_at_work(said)
    assert_holds([read(stored / "repair" / name) for name in names], before, but=PROSE + AT_A_TARGET)

    arguments = ("score", "repair/held_back.jsonl", "--detector", "hf:repair/detector")
    scored = Command(
        *arguments, settings=["evaluation.detectors={name: 'hf:repair/detector', min_words: 1}"], cwd=stored
    )
    then = {row["id"]: row["scores"] for row in read(stored / "repair/samples.jsonl") if row["method"] == "none"}
    assert_holds(then, {row["id"]: row["scores"] for row in rows(scored.finish().stdout)})


def test_a_sweep_is_read_and_takes_more_steps(stored):
    summary = read(stored / "sweep/summary.json")
    stealthrl(stored, "sweep --resume --out sweep")
    assert_holds(read(stored / "sweep/summary.json"), summary, but=PROSE)
    stealthrl(stored, "sweep --backend local --resume --out sweep --set trainer.max_steps=3")
    runs = [run for arm in read(stored / "sweep/summary.json")["arms"] for run in arm["runs"]]
    assert [(run["status"], run["steps"]) for run in runs] == [("finished", 3)] * 2
