"""The evasion figures of `stealthrl harden --test`, for a fraction of its work.

python benchmarks/fresh_attack.py repair --data train.jsonl --test test.jsonl --texts 50 --out results/fresh

The folder is that of a `harden` which trained its own policy, and --data is what it was given. Each attack rewrites
only AI texts that its detector flags, and only the rewrites that get past it are judged. The intervals are Wilson's,
which take the thresholds as fixed. A repeated command goes on with what is in --out, also with more --texts.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reward_serving.specs import judge_spec
from stealthrl.calibration import shipped_thresholds
from stealthrl.config.scoring import DetectorConfig
from stealthrl.data.reader import read_records
from stealthrl.data.sources import derive_seed
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.evaluation.resampling import wilson_interval
from stealthrl.files import append_rows
from stealthrl.hardening.comparison import TARGET
from stealthrl.hardening.rows import same_but_for_rewrites, split_rows, usable_rows
from stealthrl.records import Pair, Record
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs import preflight
from stealthrl_jobs.console import quiet_libraries
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.hardening.best_of import best_of_name, best_rewrites
from stealthrl_jobs.hardening.request import HardenRequest
from stealthrl_jobs.hardening.trial import FRESH_POLICY
from stealthrl_jobs.hardening.workshop import Workshop, testing
from stealthrl_jobs.policies import Policy
from stealthrl_jobs.workbench import Workbench

DRAWN_FOR_ONE = 3  # A detector that needs repair flags about a third.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repair", type=Path)
for option in ("--data", "--test"):
    parser.add_argument(option, action="append", required=True)
parser.add_argument("--texts", type=int, default=100, help="The most that each attack rewrites")
parser.add_argument("--set", action="append", default=[], dest="overrides")
parser.add_argument("--out", required=True)
arguments = parser.parse_args()

quiet_libraries()
old_run = RunFolder(arguments.repair / "policy")
((old_name, calibrated),) = old_run.read_calibration().items()
request = HardenRequest(old_name, arguments.data, [str(old_run.path)], arguments.test, overrides=arguments.overrides)
config = request.load_config()
config = preflight.pin(config, judge_spec(config).models)
old = request.load_detector(config)
data = request.read_data(config, old)
rows = split_rows(data.rows, config.calibration.max_rows)
if not same_but_for_rewrites(read_records(str(arguments.repair / "training.jsonl"), "utf-8"), rows.training):
    parser.error("The detector has learnt from other rows than those of --data that lie apart from --test.")
tested = usable_rows(list(inputs_of(data.tested, []).sources.values()), old.min_words)
tested.sort(key=lambda row: derive_seed(row.text))
destination = Destination(arguments.out, resume=Path(arguments.out, "config.yaml").exists())


def share(count: float, total: int) -> str:
    if not total:
        return "not measured"
    low, high = wilson_interval(count / total, total)
    return f"{count / total:.2f} ({low:.2f} to {high:.2f})"


with destination.claimed(), Workbench(testing(config, [old]), destination) as bench:
    shop, judged = Workshop(config, old, bench, destination), destination.folder / "judged.jsonl"
    judged.unlink(missing_ok=True)
    repaired = shop.take_in(Destination(str(arguments.repair), resume=True).part("detector"))
    thresholds = {old.name: calibrated.threshold, repaired.name: shipped_thresholds(repaired)[float(TARGET)]}

    def passes(detector: DetectorConfig, texts: Sequence[str]) -> list[bool]:
        return [bool(each and each["score"] <= thresholds[detector.name]) for each in shop.score(detector, texts)]

    def first_flagged(detector: DetectorConfig) -> list[Record]:
        drawn = tested[: DRAWN_FOR_ONE * arguments.texts]
        flagged = [row for row, ok in zip(drawn, passes(detector, [row.text for row in drawn]), strict=True) if not ok]
        print(f"{detector.name}, untouched, {len(drawn)} texts: caught {share(len(flagged), len(drawn))}")
        return flagged[: arguments.texts]

    def rewritten(policy: Policy, sources: Sequence[Record]) -> list[str]:
        (made,) = bench.rewrite([(policy, 1)], sources)
        return [one["text"] for (one,) in made]

    def report(detector: DetectorConfig, attack: str, sources: Sequence[Record], texts: Sequence[str]) -> None:
        outcomes = zip(sources, texts, passes(detector, texts), strict=True)
        pairs = [Pair(source.text, text) for source, text, got_past in outcomes if got_past]
        (verdicts,) = bench.score({judge_spec(bench.config): pairs}).values()
        about = {"detector": detector.name, "attack": attack}
        append_rows(judged, (about | pair._asdict() | said for pair, said in zip(pairs, verdicts, strict=True)))
        counts = {name: sum(said[name] for said in verdicts) for name in ("faithful", "strict")}
        figures = (f"{name} {share(count, len(sources))}" for name, count in {"past": len(pairs), **counts}.items())
        print(f"{detector.name}, {attack}, {len(sources)} texts: {', '.join(figures)}", flush=True)

    old_policy, before, after = Policy(config, old_run.read_policy()), first_flagged(old), first_flagged(repaired)
    bench.rewrite([(old_policy, 1)], [*before, *after])  # Together, they load the model once.
    report(old, "policy", before, rewritten(old_policy, before))
    report(repaired, "policy", after, rewritten(old_policy, after))

    # Without held-back rows it takes the detector's own thresholds, which were set on them.
    fresh_policy = shop.train_policy(repaired, replace(rows, held_back=[]), FRESH_POLICY)
    report(repaired, FRESH_POLICY, after, rewritten(fresh_policy, after))

    best, notes = best_rewrites(shop, repaired, thresholds[repaired.name], after)
    print(*notes, sep="\n")
    report(repaired, best_of_name(config.harden.best_of), after, best)
