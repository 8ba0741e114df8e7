"""Temporary folders that a later run clears if their owner was killed.

The owner holds a lock on a file in the folder. The kernel frees it however the process ends, and unlike a process id
it is never reused and means the same in every container.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "srl"  # Short, as Ray's sockets are under it.
_LOCK = "stealthrl.lock"


def parent_for_ray() -> Path:
    """The path of a socket is limited to about 100 characters, which rules out most other temporary folders."""
    return Path(os.environ.get("RAY_TMPDIR", "/tmp"))


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    clear_abandoned(parent)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        stack.callback(_remove, folder)
        # The lock gets its name once it is held, or another run could take the folder for abandoned.
        lock = stack.enter_context((folder / "unlocked").open("wb"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "unlocked").rename(folder / _LOCK)
        yield folder


def clear_abandoned(also_in: Path | None = None) -> None:
    """Removes this user's scratch folders whose owners are dead."""
    parents = {parent_for_ray(), also_in or parent_for_ray()}
    with suppress(OSError):  # It finds none on a full disk.
        parents.add(Path(tempfile.gettempdir()))
    for folder in (found for parent in parents for found in parent.glob(f"{_PREFIX}*")):
        with suppress(OSError):  # It has no lock, its owner holds it, or another run has just removed it.
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """The lock goes last, so that a removal which is cut short is taken up again."""
    with suppress(OSError):
        for path in set(folder.iterdir()) - {folder / _LOCK}:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        shutil.rmtree(folder)
