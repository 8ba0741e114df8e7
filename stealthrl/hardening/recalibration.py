"""What a detector without weights gets: thresholds, the normaliser as a wrapper, and the texts that it gets wrong."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers

from stealthrl.cache import CachedBackend
from stealthrl.config import Config, DetectorConfig
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.inputs import Inputs
from stealthrl.evaluation.pipeline import measure
from stealthrl.evaluation.table import Table
from stealthrl.files import write_atomically
from stealthrl.hardening.comparison import MAIN_TARGET
from stealthrl.hardening.outputs import write_rows
from stealthrl.hardening.plan import RepairData
from stealthrl.hardening.splits import RepairRows
from stealthrl.hardening.thresholds import Scored, at_recommended, scored, thresholds_of, write_thresholds
from stealthrl.messages import counted, say, warn
from stealthrl.models.normaliser import normaliser_for
from stealthrl.pages import render
from stealthrl.records import Record, Row

WRAPPER_FILE, MINED_FILE = "normalised.py", "mined.jsonl"


def recalibrate(
    cache: CachedBackend,
    config: Config,
    detector: DetectorConfig,
    data: RepairData,
    humans: Sequence[Record],
    folder: Path,
) -> Row:
    """Writes those files, and returns the thresholds. The recommended ones hold with the wrapper and without it."""
    normaliser = normaliser_for(row.text for row in humans)
    as_written = scored(cache, config, detector, humans)
    thresholds = thresholds_of(detector, as_written, config, data.by)
    plain = [replace(row, text=normaliser.normalize_str(row.text)) for row in humans]
    if plain != list(humans):
        wrapped = thresholds_of(detector, scored(cache, config, detector, plain), config, data.by)["recommended"]
        for target, own in thresholds["recommended"].items():
            thresholds["recommended"][target] = max(own, wrapped.get(target, own), key=lambda each: each["score"])
    write_thresholds(folder, thresholds)
    _write_wrapper(folder, normaliser)
    ai_rows = RepairRows(data.rows, []).sources
    of_ai = scored(cache, config, detector, ai_rows[: config.calibration.max_rows])
    _say_what_it_catches(of_ai, thresholds)
    _write_mined(folder, as_written, of_ai, thresholds["overall"][MAIN_TARGET]["score"], data.by)
    return thresholds


def tested(
    cache: CachedBackend,
    config: Config,
    detector: DetectorConfig,
    thresholds: Row,
    inputs: Inputs,
    notes: Sequence[str],
) -> Table:
    """The scores of the tested texts, to be read at the recommended threshold."""
    methods = measure(cache, config, inputs, {ORIGINAL: inputs.original})
    return Table(inputs.texts, methods, [at_recommended(detector, thresholds, config, inputs)], [*notes, *inputs.notes])


def _say_what_it_catches(of_ai: Scored, thresholds: Row) -> None:
    if not of_ai:
        say("--data has no AI text, so what it catches is unknown.")
        return
    caught, at_most = (
        sum(score > thresholds[kind][MAIN_TARGET]["score"] for _, score in of_ai) for kind in ("recommended", "overall")
    )
    say(
        f"At the threshold for 5% it catches {caught:,} of {counted(len(of_ai), 'AI text')}. The `overall` one, which "
        f"protects no slice of writers, catches {at_most:,}."
    )
    if at_most <= float(MAIN_TARGET) * len(of_ai):
        warn("That is no better than chance. If a lower score is meant to be AI, negate the scores.")


def _write_wrapper(folder: Path, normaliser: normalizers.Normalizer) -> None:
    holder = Tokenizer(models.BPE())  # Only a tokenizer can be saved.
    holder.normalizer = normaliser
    write_atomically(folder / "normaliser.json", holder.to_str().encode())
    write_atomically(folder / WRAPPER_FILE, f"{render(f'hardening/{WRAPPER_FILE}.jinja')}\n".encode())


def _write_mined(folder: Path, humans: Scored, of_ai: Scored, threshold: float, by: Sequence[str]) -> None:
    """The human texts that it flags and the AI texts that it misses, the furthest from the threshold first."""
    accused = sorted((each for each in humans if each[1] > threshold), key=lambda each: -each[1])
    missed = sorted((each for each in of_ai if each[1] <= threshold), key=lambda each: each[1])
    wrong = accused + missed
    write_rows(folder / MINED_FILE, [row for row, _ in wrong], by, score=[score for _, score in wrong])
