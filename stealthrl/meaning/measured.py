"""The default judge's errors, as `benchmarks/judge_errors.py` last measured them."""

import json
from pathlib import Path

from stealthrl.messages import percent

FILE = Path(__file__).with_suffix(".json")


def errors_in_one_line(judge: str) -> str:
    """What a report says of its judge."""
    measured = json.loads(FILE.read_bytes())
    rates = [
        f"{percent(own['bad']['faithful'] / own['bad']['pairs'])} and "
        f"{percent(1 - own['good']['faithful'] / own['good']['pairs'])} of {name}"
        for name in ("a policy's rewrites", "planted changes", "DEMETR's translations")
        if (own := measured["sets"].get(name))
    ]
    opening = "The judge" if judge == measured["judge"] else f"The errors of {judge} are unknown. The default judge"
    return f"{opening} passes some bad rewrites and refuses some good ones: {', '.join(rates)}."
