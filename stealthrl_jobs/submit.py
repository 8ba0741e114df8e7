"""`--address`: the command sends itself to a cluster as a job, with the files that it needs, and follows it."""

import asyncio
import json
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reward_serving.specs import ScorerSpec
from reward_serving.user_code import is_installed, source_files
from stealthrl.data.formats.choice import hub_set
from stealthrl.data.formats.plain_text import text_files, visible_files
from stealthrl.data.public_sets import liang_sibling
from stealthrl.errors import RunError, UserError, one_line
from stealthrl.luggage import PIECE_BYTES, Luggage, locate
from stealthrl.models.hub import ModelRef, model_files
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.console import say
from stealthrl_jobs.signals import Interrupted, run_until_signal

_STOP_WAIT_S = 60  # Ray's default of 3 s can be too short to save a checkpoint.


def submit(
    address: str,
    files: Iterable[str] = (),
    models: Iterable[ModelRef] = (),
    scorers: Iterable[ScorerSpec] = (),
    runs: Iterable[str] = (),
) -> int:
    """Returns the job's exit status."""
    client = _connect(address)
    with tempfile.TemporaryDirectory() as scratch:
        luggage = Luggage(Path(scratch))
        _pack(luggage, files, models, scorers, runs)
        runtime_env: dict[str, Any] = {
            "working_dir": str(luggage.working_dir),
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_WAIT_S)},
        }
        if luggage.pieces:  # Ray fails on an empty list.
            runtime_env["py_modules"] = [str(piece) for piece in luggage.pieces]
        # Our own folder comes last in PATH, for a Ray that was started here from an environment not activated.
        command = (
            f'PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))} exec stealthrl {shlex.join(sys.argv[1:])}'
        )
        try:
            job = client.submit_job(entrypoint=command, runtime_env=runtime_env)
        except (OSError, RuntimeError) as error:
            raise RunError(f"The cluster did not take the job. {one_line(error)}") from None

    say(f"Submitted job {job}.", "dim")
    controls = f"`ray job logs --follow {job}` follows it and `ray job stop {job}` stops it (with --address {address})."
    try:
        info = run_until_signal(_follow(client, job))
    except Interrupted:
        say(f"The job goes on. {controls}")
        raise
    except Exception as error:
        raise RunError(f"Lost the connection ({type(error).__name__}), but the job goes on. {controls}") from None
    if info.status == "SUCCEEDED":
        return 0
    if info.driver_exit_code in (1, 2):  # It has said why.
        return info.driver_exit_code
    raise RunError(f"Job {job} is {info.status}. {(info.message or '').partition(', last available logs')[0]}")


def _connect(address: str) -> Any:
    if not address.startswith(("http://", "https://")):
        raise UserError("--address takes the URL of the cluster's dashboard, such as http://127.0.0.1:8265.")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray's client would prefer them to the address given.
        os.environ.pop(name, None)
    logging.disable(logging.INFO)
    try:
        return JobSubmissionClient(address)
    except AuthenticationError:
        raise UserError(
            f"The cluster at {address} refused this machine's token. Put the cluster's token in ~/.ray/auth_token."
        ) from None
    except (OSError, RuntimeError, ValueError):
        raise UserError(f"No Ray dashboard answers at {address}. `ray dashboard cluster.yaml` forwards one.") from None


def _pack(
    luggage: Luggage,
    files: Iterable[str],
    models: Iterable[ModelRef],
    scorers: Iterable[ScorerSpec],
    runs: Iterable[str],
) -> None:
    for spec in scorers:  # Modules first: they alone cannot go in pieces.
        models = [*models, *spec.models]
        for target, file in source_files(spec.target).items() if spec.target else ():
            if not is_installed(file):
                luggage.add_module_file(file, target)
    for name in files:
        _pack_data(luggage, name)
    for model in models:
        if model.is_folder:
            luggage.add(model.name, model_files(locate(model.name)))
    for run in runs:
        folder = RunFolder(locate(run))
        luggage.add(run, [*folder.policy_files(), *filter(Path.exists, [folder.sources])])


def _pack_data(luggage: Luggage, name: str) -> None:
    hub = hub_set(name)
    local = hub["path"] if hub else name
    if (folder := locate(local)).is_dir():
        luggage.add(local, visible_files(folder) if hub else _small_texts(name, folder))
    elif locate(local).is_file():
        for file in filter(None, [local, liang_sibling(local)]):
            luggage.add(file)
    elif not hub:  # The head gets a set of the hub by itself.
        raise UserError(f"Cannot read {name}: no such file.")


def _small_texts(name: str, folder: Path) -> list[Path]:
    """Past the room of one upload, each file would take an upload of its own."""
    files = [folder / path for path in text_files(name, folder)]
    if sum(file.stat().st_size for file in files) > PIECE_BYTES:
        raise UserError(
            f"A folder of texts travels up to {PIECE_BYTES // 2**20} MiB, and {name} is larger. "
            "Save what `stealthrl data` prints for it, and give that file."
        )
    return files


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
    """A job has one log for both streams, so its data is told from its progress by being JSON."""
    try:
        is_data = isinstance(json.loads(line), dict)
    except ValueError:
        is_data = False
    if is_data:
        print(line, flush=True)
    elif not any(notice in line for notice in ("Runtime env is setting up", "Running entrypoint for job")):
        say(line)
