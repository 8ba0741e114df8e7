"""The evasion figures of `stealthrl evaluate`, for a fraction of its work.

python benchmarks/evasion.py --data test.jsonl --run runs/cpu --method policy --detector NAME --out results/cpu

Only the AI texts that the first detector flags at 5% false positives are rewritten, and only the rewrites that get past
a detector are judged: no other can count as an evasion. That rules out a report, whose other figures need every text.
A repeated command goes on with what is in --out, where judged.jsonl gets the rewrites that were judged.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from reward_serving.specs import judge_spec
from stealthrl.data.cells import UNTOUCHED
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.finding import with_range
from stealthrl.evaluation.inputs import read_inputs
from stealthrl.evaluation.table import Detector, Table
from stealthrl.files import append_rows
from stealthrl.hardening.comparison import TARGET
from stealthrl.records import Pair
from stealthrl_jobs.console import quiet_libraries
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.evaluate import training_overlaps
from stealthrl_jobs.lineup import EvaluationRequest, Lineup
from stealthrl_jobs.measuring import make_rewrites, measure
from stealthrl_jobs.workbench import Workbench

parser = argparse.ArgumentParser(description=__doc__)
for option in ("--data", "--run", "--method", "--detector"):
    parser.add_argument(option, action="append", required=True)
parser.add_argument("--set", action="append", default=[], dest="overrides")
parser.add_argument("--out", required=True)
arguments = parser.parse_args()

quiet_libraries()
request = EvaluationRequest(
    runs=arguments.run, methods=arguments.method, detectors=arguments.detector, overrides=arguments.overrides
)
lineup = Lineup(request, [])
inputs = read_inputs(arguments.data, None, [], [], lineup.config.data)
lineup.pin_models()
config, detectors = lineup.config, [Detector(name, "its own") for name in arguments.detector]
destination = Destination(arguments.out, resume=Path(arguments.out, "config.yaml").exists())
_, overlap_notes = training_overlaps(lineup, inputs)
print(*overlap_notes, sep="\n")

with destination.claimed(), Workbench(config, destination) as bench:
    judged = destination.folder / "judged.jsonl"
    judged.unlink(missing_ok=True)

    def scored(rewrites: dict[str, dict[int, str]]) -> Analysis:
        methods = measure(bench, config, inputs, rewrites, unjudged=rewrites)
        return Analysis(Table(inputs.texts, methods, detectors, []), config)

    untouched = scored({UNTOUCHED: inputs.untouched})
    flagged = untouched.cards[0].flagged(untouched.table.untouched, TARGET)
    records = [row if flagged[index] else replace(row, label=None) for index, row in enumerate(inputs.records)]
    analysis = scored(make_rewrites(bench, lineup, replace(inputs, records=records))[0])
    for method in analysis.table.methods[1:]:
        got_past = [
            card.flagged(analysis.table.untouched, TARGET) & ~card.flagged(method, TARGET) for card in analysis.cards
        ]
        rows = np.flatnonzero(method.present & np.any(got_past, axis=0)).tolist()
        pairs = [Pair(inputs.records[row].text, method.texts[row]) for row in rows]
        (verdicts,) = bench.score({judge_spec(config): pairs}).values()
        for name in ("faithful", "strict"):
            # Where a resample's threshold lets one more past, it counts as unfaithful. That errs on the low side.
            method.measures[name] = np.where(method.present, 0.0, np.nan)
            method.measures[name][rows] = [verdict[name] if verdict else 0 for verdict in verdicts]
        append_rows(
            judged,
            (
                {"method": method.name, **pair._asdict(), **(said or {})}
                for pair, said in zip(pairs, verdicts, strict=True)
            ),
        )

analysis = Analysis(analysis.table, config)
for entry in (*analysis.results, *analysis.differences):
    faithful, strict = (entry[key][TARGET] for key in ("faithful_evasion", "strict_evasion"))
    if faithful.value is not None:
        name = f"{entry['method']} minus {entry['against']}" if "against" in entry else entry["method"]
        figures = f"faithful {with_range(faithful)}, strict {with_range(strict)}"
        print(f"{entry['detector']}, {name}, {faithful.count} texts: {figures}")
for card in analysis.cards:
    rows = np.flatnonzero(card.flagged(analysis.table.untouched, TARGET))
    for method in analysis.table.methods[1:]:
        caught = card.tpr(method, TARGET, rows)
        print(f"{card.detector.name}, {method.name}, {caught.count} texts: still caught {with_range(caught)}")
