"""Finds the file that a user named: on disk, on standard input, or among the files uploaded with a job.

An upload has a manifest from each name to its copy. A large file comes in pieces, each a package on `sys.path`, and is
joined on the hosts that need it. Only this module reads that manifest.
"""

import atexit
import json
import os
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from stealthrl.errors import UserError
from stealthrl.limits import LARGE_FILE, MAX_FILE_BYTES
from stealthrl.scratch import scratch_folder

MANIFEST = Path("stealthrl-bundle.json")
STANDARD_INPUT = "-"


def expand_home(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own method raises on an unknown user.


def locate(name: str) -> Path:
    """The local path of the file or folder that the user called `name`."""
    entry = json.loads(MANIFEST.read_bytes()).get(name) if MANIFEST.exists() else None
    if entry is None:
        return _saved_stream(name) if name == STANDARD_INPUT or _is_pipe(name) else expand_home(name)
    for file, pieces in entry["pieces"].items():
        if not Path(file).exists():
            _join(pieces, Path(file))
    return Path(entry["path"])


def _is_pipe(name: str) -> bool:
    try:
        return expand_home(name).is_fifo()
    except OSError:  # Opening the file reports the error.
        return False


@cache
def _saved_stream(name: str) -> Path:
    """Copies a pipe to a temporary file, so that it can be read twice or uploaded to a cluster."""
    source = sys.stdin.buffer if name == STANDARD_INPUT else expand_home(name).open("rb")
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    copy = until_exit.enter_context(scratch_folder()) / "stream"
    with copy.open("wb") as saved:
        while piece := source.read(2**20):
            saved.write(piece)
            if saved.tell() > MAX_FILE_BYTES:
                raise UserError(f"{name} {LARGE_FILE}.")
    return copy


def _join(pieces: list[str], target: Path) -> None:
    with scratch_folder(Path.cwd()) as scratch:
        with (scratch / "joined").open("wb") as joined:
            for piece in pieces:
                places = (Path(folder, piece, "bytes") for folder in sys.path)
                joined.write(next(place for place in places if place.exists()).read_bytes())
        target.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "joined").replace(target)
