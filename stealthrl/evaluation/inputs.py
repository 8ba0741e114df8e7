"""The texts of an evaluation: those tested, those that calibrate, and rewrites that were made elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from stealthrl.config import DataConfig
from stealthrl.data.cells import NEEDS_LABEL, ORIGINAL, cell_key, cell_text, is_original, method_of, text_of
from stealthrl.data.documents import Documents, document_of, near_copies, source_id
from stealthrl.data.reader import HELD_OUT_SAMPLE, Source, read_data, read_or_sample
from stealthrl.errors import UserError
from stealthrl.evaluation.table import Texts, TextsBuilder
from stealthrl.messages import counted
from stealthrl.paths import STANDARD_INPUT
from stealthrl.records import Record
from stealthrl.text import gist

Rewrites = dict[str, dict[int, str]]  # By method, then by the row of their source.

_BUNDLED = "The texts are a dozen bundled, model-written passages."
SHARED_WITH_TEST = "Calibration rows that share a document or a text with the human test rows, and are left out"


@dataclass(frozen=True)
class Inputs:
    records: list[Record]  # The original texts: the data's, then the calibration file's.
    texts: Texts
    rewrites: Rewrites
    notes: list[str]
    methods_by_file: list[set[str]] = field(default_factory=list)  # Of each --rewrites.

    @property
    def original(self) -> dict[int, str]:
        return {row: record.text for row, record in enumerate(self.records)}

    @cached_property
    def sources(self) -> dict[int, Record]:
        return {row: record for row, record in enumerate(self.records) if record.label == "ai"}


def read_inputs(
    data: list[Source], calibration: list[Source], rewrite_files: list[Source], by: list[str], settings: DataConfig
) -> Inputs:
    rows = read_or_sample(data, settings, HELD_OUT_SAMPLE)
    by_file = {}
    for file in dict.fromkeys(rewrite_files):
        method = "rewrites" if str(file) == STANDARD_INPUT else Path(str(file).removesuffix(".gz")).stem
        by_file[file] = [(cell_text(row.columns.get("method")) or method, row) for row in read_data([file], settings)]
    calibrating = (", ".join(map(str, calibration)), read_data(calibration, settings)) if calibration else None
    inputs = inputs_of(rows, by, calibrating, list(chain(*by_file.values())))
    inputs.methods_by_file.extend(inputs.rewrites.keys() & dict(own) for own in by_file.values())
    if not data:
        inputs.notes.insert(0, f"{_BUNDLED} They show the report, and no more.")
    return inputs


def holds_own_texts(folder: Path) -> bool:
    """Whether an evaluation's results are of the user's texts, and not of the bundled ones."""
    return (folder / "results.json").exists() and _BUNDLED not in (folder / "results.json").read_text("utf-8")


def inputs_of(
    rows: Sequence[Record],
    by: Sequence[str],
    calibration: tuple[str, Sequence[Record]] | None = None,
    named_rewrites: Sequence[tuple[str, Record]] = (),
) -> Inputs:
    """Sorts rows into original texts and their rewrites. `calibration` is a file's name with its rows."""
    records = _labelled([record for record in rows if is_original(record)])
    if not records:
        raise UserError("There is no original text to test: every row has a 'method'.")
    made_elsewhere = [*((method_of(record.columns), record) for record in rows), *named_rewrites]
    rewrites, notes = _match([pair for pair in made_elsewhere if pair[0].lower() != ORIGINAL], records)

    tested = len(records)
    if calibration:
        humans, left_out = _calibration_rows(*calibration, records)
        records += humans
        notes += [f"{SHARED_WITH_TEST}: {left_out:,}."] if left_out else []

    builder, documents = TextsBuilder(by), Documents()
    for row, record in enumerate(records):
        own = cell_text(record.columns.get("id")) if row < tested else None
        builder.add(record.id, record.label == "ai", in_data=row < tested)
        builder.describe(row, documents.name(record, own), record.text, record.columns)
    return Inputs(records, builder.build(), rewrites, notes)


def _labelled(records: list[Record]) -> list[Record]:
    if unlabelled := next((record for record in records if record.label is None), None):
        raise UserError(f"{unlabelled.origin}: to be evaluated {NEEDS_LABEL}.")
    return records


def _calibration_rows(name: str, given: Sequence[Record], tested: list[Record]) -> tuple[list[Record], int]:
    rows = _labelled([row for row in given if is_original(row)])
    if not (humans := [record for record in rows if record.label == "human"]):
        raise UserError(f"{name} has no original human row to calibrate on.")
    test_humans = [record for record in tested if record.label == "human"]
    texts, documents = {gist(row.text) for row in test_humans}, set(map(document_of, test_humans)) - {None}
    copies = near_copies(humans, test_humans)
    own = [row for at, row in enumerate(humans) if at not in copies and gist(row.text) not in texts]
    if not (own := [row for row in own if document_of(row) not in documents]):
        raise UserError(
            f"Every human row of {name} shares a document or a text with the tested rows. "
            "Without --calibration, those are split by document."
        )
    return own, len(humans) - len(own)


def _match(rewrites: list[tuple[str, Record]], records: list[Record]) -> tuple[Rewrites, list[str]]:
    """Finds each rewrite's source: by the id in its `rewrite_of` or `id`, or by the text in its `source`."""
    rows_by_id, rows_by_text, rows_by_raid_key = defaultdict(list), defaultdict(list), defaultdict(list)
    for row, record in enumerate(records):
        rows_by_id[cell_key(record.id)].append(row)
        rows_by_text[record.text].append(row)
        rows_by_raid_key[_raid_key(record)].append(row)
    matched: Rewrites = defaultdict(dict)
    of_humans = 0
    for method, rewrite in rewrites:
        named = source_id(rewrite.columns)
        same_id = rows_by_id[cell_key(named)] if named else []
        # A `source` that the original row has too is a column like any other, such as the name of a corpus.
        source = rewrite.columns.get("source")
        has_source = bool(source) and isinstance(source, str)
        has_source &= all(records[row].columns.get("source") != source for row in same_id)
        same_text = rows_by_text[text_of(rewrite.columns, "source")] if has_source else []
        if has_source and not same_text:
            raise UserError(f"{rewrite.origin}: its 'source' is not among the tested texts.")
        rows = [row for row in same_text if row in same_id] or same_text or same_id
        if not rows and "attack" in rewrite.columns and document_of(rewrite):
            rows = rows_by_raid_key[_raid_key(rewrite)]
        if not rows:
            raise UserError(f"{rewrite.origin}: this rewrite has neither the 'id' nor the 'source' of a tested text.")
        sources = [row for row in rows if records[row].label == "ai"]
        if not sources or rewrite.label == "human":
            of_humans += 1
        elif len({records[row].text for row in sources}) > 1:
            raise UserError(f"{rewrite.origin}: several AI texts have the id '{named}'.")
        elif (free := next((row for row in sources if row not in matched[method]), None)) is None:
            raise UserError(f"{rewrite.origin}: its source has a rewrite by '{method}' already.")
        else:
            matched[method][free] = rewrite.text
    return dict(matched), [f"Left out: {counted(of_humans, 'rewrite')} of human text."] if of_humans else []


def _raid_key(record: Record) -> tuple[str | None, ...]:
    """The values that tie an attacked row of the RAID data set to its source, where `adv_source_id` is missing."""
    return tuple(cell_text(record.columns.get(key)) for key in ("document", "model", "decoding", "repetition_penalty"))
