"""`stealthrl data`. It holds one row at a time."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from stealthrl.config.data import DataConfig
from stealthrl.data.reader import Reading
from stealthrl.data.writer import record_row
from stealthrl.plurals import counted
from stealthrl_jobs.console import say

_COUNTED = ("label", "group", "domain", "generator", "method")
_MOST_NAMED = 8


def show_data(file: str, data: DataConfig) -> None:
    reading, tally = Reading(file, data), _Tally()
    for record in reading.records():
        row = record_row(record)
        tally.add(row)
        sys.stdout.write(f"{json.dumps(row | {'document': row['document'] or record.id})}\n")
    sys.stdout.flush()
    public = f", in the shape of {reading.columns.public_set}" if reading.columns.public_set else ""
    say(f"{reading.shown} is {reading.kind}{public}.")
    if taken := [f"{role} from '{name}'" for role, name in reading.columns.taken_from.items()]:
        say(f"Columns: {', '.join(taken)}.")
    for line in tally.lines():
        say(line)


class _Tally:
    def __init__(self) -> None:
        self._values: dict[str, Counter[str | None]] = defaultdict(Counter)
        self._lengths: Counter[int] = Counter()
        self._texts: set[int] = set()

    def add(self, row: dict[str, Any]) -> None:
        for key in _COUNTED:
            self._values[key][row[key]] += 1
        self._lengths[len(row["text"].split())] += 1
        self._texts.add(hash(row["text"]))

    def lines(self) -> Iterator[str]:
        count, lengths = self._lengths.total(), sorted(self._lengths)
        shorter = accumulate(self._lengths[length] for length in lengths)
        median = next(length for length, seen in zip(lengths, shorter, strict=True) if 2 * seen >= count)
        yield f"Texts: {count:,}, of {lengths[0]:,} to {counted(lengths[-1], 'word')}, with a median of {median:,}."
        for key, values in self._values.items():
            if key == "label" or set(values) != {None}:
                named = [f"{number:,} {(value or 'without')[:40]}" for value, number in values.most_common(_MOST_NAMED)]
                more = f", and {len(values) - _MOST_NAMED:,} more" if len(values) > _MOST_NAMED else ""
                yield f"{key.capitalize()}: {', '.join(named)}{more}."
        if None in self._values["label"]:
            yield "To evaluate a text it needs a label: see data.columns.label, or data.label for a whole file."
        if repeats := count - len(self._texts):
            yield f"Repeats of an earlier text: {repeats:,}."
