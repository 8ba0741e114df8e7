"""Maps a file's column names, labels and groups to the standard ones."""

import json
import reprlib
import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from stealthrl.config import FileConfig
from stealthrl.data.cells import NO_VALUE, cell_word, flag
from stealthrl.data.names import GROUP_FLAGS, GROUP_WORDS, LABEL_FLAGS, LABEL_WORDS, ONLY_ONCE, TEXT, compact
from stealthrl.data.public_sets import PublicSet, PublicSets
from stealthrl.errors import UserError, suggest
from stealthrl.limits import MAX_COLUMNS, WIDE_ROW
from stealthrl.messages import counted, warn
from stealthrl.records import Row

_OPPOSITE = {"ai": "human", "human": "ai", "esl": "native", "native": "esl"}
_FLAGS: dict[str, Mapping[str, str]] = {"label": LABEL_FLAGS, "group": GROUP_FLAGS}
_NOT_KNOWN = {*NO_VALUE, "unknown", "?"}
_ADVICE = "Say what its values mean with data.labels, as in --set 'data.labels={0: human, 1: ai}'"


class _Layout(NamedTuple):
    """How to read the rows that have one set of keys."""

    keys: list[str]
    public: PublicSet | None
    text: str | None  # The column to rename to `text`.
    flags: dict[str, list[str]]  # For `label` and `group`, the yes/no columns that fill in an empty value.


