"""Checks that each need a Ray of their own."""

import json
import os
import re
import subprocess
import sys

from huggingface_hub.constants import HF_HOME

from stealthrl.config import ACTORS
from stealthrl_jobs.runtime.embedded import ENVIRONMENT
from tests.commands import CHECKOUT, Command

NOTEBOOK = """
import asyncio, ray, stealthrl

def scaled(factor):
    return lambda texts: [factor * len(text) for text in texts]

async def cell(factor):
    print(stealthrl.score(["a " * 10], scaled(factor), backend="ray"))

asyncio.run(cell(1))
asyncio.run(asyncio.to_thread(asyncio.run, cell(2)))
"""

DYING = """
import ctypes, os, signal

def exits(texts):
    print("the licence has run out")
    os._exit(3)

def crashes(texts):
    ctypes.string_at(0)

def is_killed(texts):
    os.kill(os.getpid(), signal.SIGKILL)
"""
SCORES_WITH_EACH = """
import asyncio, json, pathlib, sys
from stealthrl.config import load_config
from stealthrl.records import Pair
from stealthrl.scoring.specs import ScorerSpec
from stealthrl.stages import Stage
from stealthrl_jobs.runtime.ray_backend import RayBackend

async def failures(*targets):
    specs = [ScorerSpec(name=f"python:{target}", kind="python", target=target) for target in targets]
    try:
        async with backend.scorers(Stage(load_config(None, ["deadlines.attempts=1"]), scorers=specs)) as scorers:
            calls = (each.score([Pair("", "A text.")]) for each in scorers)
            return await asyncio.gather(*calls, return_exceptions=True)
    except Exception as error:
        return [error]

with RayBackend(set(), "embedded", pathlib.Path("out")) as backend:
    errors = [error for stage in sys.argv[1:] for error in backend.run(failures(*stage.split()))]
print(json.dumps([f"{type(error).__name__}: {error}" for error in errors]))
"""


def test_a_function_that_ends_its_process_is_reported_in_its_own_words(tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    (tmp_path / "dies_at_import.py").write_text("import os, sys; print('no driver', file=sys.stderr); os._exit(1)")
    (tmp_path / "exits_at_import.py").write_text("raise SystemExit('no key')")
    targets = ("dying:exits", "dying:crashes", "dying:is_killed", "dies_at_import:f", "exits_at_import:f")
    stages = (" ".join(targets[:3]), *targets[3:])
    command = Command(*stages, program=(sys.executable, "-c", SCORES_WITH_EACH), cwd=tmp_path).finish()
    *deaths, mistake = json.loads(command.stdout.splitlines()[-1])

    words = ('"the licence has run out"', "Segmentation fault", "lack of memory", '"no driver"')
    for target, message, expected in zip(targets, deaths, words, strict=False):
        assert message.startswith(f"RunError: Scorer 'python:{target}'") and expected in message, message
    assert "no driver" in (tmp_path / "out" / re.search(r"Its log is (\S+)", deaths[-1])[1]).read_text()
    assert mistake == "UserError: Cannot load 'exits_at_import:f'. SystemExit: no key"


def test_the_api_serves_closures_on_two_rays_in_turn():
    command = Command(program=(sys.executable, "-c", NOTEBOOK)).finish()
    assert command.stdout == "[20.0]\n[40.0]\n" and command.processes() == []


def test_a_lease_manager_that_ends_with_a_sweep_queued_frees_its_name():
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.integration.leaving_manager"], cwd=CHECKOUT, text=True
    )
    assert output.splitlines()[-1] == "free"


def test_the_gpu_presets_are_placed_on_a_ray_cluster_with_logical_gpus(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    environment = os.environ | ENVIRONMENT | {"HOME": str(tmp_path), "HF_HOME": HF_HOME}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.integration.logical_gpus"], cwd=CHECKOUT, env=environment, text=True
    )
    found = json.loads(output.splitlines()[-1])

    assert len(found["gpu"]) == 7 and len({tuple(place[1:]) for place in found["gpu"]}) == 1
    assert found["cluster on one card"].startswith("Even fully grown, the cluster lacks")
    assert "GPU (it needs 7.75 and has 1)" in found["cluster on one card"]
    assert len({tuple(place[1:]) for place in found["cluster"]}) == 8
    assert all((name in ACTORS) == (group == "trainer") for name, group, _ in found["cluster"])
