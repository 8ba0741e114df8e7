"""How often the judge of meaning passes a bad rewrite and refuses a good one, on the model-labelled pairs.

python benchmarks/judge_errors.py [KEY=VALUE ...]
"""

import sys
from collections import defaultdict
from pathlib import Path

from rich.progress import track

from reward_serving.scorers.scorer import Scorer
from reward_serving.specs import judge_spec
from stealthrl.config.loading import load_config
from stealthrl.data.reader import SAMPLE, read_records
from stealthrl.evaluation.resampling import wilson_interval
from stealthrl.records import Measures, Pair
from stealthrl_jobs import preflight


def errors(verdicts: list[Measures], measure: str, is_good: bool) -> str:
    wrong = sum(bool(verdict[measure]) != is_good for verdict in verdicts)
    low, high = wilson_interval(wrong / len(verdicts), len(verdicts))
    return f"{wrong} ({low:.0%} to {high:.0%})"


def main() -> None:
    spec = judge_spec(load_config(None, sys.argv[1:]))
    preflight.download(spec.models)
    judge, sources = Scorer(spec, "cpu"), {record.id: record.text for record in read_records(SAMPLE)}
    verdicts: dict[tuple[bool, str], list[Measures]] = defaultdict(list)
    for row in track(read_records(str(Path(__file__).with_name("judge_pairs.jsonl"))), "Judging"):
        (verdict,) = judge.score([Pair(sources[row.id], row.text)])
        assert isinstance(verdict, dict), verdict
        for kind in filter(None, ["all", row.columns["kind"], row.columns.get("change")]):
            verdicts[row.columns["keeps_meaning"], kind].append(verdict)

    print("| Rewrites | Pairs | Faithful is wrong | Strict is wrong |\n| --- | --- | --- | --- |")
    for (is_good, kind), found in sorted(verdicts.items()):
        cells = " | ".join(errors(found, measure, is_good) for measure in ("faithful", "strict"))
        print(f"| {'Good' if is_good else 'Bad'}: {kind} | {len(found)} | {cells} |")


if __name__ == "__main__":
    main()
