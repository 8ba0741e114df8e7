"""The report of a sweep, from run folders that are written here."""

import base64
import json
import os
import re
import statistics

import pytest

from stealthrl.bootstrap import wilson_interval
from stealthrl.files import append_rows
from stealthrl.sweeps.charts import curves
from stealthrl.sweeps.definition import load_sweep
from stealthrl.sweeps.folder import SweepFolder
from stealthrl.sweeps.report import write_report

STEPS = 7
HOSTILE = "<script>$|_x"


def make_sweep(tmp_path, shares, flagged=20):
    """`shares` has each arm's last faithful evasion by seed. None is a run that stopped after two steps."""
    arms = {name: {"reward.semantic_weight": weight} for weight, name in enumerate(shares, start=1)}
    seeds = [*range(len(next(iter(shares.values()))))]
    (tmp_path / "sweep.yaml").write_text(json.dumps({"about": HOSTILE, "arms": arms, "seeds": seeds}))
    sweep = load_sweep(str(tmp_path / "sweep.yaml"), overrides=[f"trainer.max_steps={STEPS}"])
    folder = SweepFolder(tmp_path)
    folder.write_inputs(sweep, [])
    for run in folder.runs(sweep):
        share = shares[run.arm][run.config.seed]
        run.folder.path.mkdir(parents=True)
        steps = range(1, 3 if share is None else STEPS + 1)
        constant = {"kl": 0.0, "cut_off": 0.0, "completion_length": 9, "elapsed_s": 60.0, "copied": 0.9}
        append_rows(run.folder.metrics, ({"step": s, "reward": s + run.config.seed, **constant} for s in steps))
        for step, value in {0: 0.05, 2: 0.95, **({} if share is None else {STEPS: share})}.items():
            rates = {"faithful_evasion": value, "strict_evasion": value / 2}
            row = {"step": step, "flagged_sources": flagged, "fpr_gap": None}
            append_rows(run.folder.validation, [row | (rates if flagged else dict.fromkeys(rates))])
        run.folder.report.touch()
    return folder, sweep


def test_means_and_spreads_are_of_finished_runs_at_their_last_step(tmp_path):
    folder, sweep = make_sweep(tmp_path, {"a": [0.1, 0.3, None], "b": [None] * 3})
    write_report(folder, sweep, {"b, seed 1": "It broke."})
    summary = json.loads(folder.summary.read_text())
    a, b = summary["arms"]
    assert a["validation"]["faithful_evasion"] == {
        "mean": pytest.approx(0.2),
        "std": pytest.approx(0.02**0.5),
        "min": 0.1,
        "max": 0.3,
        "interval": pytest.approx(wilson_interval(0.2, 20)),
    }
    assert a["validation"]["untrained_faithful_evasion"]["mean"] == 0.05 and "fpr_gap" not in a["validation"]
    assert a["training"]["reward"]["mean"] == 5.5
    assert (summary["format"], a["settings"], b["validation"]) == (1, {"reward.semantic_weight": 1}, {})
    assert [run["status"] for run in b["runs"]] == ["unfinished", "failed", "unfinished"]
    page = folder.report.read_text()
    assert all(text in page for text in ("0.20 ± 0.14", "It broke.", "Unfinished runs: 4 of 6", "The policy copies"))

    reward = dict(curves(folder.runs(sweep)))["Training: Reward"]
    assert (reward["a"][1], reward["b"]) == ([1, 2], {1: [1, 2, 3], 2: [1.5, 2.5, 3.5]})
    assert statistics.fmean(reward["a"][STEPS]) == a["training"]["reward"]["mean"]


@pytest.mark.parametrize(
    ("shares", "flagged", "finding"),
    [
        (
            {"a": [0.2], "b": [0.4]},
            20,
            r"'b' ends highest, with 40% .*\(20% strict\), from 5% .*cannot tell it from 'a'",
        ),
        ({"a": [0.2], "b": [0.4]}, 500, "No other arm's interval"),
        ({"a": [0.2, 0.2], "b": [0.1, 0.7]}, 500, "cannot tell it from 'a'"),
        ({"a": [0.0], "b": [0.0]}, 20, "No arm leads"),
        ({"a": [0.1, 0.3]}, 20, "seeds range from 10% to 30%"),
        ({"a": [0.2], "b": [0.4]}, 0, "not ranked"),
        ({"a": [None]}, 20, "No run has finished"),
    ],
)
def test_the_finding_claims_no_more_than_the_figures_show(tmp_path, shares, flagged, finding):
    summary = write_report(*make_sweep(tmp_path, shares, flagged), {})
    assert re.search(finding, summary["finding"])
    caveats = " ".join(summary["caveats"])
    assert ("One seed" in caveats) == (shares["a"] in ([0.2], [0.0]))
    assert ("intervals are wide" in caveats) == (flagged == 20 and shares["a"] != [None])
    assert ("different formulas" in caveats) == (len(shares) > 1)


def test_arms_that_two_releases_judged_are_not_ranked(tmp_path):
    folder, sweep = make_sweep(tmp_path, {"a": [0.9], "b": [0.1]})
    later = folder.runs(sweep)[1].folder
    append_rows(later.validation, [later.validation_rows()[-1] | {"rewrites": [{"reasons": []}]}])
    assert "judging of meaning changed during this sweep" in (summary := write_report(folder, sweep, {}))["finding"]
    assert ["untrained_faithful_evasion" in arm["validation"] for arm in summary["arms"]] == [True, False]


def test_a_run_killed_before_its_report_is_not_finished(tmp_path):
    folder, sweep = make_sweep(tmp_path, {"a": [0.1]})
    (run,) = folder.runs(sweep)
    assert run.is_finished()
    os.utime(run.folder.report, (0, 0))
    assert not run.is_finished()


def test_names_stay_text_in_the_page_and_in_the_figures_for_the_docs(tmp_path):
    folder, sweep = make_sweep(tmp_path, {HOSTILE: [0.1, 0.3], "b": [0.2, 0.2]})
    write_report(folder, sweep, {})
    page = folder.report.read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    legend, *charts = (base64.b64decode(url.partition(",")[2]) for url in re.findall(r'src="([^"]*)"', page))
    assert b"&lt;script&gt;$|_x" in legend and len(charts) == 6
    assert all((tmp_path / link).is_file() for link in re.findall(r'<a href="([^"]*)"', page))
    figure = folder.curves.read_text()
    assert "&lt;script&gt;$|_x" in figure and "Training: KL" in figure and "Training: Reward" not in figure
