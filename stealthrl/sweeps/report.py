"""A sweep's summary.json and report.html: figures by arm and seed, and what they show in plain words."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stealthrl.bootstrap import wilson_interval
from stealthrl.files import write_atomically
from stealthrl.hashing import digest
from stealthrl.pages import render
from stealthrl.scoring.thresholds import Calibrated
from stealthrl.sweeps.charts import chart_images, curves, legend_image, main_figure
from stealthrl.sweeps.definition import Sweep, as_text, differing_settings
from stealthrl.sweeps.folder import Run, SweepFolder
from stealthrl.sweeps.metrics import LAST_STEPS, TRAINING, VALIDATION
from stealthrl.training.calibration import is_alike
from stealthrl.training.symptoms import symptoms
from stealthrl.training.validation import has_lenient_verdicts

ArmSummary = Mapping[str, Any]

FORMAT = 1
_SHARES_OF_FLAGGED = ("untrained_faithful_evasion", "faithful_evasion", "strict_evasion", "evasion")
_DECIMALS = {"completion_length": 0, "kl": 4, "reward": 3, "semantic": 3}
_FEW_SOURCES = 100
_FEW_SEEDS = 5
_FILTERED = (
    "In validation, what the gate refuses of a rewrite stays as in its source. So a policy that loses the meaning "
    "looks there like one that copies, and only the training figures tell them apart."
)
_SCORER_KEYS = ("reward.", "semantic.", "quality.")
# These change which sources are held out, which of them are flagged, or who judges a rewrite.
_HELD_OUT_KEYS = ("data.human_sources", "data.flagged_only", "validation.sources", "validation.best_by")
_YARDSTICK_KEYS = (*_HELD_OUT_KEYS, "calibration.", "reward.detectors", "semantic.entailment_model")


def summarise(folder: SweepFolder, sweep: Sweep, failures: Mapping[str, str]) -> dict[str, Any]:
    """What summary.json holds. `failures` has the error of each run that failed, by the run's name."""
    runs, arms = folder.runs(sweep), []
    for name, settings in differing_settings(sweep.arms).items():
        own = [_run_summary(run, folder, failures.get(run.name)) for run in runs if run.arm == name]
        arms.append({"name": name, "settings": settings, **_over_finished(own), "runs": own})
    found = finding(arms)
    if changed := next(_changed_functions(runs), None) or _changed_gate(runs):
        found = f"{changed} changed during this sweep, so its arms cannot be compared. Run it again into a new folder."
    notes = [*caveats(arms), *[_FILTERED] * any(arm.config.rollout.asks_gate for arm in sweep.arms)]
    return {"format": FORMAT, "name": sweep.name, "arms": arms, "finding": found, "caveats": notes}


def _changed_functions(runs: Sequence[Run]) -> Iterator[str]:
    """The user's detectors that scored the same human rows differently in two runs, or within one."""
    first: dict[tuple[str, float, str], Calibrated] = {}
    for run in runs:
        calibration = run.folder.read_calibration() or {}
        for detector in (each for each in run.config.reward.scored_detectors if each.is_function):
            if (own := calibration.get(detector.name)) and own.origin == "data":
                rows, settings = digest([run.folder.human_rows]), detector.model_dump_json(exclude={"weight"})
                earlier = first.setdefault((rows, run.config.calibration.target_fpr, settings), own)
                if own.changed_after_step or not is_alike(earlier, own):
                    yield detector.name


def _changed_gate(runs: Sequence[Run]) -> str | None:
    last = [rows[-1] for run in runs if run.is_finished() and (rows := run.folder.validation_rows())]
    return "StealthRL's judging of meaning" if len({*map(has_lenient_verdicts, last)}) > 1 else None


