"""`stealthrl prepare`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from stealthrl.config.schema import Config
from stealthrl.data.reader import Reading
from stealthrl.data.writer import record_line
from stealthrl.errors import UserError
from stealthrl.files import write_atomically
from stealthrl.plurals import counted
from stealthrl.preparation.sets import CALIBRATION, TEST, TRAINING, Preparation
from stealthrl.records import Record
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.destination import Destination


def prepare(data: Sequence[str], out: str | None, config: Config) -> None:
    destination, settings = Destination(out, resume=False, can_resume=False), config.prepare
    records = (record for name in dict.fromkeys(data) for record in Reading(name, config.data).records())
    made = Preparation(records, settings, config.seed)
    left_out = [f"{reason}: {count:,}" for reason, count in made.left_out.items() if count]
    if not any(made.sets.values()):
        raise UserError(
            f"No passage is left of {counted(made.texts, 'text')}. Left out are {'; '.join(left_out)}. "
            "See the keys of `prepare`."
        )

    shares = {TRAINING: settings.training_share, CALIBRATION: settings.calibration_share, TEST: settings.test_share}
    with destination.claimed():
        say(f"Read {counted(made.texts, 'text')}.{' Left out:' if left_out else ''}")
        for line in left_out:
            say(f"  {line}")
        for name, share in shares.items():
            if rows := made.sets[name]:
                write_atomically(destination.folder / f"{name}.jsonl", map(record_line, rows))
                say(f"{name}.jsonl: {'; '.join(_describe(rows))}.")
            elif share:
                warn(f"No passage is left for {name}.jsonl, so it is not written. It takes more documents.")
        destination.publish()
    say(f"The sets are in {destination.name}.", "bold green")


def _describe(rows: Sequence[Record]) -> Iterator[str]:
    yield counted(len({row.columns["document"] for row in rows}), "document")
    for kind, count in sorted(Counter(map(_kind, rows)).items()):
        yield f"{count:,} {kind} of {fmean(len(row.text.split()) for row in rows if _kind(row) == kind):.1f} words"


def _kind(row: Record) -> str:
    return f"human ({row.group})" if row.label == "human" and row.group else str(row.label)
