"""Which rows a repair trains on, and which set its thresholds. No split depends on a seed."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from stealthrl.config import TARGETS, Config
from stealthrl.config.data import Label
from stealthrl.data.cells import cell_key, cell_text, is_original
from stealthrl.data.documents import Documents, ngram_hashes, overlapping, source_id
from stealthrl.errors import UserError, suggest
from stealthrl.hashing import derive_seed, shuffled
from stealthrl.messages import counted
from stealthrl.records import Record
from stealthrl.scoring.thresholds import rows_needed

MIN_HUMAN_ROWS = rows_needed(TARGETS[-1])
MIN_AI_ROWS = 10

_HELD_OUT_SHARE = 0.2
_LEFT_TO_TRAIN_ON = 40  # The human documents that a slice must keep, if it gives up more than its share.
_VALIDATION_SHARE = 0.1  # The most of either label that a domain may have, to be spared from training unasked.
_FEWEST_VALIDATED, _MOST_VALIDATED = 30, 200  # Rows of each label.
_LABELS: tuple[Label, ...] = ("human", "ai")

_Slice = tuple[str, str]  # A column and its value.


@dataclass(frozen=True)
class RepairRows:
    training: list[Record]
    held_out: list[Record]  # Original texts only. The human ones set the thresholds.
    validation_domain: str | None = None  # It is held out whole, and chooses the checkpoint.

    @property
    def calibration(self) -> list[Record]:
        return [row for row in self.held_out if row.label == "human"]

    @property
    def sources(self) -> list[Record]:
        return shuffled(row for row in self.training if row.label == "ai" and is_original(row))

    @property
    def validation(self) -> list[Record]:
        own = shuffled(
            row for row in self.held_out if self.validation_domain and domain_of(row) == self.validation_domain
        )
        return [row for label in _LABELS for row in [row for row in own if row.label == label][:_MOST_VALIDATED]]

    def to_rewrite(self, count: int, round_number: int) -> list[Record]:
        """A round's sources. Each round takes new ones, until none are left."""
        sources = self.sources
        start = (round_number - 1) * count % len(sources)
        return [*sources[start:], *sources[:start]][:count]

    def without(self, domains: Container[str]) -> "RepairRows":
        training, held_out = (
            [r for r in part if domain_of(r) not in domains] for part in (self.training, self.held_out)
        )
        return RepairRows(training, held_out)


def repair_rows(rows: Sequence[Record], config: Config) -> RepairRows:
    """Holds out the validation domain whole, if there is one, and some documents of the others."""
    settings, rest, aside = config.harden, list(rows), list[Record]()
    if domain := _validation_domain(rows, settings.validation_domain):
        rest = []
        for document in by_document(rows).values():
            (aside if any(domain_of(row) == domain for row in document) else rest).extend(document)
    split = split_rows(rest, config.calibration.max_rows, settings.held_out_documents)
    return RepairRows(split.training, [*split.held_out, *filter(is_original, aside)], domain)


def _validation_domain(rows: Sequence[Record], wanted: str | None) -> str | None:
    counts = Counter((domain_of(row), row.label) for row in rows if is_original(row))
    sizes = Counter(map(domain_of, rows))
    able = [name for name in sizes if name and all(counts[name, label] >= _FEWEST_VALIDATED for label in _LABELS)]
    if wanted == "auto":
        most = {label: _VALIDATION_SHARE * sum(row.label == label for row in rows) for label in _LABELS}
        spare = [name for name in able if len(sizes) > 2 and all(counts[name, each] <= most[each] for each in most)]
        return min(spare, key=lambda name: (sizes[name], name), default=None)
    if wanted is not None and (wanted not in able or len(sizes) == 1):
        rule = f"harden.validation_domain must be one of several domains, with {_FEWEST_VALIDATED} rows of each label"
        raise UserError(f"{rule}. {suggest(wanted, able)}")
    return wanted


