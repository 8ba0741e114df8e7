"""Recognises public data sets, such as RAID and MAGE, by their columns, and converts their rows to standard ones."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from stealthrl.data.cells import NO_VALUE, as_json, cell_text, cell_word
from stealthrl.data.names import LABEL_FLAGS, LABEL_WORDS, TEXT, compact
from stealthrl.errors import UserError
from stealthrl.files import read_text
from stealthrl.limits import MAX_COLUMNS
from stealthrl.paths import locate
from stealthrl.records import Row

GHOSTBUSTER_AI = ("gpt", "claude", "gptprompt1", "gptprompt2", "gptsemantic", "gptwriting")  # Names of its folders.

_LIANG_GROUPS = {"Real TOEFL": "esl", "US 8th grade essay": "native"}
# The text counts too, as spreadsheets turn some ids into the same rounded number.
_SAME_ESSAY = ("id", "essay_id_comp", "text", "full_text", "label", "method", "detector", "score")
_MAGE_DOMAINS = "cmv|yelp|xsum|tldr|eli5|wp|roct|hswag|squad|sci_gen|cnn|imdb|pubmed|dialogsum"
_MAGE_SOURCE = re.compile(
    rf"(?P<domain>{_MAGE_DOMAINS}|\w+?(?=_human$|_machine))_"
    r"(machine(?!_?learning)_?(continuation_|specified_|topical_)?|(?=(human|gpt4)(_para)?$))(?P<by>.*)"
)


class PublicSet(NamedTuple):
    name: str
    needs: tuple[str, ...]
    rows: Callable[[Row], Iterable[Row]]
    unless: tuple[str, ...] = ()  # Columns that show the file to be the user's own, or relabelled by them.
    is_pair: bool = False  # A row holds a human text and AI texts.
    has_scores: bool = False


class PublicSets:
    """Recognises and converts the rows of one file."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._essays: set[int] = set()
        self.repeats = 0  # Rows that were left out, as they repeat an essay.

    def recognise(self, columns: Collection[str], text_was: str | None) -> PublicSet | None:
        """The first set whose columns are all there. `text_was` is the file's name for a column renamed to `text`."""
        present = {*columns, "full_text" if text_was == "full_text" else None}
        names = set(map(compact, columns))
        for known in _PUBLIC_SETS:
            if present.issuperset(known.needs) and names.isdisjoint(known.unless):
                return known
        # Elsewhere `document` is a name and not a text, so other columns than theirs take their name.json.
        is_liangs = "document" in present and names.isdisjoint(("text", *TEXT))
        if is_liangs and (names <= {"document", "prompt"} or liang_sibling(self._file)):
            return PublicSet("Liang and others", ("document",), self._liang)
        return None

    def rows(self, known: PublicSet, row: Row) -> list[Row]:
        # PERSUADE repeats an essay for each annotated part of it. If a part is the text, the row has both.
        if known.name == "PERSUADE" and "discourse_id" in row and not {"text", "full_text"} <= row.keys():
            row = {key: value for key, value in row.items() if not key.startswith("discourse_")}
            if (essay := hash(repr([row.get(key) for key in _SAME_ESSAY]))) in self._essays:
                self.repeats += 1
                return []
            self._essays.add(essay)
        return list(known.rows(row))

    def _liang(self, row: Row) -> Iterator[Row]:
        others = {key: value for key, value in row.items() if key != "document"}
        yield {"text": row["document"]} | self._about_liang | others

    @cached_property
    def _about_liang(self) -> Row:
        """The label and group in name.json. The folder misleads: Human_Data also holds texts edited by GPT-4."""
        if not (sibling := liang_sibling(self._file)):
            return {}
        try:
            about = json.loads(read_text(sibling, 2**20))
            label, corpus = LABEL_WORDS[compact(about["kind"])], about.get("name")
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(f"{sibling} must give the 'kind' of the texts: Human-Written or AI-Generated.") from None
        if label == "ai":
            return {"label": label, "corpus": corpus, "generator": about.get("model")}
        return {"label": label, "corpus": corpus, "group": _LIANG_GROUPS.get(str(corpus))}


