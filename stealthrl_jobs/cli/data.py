"""The commands that get data and models ready."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, Any

from typer import Option

import stealthrl
from stealthrl.config import load_config
from stealthrl.data.reader import Reading
from stealthrl.data.settings import name_unused_keys
from stealthrl.data.writer import shown_row
from stealthrl.messages import counted, say
from stealthrl.text import count_words
from stealthrl.usage import Usage
from stealthrl_jobs.cli.options import Commands, ConfigName, File, Many, Settings, call

app = Commands()
More = Annotated[Many, Option("--detector", metavar="NAME", help="One more detector. Repeatable.")]

_COUNTED = ("label", "group", "domain", "generator", "method")
_MOST_NAMED = 8


@app.command()
def data(file: File, config: ConfigName = None, overrides: Settings = None) -> None:
    """Prints a file's rows as every command understands them.

    Example: stealthrl data essays.csv --set data.columns.text=Answer
    """
    # As `stealthrl.read` does, but holding one row at a time.
    Usage("data").name_ignored(config, overrides or ())
    settings = load_config(config, overrides or ()).data
    name_unused_keys([file], settings)
    reading, tally = Reading(file, settings), _Tally()
    for row in map(shown_row, reading.records()):
        tally.add(row)
        sys.stdout.write(f"{json.dumps(row)}\n")
    sys.stdout.flush()
    public = f", in the shape of {reading.columns.public_set}" if reading.columns.public_set else ""
    say(f"{reading.shown} is {reading.kind}{public}.")
    if taken := [f"{role} from '{name}'" for role, name in reading.columns.taken_from.items()]:
        say(f"Columns: {', '.join(taken)}.")
    for line in tally.lines():
        say(line)


@app.command()
def prepare(
    data: Annotated[list[str], Option(metavar="FILE", help="Texts with their labels. Repeatable.")],
    out: Annotated[str | None, Option(metavar="DIR", help="A new folder for the three sets.")] = None,
    config: ConfigName = None,
    overrides: Settings = None,
) -> None:
    """Makes training, calibration and test sets of passages, split by document and matched in length.

    Example: stealthrl prepare --data human.csv --data generated.jsonl --out sets
    """
    call(stealthrl.prepare, locals())


@app.command()
def pull(config: ConfigName = None, overrides: Settings = None, detectors: More = None) -> None:
    """Downloads a config's models, so that every command then runs offline with it.

    Example: stealthrl pull --config cpu --detector binoculars
    """
    say(f"Ready: {', '.join(call(stealthrl.pull, locals()))}.")


class _Tally:
    def __init__(self) -> None:
        self._values: dict[str, Counter[str | None]] = defaultdict(Counter)
        self._lengths: Counter[int] = Counter()
        self._texts: set[int] = set()

    def add(self, row: dict[str, Any]) -> None:
        for key in _COUNTED:
            self._values[key][row[key]] += 1
        self._lengths[count_words(row["text"])] += 1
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