def split_rows(rows: Sequence[Record], max_calibration_rows: int, documents_per_slice: int = 0) -> RepairRows:
    """Holds out about a fifth of the documents: less of much data, and more of a small domain or writer group.

    A hash of each document's name decides, so a later repair with more or less data holds out nearly the same ones.
    """
    counts = Counter(row.label for row in rows if is_original(row))
    if absent := next((label for label in _LABELS if not counts[label]), None):
        raise UserError(f"--data has no usable row labelled '{absent}'. A detector learns from both labels.")
    documents = sorted(by_document(rows).items(), key=lambda item: _place(item[0]))
    sizes = Counter(each for _, document in documents for each in _slices_of(document))
    lacking = Counter({each: min(documents_per_slice, size - _LEFT_TO_TRAIN_ON) for each, size in sizes.items()})
    # A text that quotes what a trained one quotes, such as an essay's prompt, will have no say in the thresholds.
    quoting = _quoting([document for _, document in documents]) if documents_per_slice else set()
    split, humans = RepairRows([], []), 0
    for name, document in documents:
        slices = _slices_of(row for row in document if row.text not in quoting)
        is_in_share = _place(name) < _HELD_OUT_SHARE and humans < max_calibration_rows
        if humans < MIN_HUMAN_ROWS or is_in_share or any(lacking[each] > 0 for each in slices):
            split.held_out.extend(filter(is_original, document))
            humans += sum(map(is_human, document))
            lacking.subtract(slices)
        else:
            split.training.extend(document)
    if documents_per_slice and len(split.sources) < MIN_AI_ROWS:  # They were held out with their human counterparts.
        return split_rows(rows, max_calibration_rows)
    if counts["human"] - humans < MIN_HUMAN_ROWS:
        raise UserError(
            f"--data has too few human rows, {counts['human']}. A repair takes {MIN_HUMAN_ROWS} to train on and "
            f"{MIN_HUMAN_ROWS} of other documents to set its threshold, and some hundred to be of use."
        )
    if len(split.sources) < MIN_AI_ROWS:
        raise UserError(
            f"--data has too few AI rows: of its {counts['ai']}, {counted(len(split.sources), 'is', 'are')} left to "
            f"train on once some documents are held out. A repair takes {MIN_AI_ROWS}."
        )
    return split


def _quoting(documents: Sequence[Sequence[Record]]) -> set[str]:
    """The human texts that share a long phrase with another document."""
    counts = Counter(gram for rows in documents for gram in {gram for row in rows for gram in ngram_hashes(row.text)})
    humans = (row.text for rows in documents for row in rows if is_human(row))
    return {text for text in humans if any(counts[gram] > 1 for gram in ngram_hashes(text))}


def calibration_only(rows: Sequence[Record], max_rows: int, documents_per_slice: int = 0) -> list[Record]:
    """The rows that set the thresholds of a detector that is not fine-tuned. A small slice adds to `max_rows`."""
    humans = shuffled(filter(is_human, rows))
    if len(humans) < MIN_HUMAN_ROWS:
        raise UserError(f"--data has too few human rows, {len(humans)}. A threshold takes {MIN_HUMAN_ROWS} or more.")
    chosen, names, documents = list[Record](), Documents(), defaultdict[_Slice, set[str]](set)
    for row in humans:
        own = [documents[each] for each in _slices_of([row])]
        if len(chosen) < max(max_rows, MIN_HUMAN_ROWS) or any(len(each) < documents_per_slice for each in own):
            chosen.append(row)
            name = names.name(row)
            for each in own:
                each.add(name)
    return chosen


def by_document(rows: Sequence[Record]) -> dict[str, list[Record]]:
    """Groups rows by document. Rows with the same words share one, and a rewrite joins that of its source."""
    documents, names, by_id = defaultdict(list), Documents(), dict[str | None, str]()
    for row in sorted(shuffled(rows), key=lambda row: not is_original(row)):
        if is_original(row):
            name = names.name(row)
        else:
            of_source = names.holding(cell_text(row.columns.get("source")) or "")
            name = names.name(row, by_id.get(cell_key(source_id(row.columns))), of_source)
        if row.label == "ai" and (own_id := cell_key(row.columns.get("id"))):
            by_id.setdefault(own_id, name)
        documents[name].append(row)
    return documents


def apart_from(rows: Sequence[Record], tested: Sequence[Record]) -> list[Record]:
    """The rows, without those of any document that overlaps with a tested text."""
    shared = {rows[index].text for index in overlapping(rows, tested)}
    documents = by_document(rows).values() if shared else [rows]
    return [row for document in documents if not any(each.text in shared for each in document) for row in document]


def is_human(row: Record) -> bool:
    return row.label == "human" and is_original(row)


def domain_of(row: Record) -> str | None:
    return cell_text(row.columns.get("domain"))


def _slices_of(rows: Iterable[Record]) -> set[_Slice]:
    """The domains and writer groups of the human rows, and the slice of all human text."""
    return {
        (column, value)
        for row in filter(is_human, rows)
        for column, value in (("", "all"), ("domain", domain_of(row)), ("group", row.group))
        if value
    }


def _place(document: str) -> float:
    """A hash of the document's name, uniform on [0, 1). Its salt decides stored splits, so it must not change."""
    return derive_seed("held back", document) / 2**63
