"""Reads texts from a plain text file, or from a folder of such files."""

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TextIO

from stealthrl.config import FileConfig
from stealthrl.data.formats.streams import Found, Sheet, as_text, lines_of, opened, start_of, suffix_of
from stealthrl.data.names import GROUP_WORDS, LABEL_WORDS, TEXT, compact
from stealthrl.data.public_sets import GHOSTBUSTER_AI, ghostbuster_extras
from stealthrl.errors import UserError
from stealthrl.limits import LONG_TEXT, MAX_TEXT_CHARACTERS
from stealthrl.messages import counted, warn

TEXT_SUFFIXES = {".txt", ".text", ".md"}
_HEADER = rf"^(?=.{{1,60}}$)(.*[,;|] *)?(text|{'|'.join(TEXT)})( *[,;|].*)?"
# Two lines with tabs inside, or a short one that names a column and has no blank line below.
_TABLE_LIKE = re.compile(rf"(^.*\S\t.*\n.*\S\t)|{_HEADER}\n.+\n.", re.MULTILINE | re.IGNORECASE)


def text_sheet(name: str, file: TextIO, settings: FileConfig) -> Sheet:
    lines = [line.strip() for line in start_of(file).split("\n") if line.strip()]
    with_tabs = sum("\t" in line for line in lines)
    if settings.format == "auto" and suffix_of(name) != ".md" and with_tabs > max(len(lines) / 2, 1):
        raise UserError(f"Most lines of {name} hold tabs, so it may be a table. Set data.format to table or to text.")
    return Sheet(f"plain text, with one text a {settings.text_per}", _texts(name, file, settings))


def folder_sheet(name: str, folder: Path, settings: FileConfig) -> Sheet:
    files = text_files(name, folder)
    if not (extras := ghostbuster_extras(files)):
        return Sheet("a folder of text files", _folder_rows(name, folder, files, LABEL_WORDS, settings))
    warn(f"{name}: left out {counted(len(extras), 'file')} in folders of log-probs, prompts or headlines.")
    texts, labels = [path for path in files if path not in extras], LABEL_WORDS | dict.fromkeys(GHOSTBUSTER_AI, "ai")
    return Sheet("a folder in the shape of Ghostbuster", _folder_rows(name, folder, texts, labels, settings))


def text_files(name: str, folder: Path) -> list[Path]:
    """Lists a folder's text files by their relative paths, and warns of the other files, which are left out."""
    files = [path.relative_to(folder) for path in visible_files(folder)]
    if not (texts := [path for path in files if _is_text(path)]):
        raise UserError(f"The folder {name} has no .txt or .md file. Files of other kinds are given one by one.")
    if others := [str(path) for path in files if not _is_text(path)]:
        warn(f"{name}: left out {counted(len(others), 'file')} other than .txt or .md: {reprlib.repr(others)}.")
    return texts


def visible_files(folder: Path) -> list[Path]:
    """Lists the files under a folder, except hidden ones. Symbolic links are followed, unless they form a loop."""
    files = []
    for path in sorted(each for each in folder.iterdir() if each.name[0] != "."):
        if not path.is_dir():
            files.append(path)
        elif not any(above.samefile(path) for above in path.parents):
            files += visible_files(path)
    return files


def _is_text(path: Path) -> bool:
    return suffix_of(path.name) in TEXT_SUFFIXES


def _folder_rows(
    name: str, folder: Path, files: Sequence[Path], label_words: Mapping[str, str], settings: FileConfig
) -> Iterator[Found]:
    labels = {path: _from_folders(path, label_words) for path in files}
    # Subfolders give labels only if all do, as beside `sport` a folder named `ai` is a topic. But data.label is for
    # the others, and must not make AI texts of those in `human`.
    other = next((path.parent for path in files if len(path.parts) > 1 and not labels[path]), None)
    if other and any(labels.values()) and not (settings.label and "human" in labels.values()):
        warn(f"{name}: the subfolders give no labels, as '{other}' is named neither 'human' nor 'ai'. See data.label.")
        labels = {}
    for path in files:
        place, own_id = str(Path(name, path)), path.as_posix()
        from_folders = {"label": labels.get(path), "group": _from_folders(path, GROUP_WORDS)}
        for line, row in _texts_of_file(place, folder / path, settings):
            ids = {"id": own_id} if settings.text_per == "file" else {"id": f"{own_id}:{line}", "document": own_id}
            yield place, (row | ids | from_folders if isinstance(row, dict) else row)


def _texts_of_file(name: str, path: Path, settings: FileConfig) -> Iterator[Found]:
    """The texts of a file in a folder. An empty file gives an empty text, and one that cannot be read a bad row."""
    try:
        with opened(name, path) as file:
            texts = _texts(name, as_text(name, file, settings.encoding), settings)
            yield next(texts, (1, {"text": ""}))
            yield from texts
    except UserError as error:
        yield 1, ValueError(str(error).removeprefix(name).strip(" .,"))


def _from_folders(path: Path, words: Mapping[str, str]) -> str | None:
    return next((words[word] for word in map(compact, reversed(path.parts[:-1])) if word in words), None)


def _texts(name: str, file: TextIO, settings: FileConfig) -> Iterator[Found]:
    def belongs_to(line: tuple[int, str]) -> object:
        return {"file": None, "paragraph": bool(line[1].strip()), "line": line[0]}[settings.text_per]

    for _, lines in groupby(enumerate(lines_of(name, file), start=1), belongs_to):
        start, size, parts = 0, 0, []
        for number, line in lines:
            start, size = start or number, size + len(line)
            parts.append(line)
            if size > MAX_TEXT_CHARACTERS:
                break
        text = "".join(parts)
        if len(text) > MAX_TEXT_CHARACTERS:
            yield start, ValueError(f"{LONG_TEXT}. If it is many texts, set data.text_per")
        elif "\0" in text:
            yield start, ValueError("it holds NUL characters. If it is text, name its encoding with data.encoding")
        elif text.strip():
            if (settings.format, settings.text_per) == ("auto", "file") and _TABLE_LIKE.search(text[:10_000]):
                warn(f"{name} is read as one text. If it is a table, give it by itself with data.format=table.")
            yield start, {"text": text.strip()}