def liang_sibling(file: str) -> str | None:
    """The name.json that says who wrote the texts of the JSON files beside it, in the data set of Liang and others."""
    sibling = str(Path(file).with_name("name.json")) if file.endswith((".json", ".json.gz")) else None
    return sibling if sibling and locate(sibling).is_file() else None


def ghostbuster_extras(files: Sequence[Path]) -> set[Path]:
    """The files of a Ghostbuster folder that are no essays, articles or stories. Empty for any other folder."""
    logprobs = {path for path in files if any(part.startswith("logprobs") for part in path.parts[:-1])}
    return logprobs and logprobs | {path for path in files if {"prompts", "headlines"} & set(path.parts[:-1])}


def fast_detectgpt_rows(name: str, whole: Row) -> Iterable[Row] | None:
    """The pairs in a JSON object of Fast-DetectGPT's: its data, or a detector's results. None for any other object."""
    scores = whole.get("predictions")
    if isinstance(scores, dict) and all(isinstance(scores.get(side), list) for side in ("real", "samples")):
        return _scored_rows(scores["real"], scores["samples"], whole)
    ai_key = "sampled" if "sampled" in whole else "rewritten"  # As ImBD calls it.
    if {"text", "label"} & whole.keys() or not all(isinstance(whole.get(key), list) for key in ("original", ai_key)):
        return None
    if (count := len(whole["original"])) != len(whole[ai_key]):
        raise UserError(f"{name}: its lists differ in length, so they do not make rows.")
    lists = {key: own for key, own in whole.items() if isinstance(own, list) and len(own) == count}
    keys = ["sampled" if key == ai_key else key for key in lists]
    return (dict(zip(keys, values, strict=True)) for values in zip(*lists.values(), strict=True))


def _scored_rows(human: list[Any], ai: list[Any], whole: Row) -> Iterator[Row]:
    """Pairs the scores, with their texts if there is one entry of `raw_results` for each pair."""
    raw = whole.get("raw_results")
    entries = raw if isinstance(raw, list) and len(raw) == len(human) == len(ai) else []
    for number, (real, sample, entry) in enumerate(zip_longest(human, ai, entries), start=1):
        row = {"id": number, "detector": whole.get("name"), "original_crit": real, "sampled_crit": sample}
        if isinstance(entry, dict):
            row |= {"original": entry.get("original"), "sampled": entry.get("sampled", entry.get("rewritten"))}
        yield as_json(row)


def _raid(row: Row) -> Iterator[Row]:
    is_human, attack = cell_word(row["model"]) == "human", cell_text(row["attack"])
    ours = {
        "document": row.get("source_id"),
        "generator": None if is_human else row["model"],
        "method": attack,
        "rewrite_of": None if cell_word(attack) in (None, "none") else row.get("adv_source_id"),
    }
    needs_label = cell_text(row["model"]) and cell_word(row.get("label")) not in LABEL_WORDS
    yield ours | row | ({"label": "human" if is_human else "ai"} if needs_label else {})


def _mage(row: Row) -> Iterator[Row]:
    """Converts a MAGE row, where 1 means human. A label that `src` does not confirm is left to be refused later."""
    source = _MAGE_SOURCE.fullmatch(cell_text(row["src"]) or "")
    is_human = bool(source and source["by"] == "human")
    if source and cell_word(row["label"]) == ("1" if is_human else "0"):
        ours = {"domain": source["domain"], "generator": None if is_human else source["by"] or None}
        row = ours | row | {"label": "human" if is_human else "ai"}
    yield row


def _argugpt(row: Row) -> Iterator[Row]:
    is_human = cell_word(row["model"]) == "human"
    if "exam_type" in row:  # Beside it, `score` grades the essay, and must not be taken for a detector's.
        row = {"essay_score" if key == "score" else key: value for key, value in row.items()}
    ours = {"label": "human" if is_human else "ai", "generator": None if is_human else row["model"]}
    yield row if cell_word(row["model"]) in (None, *NO_VALUE) else ours | row


