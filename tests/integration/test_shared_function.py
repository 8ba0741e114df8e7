"""Jobs that find a user's function running on their cluster. The tests run in order, on one Ray with a dashboard.

No other Ray may run beside it: its job agent has a fixed port, and a job joins whichever Ray it finds.
"""

import json
import os
import secrets
import subprocess
import sys

import psutil
import pytest

from stealthrl_jobs.runtime.embedded import ENVIRONMENT
from tests.commands import PROGRAM, Command, rows

HEAD = """
import sys, ray
from stealthrl.scratch import parent_for_ray, scratch_folder

with scratch_folder(parent_for_ray()) as scratch:
    sizes = {"num_cpus": 3, "resources": {"TPU": 0}, "object_store_memory": 2**27}
    print(ray.init("local", include_dashboard=True, _temp_dir=str(scratch), **sizes).dashboard_url, flush=True)
    sys.stdin.read()
    ray.shutdown()
"""
DETECTOR = """
import os, pathlib

WEIGHT = float(pathlib.Path("~/weight").expanduser().read_text())

def detect(texts):
    pathlib.Path("~/last_pid").expanduser().write_text(str(os.getpid()))
    return [WEIGHT * text.count("e") for text in texts]
"""
NAME = "python:own:detect"
CONFIG = f"""
reward: {{mode: composite, detectors: [{{name: '{NAME}', min_words: 1}}], semantic_weight: 0, quality_weight: 0}}
validation: {{sources: 0}}
resources: {{scorers: {{cpus: 1}}}}
"""


class Cluster:
    def __init__(self, home, address, environment):
        self.home, self._address = home, address
        self._options = {"environment": environment, "cwd": home / "project"}

    def set_weight(self, weight):
        (self.home / "weight").write_text(str(weight))

    def serve(self, *arguments, settings=()):
        return rows(self.run("serve", *arguments, settings=settings).finish().stdout)

    def run(self, *arguments, settings=()):
        return Command(*arguments, "--address", self._address, settings=settings, **self._options)

    def score(self, counts, *settings):
        """A job's scores of texts with that many e's, and the process that gave them."""
        texts = [{"text": f"Word {number} {'e' * count}"} for number, count in enumerate(counts)]
        (self.home / "project/texts.jsonl").write_text("".join(f"{json.dumps(text)}\n" for text in texts))
        submit = (PROGRAM.with_name("ray"), "job", "submit", "--address", self._address, "--working-dir", ".", "--")
        job = Command(
            PROGRAM, "score", "texts.jsonl", "--config=my.yaml", settings=settings, program=submit, **self._options
        )
        printed = [json.loads(line) for line in job.finish().stdout.splitlines() if line.startswith("{")]
        return [row["scores"][NAME] for row in printed], self.last_pid()

    def last_pid(self):
        return int((self.home / "last_pid").read_text())


def pids(status):
    (scorer,) = status
    assert scorer["stays"]
    return {replica["pid"] for replica in scorer["replicas"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (home / "project").mkdir()
    (home / "project/own.py").write_text(DETECTOR)
    (home / "project/my.yaml").write_text(CONFIG)
    environment = ENVIRONMENT | {"HOME": str(home), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=os.environ | environment, cwd=home, **pipes) as head:
        yield Cluster(home, f"http://{head.stdout.readline().strip()}", environment)
        head.communicate()


@pytest.fixture(scope="module")
def served(cluster):
    """The process of the replica that `serve up` started, with a weight of 1."""
    cluster.set_weight(1)
    (pid,) = pids(cluster.serve("up", "--config", "my.yaml"))
    return pid


def test_an_unchanged_function_is_shared(cluster, served):
    assert cluster.score([1, 2, 3]) == ([1, 2, 3], served)


def test_scores_that_would_hide_a_change_share_nothing(cluster, served):
    cluster.set_weight(-1)
    scores, pid = cluster.score([0, 0, 0])
    assert scores == [0, 0, 0] and pid != served


def test_one_stale_replica_of_two_is_neither_used_nor_ended(cluster, served):
    cluster.serve("scale", NAME, "2")
    scores, pid = cluster.score([1, 2, 3])
    replicas = pids(cluster.serve("status"))
    assert served in replicas and len(replicas) == 2
    assert scores == [-1, -2, -3] and pid not in replicas


def test_without_room_for_a_copy_an_idle_scorer_restarts_as_it_was_scaled(cluster, served):
    cluster.set_weight(10)
    scores, pid = cluster.score([1, 2, 3], "resources.scorers.cpus=2")
    replicas = pids(cluster.serve("status"))
    assert scores == [10, 20, 30] and pid in replicas and len(replicas) == 2 and not psutil.pid_exists(served)


def test_serve_up_loads_the_function_afresh(cluster):
    before = cluster.last_pid()
    assert before not in pids(cluster.serve("up", "--config", "my.yaml", settings=["resources.scorers.replicas=2"]))


def test_an_audit_as_a_job_brings_its_own_attack_and_exits_with_3(cluster):
    project = cluster.home / "project"
    (project / "attack.py").write_text("def strip(texts):\n    return [text.replace('e', '') for text in texts]\n")
    (project / "ai.jsonl").write_text(json.dumps({"text": "Three trees", "label": "ai"}))
    options = ("--method", "python:attack:strip", "--threshold", "1", "--require", "evasion<=0.5", "--backend", "local")
    said = cluster.run("evaluate", "--data", "ai.jsonl", "--config", "my.yaml", *options).finish(3).stderr
    assert 'Worst attack: "python:attack:strip" gets 100%' in said
