"""The default judge's errors, as `benchmarks/judge_errors.py` last measured them."""

import json
from pathlib import Path

from stealthrl.messages import percent

FILE = Path(__file__).with_suffix(".json")

_QUOTED = ("a policy's rewrites", "planted changes", "DEMETR's translations")


def errors_in_one_line(judge: str) -> str:
    """What a report says of its judge."""
    measured = json.loads(FILE.read_bytes())

    def errors(name: str) -> str:
        bad, good = (measured["sets"][name][label] for label in ("bad", "good"))
        passed, refused = bad["faithful"] / bad["pairs"], 1 - good["faithful"] / good["pairs"]
        return f"{percent(passed)} and {percent(refused)} on {name}"

    opening = "The judge" if judge == measured["judge"] else f"The errors of {judge} are unknown. The default judge"
    return f"{opening} passes some bad rewrites and refuses some good ones: {', '.join(map(errors, _QUOTED))}."
