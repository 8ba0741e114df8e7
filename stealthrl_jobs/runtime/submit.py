"""Sends the command to a cluster as a job, with the files that it needs, and follows it."""

import asyncio
import hashlib
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stealthrl.data.formats.choice import hub_set
from stealthrl.data.formats.plain_text import text_files, visible_files
from stealthrl.data.public_sets import liang_sibling
from stealthrl.errors import RunError, UserError, one_line
from stealthrl.messages import say
from stealthrl.models.hub import model_files
from stealthrl.paths import MANIFEST, locate
from stealthrl.scoring.user_code import is_installed, source_files
from stealthrl.scratch import scratch_folder
from stealthrl.stages import Stage
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.process import REQUIREMENT_FAILED, Interrupted
from stealthrl_jobs.runtime.backend import Driver

_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": "60"}  # Ray's default of 3 s can be too short to save a checkpoint.
PIECE_BYTES = 64 * 2**20


def submit(
    address: str,
    stages: Iterable[Stage] = (),
    files: Iterable[str] = (),
    runs: Iterable[str] = (),
    functions: Iterable[str] = (),
) -> int:
    """Runs this process's command line as a job, and returns the job's exit status."""
    client = _connect(address)
    with scratch_folder() as scratch:
        bundle = JobBundle(scratch)
        bundle.add_all(list(stages), files, runs, functions)
        runtime_env: dict[str, Any] = {"working_dir": str(bundle.working_dir), "env_vars": _ENVIRONMENT}
        if bundle.pieces:  # Ray fails on an empty list.
            runtime_env["py_modules"] = [str(piece) for piece in bundle.pieces]
        # Our own folder comes last in PATH, for a Ray that was started here from an environment not activated.
        ours = shlex.quote(str(Path(sys.executable).parent))
        command = f'PATH="$PATH":{ours} exec stealthrl {shlex.join(sys.argv[1:])}'
        try:
            job = client.submit_job(entrypoint=command, runtime_env=runtime_env)
        except (OSError, RuntimeError) as error:
            raise RunError(f"The cluster did not take the job. {one_line(error)}") from None

    say(f"Submitted job {job}.", "dim")
    controls = f"`ray job logs --follow {job}` follows it and `ray job stop {job}` stops it (with --address {address})."
    try:
        info = Driver().run(_follow(client, job))
    except Interrupted:
        say(f"The job goes on. {controls}")
        raise
    except Exception as error:
        raise RunError(f"Lost the connection ({type(error).__name__}), but the job goes on. {controls}") from None
    if info.status == "SUCCEEDED":
        return 0
    if info.driver_exit_code in (1, 2, REQUIREMENT_FAILED):  # It has said why.
        return info.driver_exit_code
    raise RunError(f"Job {job} is {info.status}. {(info.message or '').partition(', last available logs')[0]}")


def _connect(address: str) -> Any:
    if not address.startswith(("http://", "https://")):
        raise UserError("--address takes the URL of the cluster's dashboard, such as http://127.0.0.1:8265.")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray's client would prefer them to the address given.
        os.environ.pop(name, None)
    logging.getLogger("ray").setLevel(logging.WARNING)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").disabled = True
    try:
        return JobSubmissionClient(address)
    except AuthenticationError:
        raise UserError(f"{address} refused this machine's token. Put the cluster's in ~/.ray/auth_token.") from None
    except (OSError, RuntimeError, ValueError):
        raise UserError(f"No Ray dashboard answers at {address}. `ray dashboard cluster.yaml` forwards one.") from None


async def _follow(client: Any, job: str) -> Any:
    pending = ""
    async for chunk in client.tail_job_logs(job):
        *lines, pending = (pending + chunk).split("\n")
        for line in lines:
            _relay(line)
    while not (info := client.get_job_info(job)).status.is_terminal():
        await asyncio.sleep(1)
    return info


def _relay(line: str) -> None:
    """Prints a line of the job's log, which holds both streams: data is told from progress by being JSON."""
    try:
        is_data = isinstance(json.loads(line), dict)
    except ValueError:
        is_data = False
    if is_data:
        print(line, file=sys.__stdout__, flush=True)
    elif not any(notice in line for notice in ("Runtime env is setting up", "Running entrypoint for job")):
        say(line)


class JobBundle:
    """Builds a job's working folder and its pieces under `scratch`. Ray takes at most 100 MiB in one upload."""

    def __init__(self, scratch: Path) -> None:
        self.working_dir = scratch / "working_dir"
        self.working_dir.mkdir()
        self.pieces: list[Path] = []
        self._scratch = scratch
        self._manifest: dict[str, dict[str, object]] = {}
        self._room = PIECE_BYTES
        (self.working_dir / MANIFEST).write_text("{}")

    def add_all(
        self, stages: Sequence[Stage], files: Iterable[str], runs: Iterable[str], functions: Iterable[str] = ()
    ) -> None:
        # Modules first: they alone cannot go in pieces.
        for target in (*functions, *(spec.target for stage in stages for spec in stage.scorers if spec.target)):
            for path, file in source_files(target).items():
                if not is_installed(file):
                    self._add_module_file(file, path)
        for name in files:
            self.add_data(name)
        for model in (model for stage in stages for model in stage.models if model.is_folder):
            self.add(model.name, model_files(model.path))
        for run in runs:
            folder = RunFolder(locate(run))
            self.add(run, [*folder.policy_files(), *filter(Path.exists, [folder.sources])])

    def add_data(self, name: str) -> None:
        hub = hub_set(name)
        local = hub["path"] if hub else name
        if (folder := locate(local)).is_dir():
            self.add(local, visible_files(folder) if hub else _small_texts(name, folder))
        elif locate(local).is_file():
            for file in filter(None, [local, liang_sibling(local)]):
                self.add(file)
        elif not hub:  # The head gets a set of the hub by itself.
            raise UserError(f"Cannot read {name}: no such file.")

    def add(self, name: str, files: Iterable[Path] | None = None) -> None:
        """Packs the file called `name`, or the given files of the folder called `name`."""
        if name in self._manifest:
            return
        origin = locate(name)
        copy = Path("files", str(len(self._manifest)), origin.resolve().name)
        pieces = {}
        for file in [origin] if files is None else files:
            target = copy / file.relative_to(origin)
            if not self._put(file, target):
                pieces[str(target)] = self._split(file)
        self._manifest[name] = {"path": str(copy), "pieces": pieces}
        (self.working_dir / MANIFEST).write_text(json.dumps(self._manifest))

    def _add_module_file(self, file: Path, target: Path) -> None:
        """Packs a module under its own path, where Python will look for it."""
        if not (self.working_dir / target).exists() and not self._put(file, target):
            raise UserError(f"{file} is too large to be uploaded: modules may take {PIECE_BYTES // 2**20} MiB in all.")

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


def _small_texts(name: str, folder: Path) -> list[Path]:
    """A folder's texts, if they fit one upload. Beyond that, each file would take an upload of its own."""
    files = [folder / path for path in text_files(name, folder)]
    if sum(file.stat().st_size for file in files) > PIECE_BYTES:
        raise UserError(
            f"A folder of texts is uploaded up to {PIECE_BYTES // 2**20} MiB, and {name} is larger. "
            "Save what `stealthrl data` prints for it, and give that file."
        )
    return files
