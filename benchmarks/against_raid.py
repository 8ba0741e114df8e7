"""Compares the TPR at 5% with per-domain thresholds against that of the raid-bench package, on the same scores.

    pip install --no-deps raid-bench    # It pins an old NumPy, which it does not need here.
    stealthrl score test.jsonl --detector roberta-base-openai-detector > scored.jsonl
    python benchmarks/against_raid.py scored.jsonl

RAID sets its thresholds on all human rows, so here they all calibrate.
"""

import logging
import sys

import pandas
from raid.evaluate import run_evaluation

import stealthrl


def main() -> None:
    logging.getLogger("stealthrl").setLevel("WARNING")
    rows = pandas.read_json(sys.argv[1], lines=True)
    rows = rows.assign(id=range(len(rows)), score=[next(iter(each.values())) for each in rows.pop("scores")])
    is_ai = rows["label"] == "ai"
    settings = {"evaluation.thresholds": "per_domain"}
    found = stealthrl.evaluate(scores=rows[is_ai], calibration=rows[~is_ai], fpr=0.05, overrides=settings)
    ours = {each["value"]: each["tpr"]["0.05"] for each in found.summary["slices"] if each["column"] == "domain"}
    ours["all"] = found.results[0]["tpr"]["0.05"]

    texts = rows.assign(model=rows["label"], attack="none", decoding="any", repetition_penalty="any")
    theirs = run_evaluation(rows[["id", "score"]].to_dict("records"), texts)
    for each in theirs["scores"]:
        if {each[key] for key in ("model", "attack", "decoding", "repetition_penalty")} == {"all"}:
            domain, result = each["domain"], each["accuracy"]["0.05"]
            texts_caught = f"{ours[domain] * (result['tp'] + result['fn']):.0f} and {result['tp']} texts"
            print(f"{domain}: ours {ours[domain]:.4f}, RAID's {result['accuracy']:.4f} ({texts_caught})")


if __name__ == "__main__":
    main()