class Columns:
    def __init__(self, name: str, shown: str, settings: FileConfig, needs_text: bool = True) -> None:
        self._shown, self._settings, self._needs_text = shown, settings, needs_text
        self._public_sets = PublicSets(name)
        self._layout = lru_cache(maxsize=256)(self._make_layout)
        self._meanings = {
            role: {cell_word(value): meaning for value, meaning in given.items()}
            for role, given in (("label", settings.labels), ("group", settings.groups))
        }
        self._unused = {role for role, meanings in self._meanings.items() if meanings}
        self._is_flag: dict[str, bool] = {}
        self._warned: set[str] = set()
        self._seen: dict[str, None] = {}
        self.taken_from: dict[str, str] = {}  # The file's own name for each standard column.
        self.public_set: str | None = None
        self.spellings: dict[str, str] = {}  # The file's own spelling of each key.

    def rows(self, found: Row) -> Iterable[Row]:
        """Converts a file's row to standard rows: one, or several if it pairs human and AI texts."""
        if len(found) > MAX_COLUMNS:
            raise ValueError(WIDE_ROW)
        layout = self._layout(tuple(found))
        row = dict(zip(layout.keys, found.values(), strict=True))
        rows = self._public_sets.rows(layout.public, row) if layout.public else [row]
        if layout.public and rows and rows != [row]:
            self.public_set = layout.public.name
            self._agree("label", row.get("label"), rows[0].get("label"))
        for each in rows:
            if layout.text:
                each["text"] = each.pop(layout.text)
            each["label"], each["group"] = self._label(each, layout), self._group(each, layout)
            for role, keys in layout.flags.items():
                self._warn_of_clashes(role, each, keys)
        return rows

    def check_named(self) -> None:
        for role, name in self._settings.columns.items():
            if name and self._seen and role not in self.taken_from:
                hint = suggest(name, self._seen)
                raise UserError(f"{self._shown} has no column '{name}', which data.columns.{role} names. {hint}")

    def report(self) -> None:
        """Once all rows are read, warns of what the records do not show."""
        if repeats := self._public_sets.repeats:
            warn(f"{self._shown}: each essay is read once, and not from {counted(repeats, 'more row')} of its parts.")
        for role in sorted(self._unused):
            warn(
                f"{self._shown}: data.{role}s matches no {role} here. If a column holds them, set data.columns.{role}."
            )

    def _make_layout(self, found: tuple[str, ...]) -> _Layout:
        keys = plain_keys(found)
        self.spellings |= zip(keys, map(str.strip, found), strict=True) if len(self.spellings) < MAX_COLUMNS else ()
        self._seen |= dict.fromkeys(keys) if len(self._seen) < 100 else {}
        keys = self._as_named(keys)
        public = self._public_sets.recognise(keys, text_was=self.taken_from.get("text"))
        texts = [] if "text" in keys else [key for key in keys if compact(key) in ("text", *TEXT)]
        is_pair = bool(public and public.is_pair)
        # In a file of scores, `content` may be anything, and one score cannot belong to a pair of texts.
        if is_pair or not self._needs_text:
            texts = []
        if public and is_pair and not (self._needs_text or public.has_scores):
            public = None
        if len(texts) > 1:
            raise ValueError(f"the text could be in {' or in '.join(map(repr, texts))}. Set data.columns.text")
        flags = {
            role: [key for key in keys if compact(key) in names and role not in self._settings.columns]
            for role, names in _FLAGS.items()
        }
        self.taken_from |= {"text": texts[0]} if texts else {}
        return _Layout(keys, public, next(iter(texts), None), flags)

    def _as_named(self, keys: list[str]) -> list[str]:
        """Renames keys as data.columns says. A column whose name is taken over gets the prefix `file_`."""
        named = self._settings.columns
        renamed = [f"file_{key}" if key in named else key for key in keys]
        for role, name in named.items():
            wanted = (name or "").strip().lower()
            alike = [key for key in keys if key == wanted] or [k for k in keys if compact(k) == compact(wanted) != ""]
            if alike:
                renamed[keys.index(alike[0])], self.taken_from[role] = role, alike[0]
        return renamed

    def _label(self, row: Row, layout: _Layout) -> str | None:
        if (value := row.get("label")) in ("human", "ai") and not self._settings.labels:
            return str(value)
        word = cell_word(value)
        if word is None or (word in NO_VALUE and word not in self._meanings["label"]):
            return self._from_flags("label", row, layout) or self._settings.label
        if label := self._meaning("label", word) or LABEL_WORDS.get(compact(word)):
            return label
        if word in ("0", "1", "true", "false"):
            raise ValueError(f"the label is {word}, and 0 and 1 mean opposite things in different data sets. {_ADVICE}")
        raise ValueError(f"'label' must be 'human' or 'ai', not {reprlib.repr(word)}. {_ADVICE}")

    def _group(self, row: Row, layout: _Layout) -> Any:
        word = cell_word(row.get("group"))
        if word is None or (word in NO_VALUE and word not in self._meanings["group"]):
            return self._from_flags("group", row, layout) or self._settings.group
        if meaning := self._meaning("group", word):
            return meaning
        if word not in ("esl", "native"):
            self._warn_of_other_group(word, layout)
        return row["group"]

    def _warn_of_other_group(self, word: str, layout: _Layout) -> None:
        if layout.flags["group"]:
            hint = f"For ESL and native writers, set data.columns.group={layout.flags['group'][0]}"
            self._warn_once(f"the groups are those in 'group', such as {reprlib.repr(word)}. {hint}", topic=hint)
        if (meant := GROUP_WORDS.get(compact(word), word)) != word:
            setting = shlex.quote(f"data.groups={json.dumps({word: meant})}")
            hint = f"To count it as '{meant}', add --set {setting}"
            self._warn_once(f"{reprlib.repr(word)} is a group of its own. {hint}")

    def _meaning(self, role: str, word: str) -> str | None:
        """The label or group that a value stands for, by the settings or else by the name of its column."""
        column = self.taken_from.get(role, role) if role in self._settings.columns else role
        return self._agree(role, word, self._of_flag(role, column, word))

    def _agree(self, role: str, value: Any, known: str | None) -> str | None:
        """Checks the settings against the columns, so that those for another file cannot flip this one's labels."""
        if (said := self._meanings[role].get(cell_word(value))) and known and said != known:
            raise ValueError(
                f"data.{role}s says that {value} is {said}, but the file's columns say {known}. "
                "If it is meant for another file, set it in data.files"
            )
        if said:
            self._unused.discard(role)
        return said or known

    def _warn_of_clashes(self, role: str, row: Row, keys: Iterable[str]) -> None:
        """Warns if a yes/no column contradicts the label or group. Not an error: `is_ai` may be a prediction."""
        for key in keys:
            flagged = self._of_flag(role, key, cell_word(row[key]) or "")
            if flagged and _OPPOSITE[flagged] == cell_word(row[role]):
                hint = f"If '{key}' is right, set data.columns.{role}"
                self._warn_once(f"'{role}' and '{key}' disagree in some rows, and '{role}' is used. {hint}")

    def _warn_once(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self._warned:
            self._warned.add(topic or message)
            warn(f"{self._shown}: {message}.")

    def _from_flags(self, role: str, row: Row, layout: _Layout) -> str | None:
        """The label or group by the yes/no columns. `generated` may hold dates, so a column's first value decides."""
        meanings = set()
        for key in layout.flags[role]:
            if (word := cell_word(row[key])) is None or word in _NOT_KNOWN or self._is_flag.get(key) is False:
                continue
            if meaning := self._agree(role, word, self._of_flag(role, key, word)):
                self._is_flag[key], self.taken_from[role] = True, key
                meanings.add(meaning)
            elif self._is_flag.setdefault(key, key.startswith("is")):
                raise ValueError(f"'{key}' must be true or false, not {reprlib.repr(word)}")
            else:
                warn(f"{self._shown}: '{key}' holds {reprlib.repr(word)}, not true or false, so it gives no {role}.")
        if len(meanings) > 1:
            raise ValueError(f"{' and '.join(map(repr, layout.flags[role]))} disagree. Set data.columns.{role}")
        return meanings.pop() if meanings else None

    def _of_flag(self, role: str, key: str, word: str) -> str | None:
        if (meaning := _FLAGS[role].get(compact(key))) is None:
            return None
        if (is_set := flag(word)) is None:
            return LABEL_WORDS.get(compact(word)) if role == "label" else None
        return meaning if is_set else _OPPOSITE[meaning]


def plain_keys(found: Iterable[str]) -> list[str]:
    keys = [key.strip().lower() for key in found]
    if twice := next((key for key in ONLY_ONCE if keys.count(key) > 1), None):
        raise ValueError(f"'{twice}' is given twice")
    return keys
