import os
import subprocess
import sys
import tempfile

import pytest

from stealthrl.scratch import clear_abandoned, scratch_folder

READS_ITS_INPUT = """
import sys
from stealthrl.paths import locate

print(locate("-"), flush=True)
if sys.argv[1:]:
    import signal
    signal.pause()
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for name in ("TMPDIR", "RAY_TMPDIR"):
        monkeypatch.setenv(name, str(folder))
    return folder


@pytest.fixture
def owner():
    """A live process with a saved copy of its standard input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", READS_ITS_INPUT, "and waits"], **pipes) as process:
        process.stdin.write(b"An essay.")
        process.stdin.close()
        assert process.stdout.readline()
        yield process
        process.kill()


def kill(process):
    process.kill()
    process.wait()


def test_a_run_that_ends_leaves_nothing(temporary):
    copy = subprocess.check_output([sys.executable, "-c", READS_ITS_INPUT], input="An essay.", text=True)
    assert copy.startswith(str(temporary))
    with pytest.raises(KeyError), scratch_folder() as folder:
        (folder / "logs").mkdir()
        raise KeyError
    assert list(temporary.iterdir()) == []


def test_a_live_runs_folder_stays_and_a_killed_runs_goes(temporary, owner):
    with scratch_folder() as own:
        clear_abandoned()
        assert own.exists() and [copy.read_text() for copy in temporary.glob("*/stream")] == ["An essay."]
    kill(owner)
    with scratch_folder() as own:
        assert list(temporary.iterdir()) == [own]


def test_another_users_folder_stays(temporary, owner, monkeypatch):
    kill(owner)
    monkeypatch.setattr(os, "getuid", lambda: temporary.stat().st_uid + 1)
    clear_abandoned()
    assert len(list(temporary.glob("*/stream"))) == 1


def test_what_only_has_a_like_name_or_is_linked_to_stays(temporary, tmp_path, owner):
    kill(owner)
    (abandoned,) = temporary.iterdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "stealthrl.lock").touch()
    for link in (temporary / "srl-link", abandoned / "link"):
        link.symlink_to(elsewhere)
    (temporary / "srl12345678").mkdir()
    (temporary / "srl.txt").touch()
    clear_abandoned()
    assert {path.name for path in temporary.iterdir()} == {"srl-link", "srl12345678", "srl.txt"}
    assert (elsewhere / "stealthrl.lock").exists()
