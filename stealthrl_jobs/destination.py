"""Where a command's results go: a folder that nothing overwrites, and perhaps a URI that mirrors it."""

import copy
import fcntl
import hashlib
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stealthrl.errors import RunError, UserError
from stealthrl.luggage import expand_home
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.job import in_job
from stealthrl_jobs.mirror import Mirror, is_uri

HEAD_RESULTS = Path("~/stealthrl-runs")


def lasting_path(name: str) -> Path:
    """A job's working folder is a cache that Ray evicts, so there a relative path is one in the head's results."""
    path = expand_home(name)
    return HEAD_RESULTS.expanduser() / path if in_job() else path


class Destination:
    def __init__(self, out: str | None, resume: bool, can_resume: bool = True) -> None:
        if resume and out is None:
            raise UserError("--resume needs --out, the folder to go on with.")
        self.resume = resume
        self._can_resume = can_resume
        self._mirror = Mirror(out) if out and is_uri(out) else None
        if out is None or self._mirror:
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
            self.folder = lasting_path(name if in_job() else f"runs/{name}")
        else:
            self.folder = lasting_path(out)
        self._mirrored = self.folder
        self.name = self._mirror.uri if self._mirror else str(self.folder)

        if resume and self._mirror:
            self._mirror.download(self.folder)
        if resume and not (self.folder / "config.yaml").is_file():
            raise UserError(f"There is nothing to resume in {self.name}: it has no config.yaml.")
        self._refuse_to_overwrite()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder, and keeps other commands out of it."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._lock_path(), os.O_RDONLY)
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}.") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another command is writing to {self.name}.") from None
            self._refuse_to_overwrite()
            yield
        finally:
            os.close(descriptor)

    def part(self, name: str) -> "Destination":
        """A subfolder of this claimed one, which is published with it."""
        part = copy.copy(self)
        part.folder, part.name = self.folder / name, f"{self.name.rstrip('/')}/{name}"
        return part

    def abandon(self) -> None:
        """Empties a new folder that got no result, so that the corrected command can have it."""
        if not self.resume:
            for path in self.folder.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.publish()

    def publish(self) -> None:
        if self._mirror:
            self._mirror.upload(self._mirrored)

    def try_to_publish(self) -> None:
        """A store that is away for a moment should not end the work. The next upload catches up."""
        try:
            self.publish()
        except RunError as error:
            warn(str(error))

    def how_to_fetch(self) -> str | None:
        if self._mirror:
            return f"The results are at {self.name}. Copy them with that store's own tool."
        if in_job():
            paths = shlex.join([f"{self.folder}/", f"runs/{self.folder.name}/"])
            return f"The results are on the head. To fetch them: mkdir -p runs && ray rsync-down cluster.yaml {paths}"
        return None

    def announce_report(self) -> None:
        if fetching := self.how_to_fetch():
            say(fetching)
        say(f"\nReport: {(self.folder / 'report.html').absolute()}", "bold green")

    def _lock_path(self) -> Path:
        """Each command has its own local copy of a URI, so their lock is a file named after the URI."""
        if self._mirror is None:
            return self.folder
        lock = self.folder.with_name(f".{hashlib.sha256(self.name.rstrip('/').encode()).hexdigest()[:16]}.lock")
        lock.touch()
        return lock

    def _refuse_to_overwrite(self) -> None:
        taken = self.folder.is_file() or any(self.folder.glob("*")) or (self._mirror and self._mirror.exists())
        if taken and not self.resume:
            or_resume = ", or add --resume to go on with it" if self._can_resume else ""
            raise UserError(f"{self.name} already exists. Choose another --out{or_resume}.")