def _over_finished(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """An arm's figures, over those of its runs that have finished."""
    finished = [run for run in runs if run["status"] == "finished"]
    flagged = min((run["flagged_sources"] or 0 for run in finished), default=0)
    figures = {stage: _over_seeds([run[stage] for run in finished]) for stage in ("validation", "training")}
    for key, spread in figures["validation"].items():
        if key in _SHARES_OF_FLAGGED and flagged:  # Seeds share their sources, so more seeds do not narrow this.
            spread["interval"] = wilson_interval(spread["mean"], flagged)
    return {"finished_seeds": len(finished), "flagged_sources": flagged, **figures}


def _run_summary(run: Run, folder: SweepFolder, failure: str | None) -> dict[str, Any]:
    metrics, validations = run.folder.metric_rows(), run.folder.validation_rows()
    # The last validation is reported, as the best of several noisy ones would flatter every arm.
    first, last = (validations[0], validations[-1]) if validations else ({}, {})
    if has_lenient_verdicts(first) == has_lenient_verdicts(last):
        last = last | {"untrained_faithful_evasion": first.get("faithful_evasion")}
    training = {key: [row[key] for row in metrics[-LAST_STEPS:] if key in row] for key in TRAINING}
    return {
        "seed": run.config.seed,
        "folder": run.folder.path.relative_to(folder.path).as_posix(),
        "status": "finished" if run.is_finished() else "failed" if failure else "unfinished",
        "failure": failure,
        "steps": metrics[-1]["step"] if metrics else 0,
        "max_steps": run.config.trainer.max_steps,
        "elapsed_s": metrics[-1]["elapsed_s"] if metrics else 0.0,
        "flagged_sources": last.get("flagged_sources"),
        "validation": {key: last[key] for key in VALIDATION if last.get(key) is not None},
        "training": {key: statistics.fmean(values) for key, values in training.items() if values},
        "symptoms": symptoms(run.config, metrics) if metrics else {},
    }


def _over_seeds(figures: Sequence[Mapping[str, float]]) -> dict[str, dict[str, Any]]:
    spreads = {}
    for key in dict.fromkeys(key for of_seed in figures for key in of_seed):
        values = [of_seed[key] for of_seed in figures if key in of_seed]
        std = statistics.stdev(values) if len(values) > 1 else None
        spreads[key] = {"mean": statistics.fmean(values), "std": std, "min": min(values), "max": max(values)}
    return spreads


def figure(spread: Mapping[str, Any] | None, key: str) -> str:
    """The mean over seeds, with their standard deviation."""
    if spread is None:
        return "-"
    decimals = _DECIMALS.get(key, 2)
    return " ± ".join(f"{value:.{decimals}f}" for value in (spread["mean"], spread["std"]) if value is not None)


def finding(arms: Sequence[ArmSummary]) -> str:
    """Says which arm has the highest faithful evasion, and whether the sweep can tell it from the others."""
    faithful = {arm["name"]: arm["validation"].get("faithful_evasion", {}) for arm in arms}
    judged = [arm for arm in arms if "interval" in faithful[arm["name"]]]
    if not any(arm["finished_seeds"] for arm in arms):
        return "No run has finished, so there is nothing to compare yet."
    if not judged:
        return "No finished run has a flagged validation source, so the arms have no common measure and are not ranked."
    best, *rest = sorted(judged, key=lambda arm: -faithful[arm["name"]]["mean"])
    top, others = faithful[best["name"]], [arm["name"] for arm in rest]
    strict = best["validation"].get("strict_evasion", {"mean": 0.0})["mean"]
    result = f"{top['mean']:.0%} faithful evasion ({strict:.0%} strict)"
    if untrained := best["validation"].get("untrained_faithful_evasion"):
        result += f", from {untrained['mean']:.0%} untrained"
    if not others:
        seeds = f" Its seeds range from {top['min']:.0%} to {top['max']:.0%}." if best["finished_seeds"] > 1 else ""
        return f"'{best['name']}' ends with {result}.{seeds}"
    if top["mean"] == faithful[others[-1]]["mean"]:
        return f"No arm leads: each ends with {top['mean']:.0%} faithful evasion."
    lead = f"'{best['name']}' ends highest, with {result}."
    close = [f"'{name}'" for name in others if _overlap(top, faithful[name])]
    if not close:
        return f"{lead} No other arm's interval or range of seeds reaches its own."
    rivals = "any other arm" if len(close) == len(others) > 1 else " or ".join(close)
    return f"{lead} This sweep cannot tell it from {rivals}: their intervals or their seeds overlap."


def caveats(arms: Sequence[ArmSummary]) -> Iterator[str]:
    runs = [run for arm in arms for run in arm["runs"]]
    if missing := sum(run["status"] != "finished" for run in runs):
        yield f"Unfinished runs: {missing} of {len(runs)}. The means leave them out, and --resume goes on."
    finished = [arm for arm in arms if arm["finished_seeds"]]
    seeds = min((arm["finished_seeds"] for arm in finished), default=0)
    if seeds == 1:
        yield "One seed shows no spread, and two seeds of one arm can differ more than two arms. Add --vary seed=0,1,2."
    elif 1 < seeds < _FEW_SEEDS:
        yield f"A spread over {seeds} seeds is itself a rough figure."

    if flagged := min((arm["flagged_sources"] for arm in finished if arm["flagged_sources"]), default=0):
        if flagged < _FEW_SOURCES:
            yield (
                f"Evasion is a share of the validation sources that are flagged, here as few as {flagged}. "
                f"One rewrite moves it by {1 / flagged:.0%}, and the intervals are wide. More data and a higher "
                "validation.sources narrow them."
            )
        yield (
            "Validation uses the detectors and the small NLI model that training uses, which favours an arm "
            "that was rewarded by them. The best of several arms also looks better than it is. Confirm a choice on "
            "other data with `stealthrl evaluate --run`."
        )

    differing = list(arms[0]["settings"])
    if keys := [key for key in differing if key.startswith(_YARDSTICK_KEYS)]:
        yield f"The arms differ in {', '.join(keys)}, so even their validation figures measure different things."
    if any(key.startswith(_SCORER_KEYS) for key in differing):
        yield "The arms' rewards are different formulas, so a higher reward in one arm does not make it the better one."
    if "trainer.max_steps" in differing:
        yield "The arms train for different numbers of steps."


def _overlap(higher: Mapping[str, Any], lower: Mapping[str, Any]) -> bool:
    return higher["interval"][0] <= lower["interval"][1] or higher["min"] <= lower["max"]


def write_report(folder: SweepFolder, sweep: Sweep, failures: Mapping[str, str]) -> dict[str, Any]:
    """Writes report.html, curves.svg and summary.json, and returns the summary."""
    summary = summarise(folder, sweep, failures)
    write_atomically(folder.summary, f"{json.dumps(summary, indent=1, allow_nan=False)}\n".encode())
    charts = dict(curves(folder.runs(sweep)))
    if svg := main_figure(charts):
        write_atomically(folder.curves, svg.encode())
    page = render(
        "sweeps/report.html.jinja",
        summary=summary,
        about=sweep.definition.about,
        columns={
            stage: {key: title for key, title in titles.items() if any(key in arm[stage] for arm in summary["arms"])}
            for stage, titles in (("validation", VALIDATION), ("training", TRAINING))
        },
        last_steps=LAST_STEPS,
        legend=legend_image([arm.name for arm in sweep.arms]),
        charts=chart_images(charts),
        figure=figure,
        as_text=as_text,
    )
    write_atomically(folder.report, page.encode())
    return summary
