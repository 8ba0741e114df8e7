"""What `ray up` copies: Ray's own updater and the real rsync, with a folder in place of the host."""

import shutil
import subprocess
import zipfile
from types import SimpleNamespace

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder
from ray.autoscaler._private.command_runner import SSHCommandRunner
from ray.autoscaler._private.updater import NodeUpdater
from ray.autoscaler._private.util import hash_runtime_conf

from tests.commands import CHECKOUT

pytestmark = pytest.mark.skipif(
    not (shutil.which("rsync") and (CHECKOUT / ".git").exists()), reason="needs rsync and a git checkout"
)

CLUSTER = yaml.safe_load((CHECKOUT / "cluster.yaml").read_text())  # on_prem.yaml is held to the same mounts.
PACKAGES = ("stealthrl", "learner", "reward_serving", "actors", "stealthrl_jobs")
PRESETS = (":(glob)configs/*.yaml", "configs/sweeps")
FOR_THE_INSTALL = ("Makefile", "pyproject.toml", "README.md", "LICENSE", "requirements/lock.txt")
BESIDE_THE_PACKAGES = (
    *("essays.csv", "my_detector.py", ".env", ".git/config", ".venv/bin/python", "sets/test.jsonl"),
    *("results/first/samples.jsonl", "runs/first/sources.jsonl", "repair/detector/model.safetensors"),
    *("configs/mine.yaml", "configs/sweeps/mine.yaml", "examples/essays.csv", "requirements/private.txt"),
)
IN_THE_PACKAGES = (
    *("stealthrl/data/essays.jsonl", "stealthrl/data/Jane Doe/essay.txt", "stealthrl/.env", "actors/notes.md"),
    *("learner/__pycache__/loss.cpython-311.pyc", "stealthrl_jobs/scratch/keys.py", "reward_serving/sample.jsonl"),
)


def tracked(*paths):
    return set(subprocess.check_output(["git", "ls-files", *paths], cwd=CHECKOUT, text=True).splitlines())


def plant(folder, names):
    for file in (folder / name for name in names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("private")


def leaves(folder):
    """Files, and empty folders, whose names can be private too."""
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() or not any(path.iterdir())}


class FolderAsHost(SSHCommandRunner):
    """Runs the commands that Ray builds, without SSH."""

    def __init__(self, home):
        self._home, self.ssh_user = home, "user"
        self.ssh_options = SimpleNamespace(to_ssh_options_list=lambda timeout: [])

    def _get_ssh_target(self):
        return "host"

    def run(self, command, run_env):
        subprocess.run(["bash", "-c", command], env={"HOME": str(self._home), "PATH": "/usr/bin:/bin"}, check=True)

    def _run_helper(self, command, silent):
        subprocess.run([part.replace("user@host:~", str(self._home)) for part in command], check=True)


def updater(home):
    provider = SimpleNamespace(get_command_runner=lambda *arguments: FolderAsHost(home))
    options = {key: CLUSTER[key] for key in ("rsync_exclude", "rsync_filter")}
    mounts = CLUSTER["file_mounts"]
    return NodeUpdater("node", {}, provider, {}, "name", mounts, [], [], [], "", "", True, rsync_options=options)


def ray_up(checkout, home):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(checkout)
        (to_host := updater(home)).sync_file_mounts(to_host.rsync_up)
    return home / "stealthrl"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in tracked(":!tests"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    plant(folder, BESIDE_THE_PACKAGES + IN_THE_PACKAGES)
    return folder


@pytest.fixture(scope="module")
def head(checkout, tmp_path_factory):
    return ray_up(checkout, tmp_path_factory.mktemp("head"))


def test_a_host_gets_the_projects_files_and_none_of_the_users(head):
    advice = "A new preset, subpackage or kind of file needs its name in cluster.yaml and on_prem.yaml."
    assert leaves(head) == tracked(*PACKAGES, *PRESETS, *FOR_THE_INSTALL), advice


def test_the_head_passes_on_no_more_than_it_got(head, tmp_path):
    used = shutil.copytree(head, tmp_path / "used")
    plant(used, BESIDE_THE_PACKAGES + IN_THE_PACKAGES)
    assert leaves(ray_up(used, tmp_path / "worker")) == leaves(head)


def test_a_host_can_install_from_what_it_got(head, tmp_path):
    assert "--editable ." in subprocess.check_output(["make", "--dry-run", "-C", head, "install"], text=True)
    (wheel,) = WheelBuilder(str(head)).build(directory=str(tmp_path), versions=["editable"])
    with zipfile.ZipFile(wheel) as built:
        assert "stealthrl/configs/demo.yaml" in built.namelist()


def test_ray_does_not_read_the_files_beside_the_packages(checkout, monkeypatch):
    def hash_of_mounts():
        return hash_runtime_conf(CLUSTER["file_mounts"], None, [], generate_file_mounts_contents_hash=True)[1]

    monkeypatch.chdir(checkout)
    before = hash_of_mounts()
    for name in BESIDE_THE_PACKAGES:
        (checkout / name).write_text("changed")
    assert hash_of_mounts() == before


def test_results_are_fetched_whole(tmp_path):
    results = {"config.yaml", "samples.jsonl", "adapter/adapter_model.safetensors", "runs/seed-0/report.html"}
    plant(tmp_path / "stealthrl-runs/first", results)
    updater(tmp_path).rsync_down("~/stealthrl-runs/first/", f"{tmp_path}/fetched/")
    assert leaves(tmp_path / "fetched") == results