def _student_essay(more: Row, row: Row) -> Iterator[Row]:
    named = next((row[key] for key in ("text_id_kaggle", "text_id", "essay_id_comp") if key in row), None)
    rated = {"proficiency": row["overall"]} if "overall" in row else {}
    yield row if "label" in row else {"id": named, "label": "human"} | more | rated | row


def _pair(human_key: str, ai_key: str, row: Row) -> Iterator[Row]:
    """Splits a row into its human and AI texts."""
    sides = {"human": row[human_key], "ai": row[ai_key]}
    texts = {label: side if isinstance(side, list) else [side] for label, side in sides.items()}
    if not any(texts.values()):
        raise ValueError(f"'{human_key}' and '{ai_key}' hold no text")
    if sum(map(len, texts.values())) > MAX_COLUMNS:
        raise ValueError(f"the row is over the limit of {MAX_COLUMNS:,} texts")
    if ai_key == "chatgpt_answers" and isinstance(sides["ai"], str) and sides["ai"].startswith("["):
        raise ValueError("its lists of answers were saved as text. Use the set's JSON Lines or Parquet")
    # Files for different generators share their questions and human texts, so those name the document.
    document = _digest(row.get("question") or sides["human"] or sides["ai"])
    shared = {"document": document, "domain": row.get("source")}
    shared |= {key: value for key, value in row.items() if key not in (human_key, ai_key, "id")}
    generator = row.get("model") or ("chatgpt" if ai_key == "chatgpt_answers" else None)
    for label, own in texts.items():
        for number, text in enumerate(own, start=1):
            identifier = f"{cell_text(row.get('id')) or document}-{label}{number}-{_digest(text)[:4]}"
            by = None if label == "human" else generator or row.get("generator")
            yield shared | {"id": identifier, "text": text, "label": label, "generator": by}


def _scored_pair(row: Row) -> Iterator[Row]:
    """Splits a row into its human and its AI score. One that is null is left out if it has no text either."""
    pair = [row.get("original") or row["original_crit"], row.get("sampled") or row["sampled_crit"]]
    name = "-".join(filter(None, [cell_text(row.get("id")), _digest(pair)]))
    shared = {"document": _digest(row["original"]) if row.get("original") else name}
    shared |= {key: value for key, value in row.items() if not key.startswith(("original", "sampled"))}
    for label, side in (("human", "original"), ("ai", "sampled")):
        text = {} if row.get(side) is None else {"text": row[side]}
        if text or row[f"{side}_crit"] is not None:
            yield shared | {"id": f"{name}-{label}", "label": label, "score": row[f"{side}_crit"]} | text


def _pairs(name: str, human_key: str, ai_key: str) -> PublicSet:
    return PublicSet(name, (human_key, ai_key), partial(_pair, human_key, ai_key), ("text", "label"), is_pair=True)


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=6).hexdigest()


_PUBLIC_SETS = (
    PublicSet("RAID", ("model", "attack", "adv_source_id"), _raid),
    PublicSet("RAID", ("model", "attack", "generation"), _raid, ("text",)),
    PublicSet("MAGE", ("label", "src"), _mage),
    PublicSet("ArguGPT", ("text", "model", "prompt_id"), _argugpt, ("label", *LABEL_FLAGS)),
    PublicSet("ELLIPSE", ("full_text", "cohesion", "phraseology"), partial(_student_essay, {"group": "esl"})),
    PublicSet("PERSUADE", ("full_text", "holistic_essay_score"), partial(_student_essay, {})),
    PublicSet("PERSUADE", ("full_text", "discourse_id"), partial(_student_essay, {})),
    PublicSet(
        "Fast-DetectGPT",
        ("original_crit", "sampled_crit"),
        _scored_pair,
        ("text", "label"),
        is_pair=True,
        has_scores=True,
    ),
    _pairs("HC3", "human_answers", "chatgpt_answers"),
    _pairs("M4", "human_text", "machine_text"),
    _pairs("Fast-DetectGPT", "original", "sampled"),
    _pairs("pairs", "human_text", "ai_text"),
)
