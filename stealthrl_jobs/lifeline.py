"""Ties the processes of a sweep's runs to the sweep, however it ends.

They are children of Ray's workers, so no signal to the sweep reaches them. But they are on its host, where the system
lets go of a file lock as soon as its holder dies.
"""

import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stealthrl_jobs.signals import signals_ignored

_TIME_TO_SAVE_S = 45.0  # A stopped job has 60 in all, and the report comes after this.


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """For the sweep. On the way out it asks the runs to save and stop, and waits until they have gone."""
    with (folder / "runs").open("w") as runs, (folder / "sweep").open("w") as sweep:
        fcntl.flock(sweep, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with signals_ignored():
                print("stop", file=sweep, flush=True)
                fcntl.flock(sweep, fcntl.LOCK_UN)
                fcntl.flock(runs, fcntl.LOCK_EX)


def follow(folder: Path) -> None:
    """For a run, whose standard input is a pipe from its trial."""
    fcntl.flock(os.open(folder / "runs", os.O_RDONLY), fcntl.LOCK_SH)  # Left open, to last as long as the process.
    threading.Thread(target=_end_with_sweep, args=[os.open(folder / "sweep", os.O_RDONLY)], daemon=True).start()
    threading.Thread(target=_end_with_trial, daemon=True).start()


def _end_with_sweep(sweep: int) -> None:
    fcntl.flock(sweep, fcntl.LOCK_SH)
    if os.read(sweep, 1):  # Else the sweep was killed, and a resumed one must not find the run folder still in use.
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_TIME_TO_SAVE_S)
    os.kill(os.getpid(), signal.SIGKILL)


def _end_with_trial() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGKILL)
