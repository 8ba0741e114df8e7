"""Files that travel with a job. On every host they are found under the names that the user typed.

A job's working folder holds a manifest from each name to its copy. Ray takes at most 100 MiB in one upload, so
what does not fit there goes in pieces, each a package on `sys.path`, and is joined on the hosts that ask for it.
"""

import atexit
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from stealthrl.data.limits import LARGE_FILE, MAX_FILE_BYTES
from stealthrl.errors import UserError

MANIFEST = Path("stealthrl-luggage.json")
PIECE_BYTES = 64 * 2**20
STANDARD_INPUT = "-"


def expand_home(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own method raises on an unknown user.


def locate(name: str) -> Path:
    """Where this host has the file or folder that the user called `name`."""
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
    except OSError:  # Whoever opens it will say why.
        return False


@cache
def _saved_stream(name: str) -> Path:
    """A pipe gives its bytes once, and they may be read again or sent to a cluster."""
    source = sys.stdin.buffer if name == STANDARD_INPUT else expand_home(name).open("rb")
    with tempfile.NamedTemporaryFile(prefix="stealthrl-", delete=False) as saved:
        atexit.register(Path(saved.name).unlink, missing_ok=True)
        while piece := source.read(2**20):
            if saved.write(piece) and saved.tell() > MAX_FILE_BYTES:
                raise UserError(f"{name} {LARGE_FILE}.")
    return Path(saved.name)


def _join(pieces: list[str], target: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as joined:
        for piece in pieces:
            places = (Path(folder, piece, "bytes") for folder in sys.path)
            joined.write(next(place for place in places if place.exists()).read_bytes())
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(joined.name).replace(target)


class Luggage:
    """Builds a job's working folder and its pieces under `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.working_dir = scratch / "working_dir"
        self.working_dir.mkdir()
        self.pieces: list[Path] = []
        self._scratch = scratch
        self._manifest: dict[str, dict[str, object]] = {}
        self._room = PIECE_BYTES
        (self.working_dir / MANIFEST).write_text("{}")

    def add(self, name: str, files: Iterable[Path] | None = None) -> None:
        """Packs the file called `name`, or the given files of the folder called `name`."""
        if name in self._manifest:
            return
        origin = locate(name)
        copy = Path("luggage", str(len(self._manifest)), origin.resolve().name)
        pieces = {}
        for file in [origin] if files is None else files:
            target = copy / file.relative_to(origin)
            if not self._put(file, target):
                pieces[str(target)] = self._split(file)
        self._manifest[name] = {"path": str(copy), "pieces": pieces}
        (self.working_dir / MANIFEST).write_text(json.dumps(self._manifest))

    def add_module_file(self, file: Path, target: Path) -> None:
        """Python must find these by itself, so they go into the working folder as they are."""
        if not (self.working_dir / target).exists() and not self._put(file, target):
            raise UserError(
                f"{file} is too large to travel with its module: the limit is {PIECE_BYTES // 2**20} MiB in all."
            )

    def _put(self, file: Path, target: Path) -> bool:
        if (size := file.stat().st_size) > self._room:
            return False
        self._room -= size
        (self.working_dir / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, self.working_dir / target)
        return True

    def _split(self, path: Path) -> list[str]:
        names = []
        with path.open("rb") as file:
            while content := file.read(PIECE_BYTES):
                piece = self._scratch / f"piece_{hashlib.sha256(content).hexdigest()[:24]}"
                if not piece.exists():
                    piece.mkdir()
                    (piece / "bytes").write_bytes(content)
                    self.pieces.append(piece)
                names.append(piece.name)
        return names
