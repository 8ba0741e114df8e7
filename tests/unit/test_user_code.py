"""Which of the user's files a job uploads with a function, and how the function is imported."""

import sys

import pytest

from stealthrl.config import load_config
from stealthrl.errors import UserError
from stealthrl.paths import MANIFEST
from stealthrl.scoring.specs import ScorerSpec
from stealthrl.scoring.user_code import load_callable
from stealthrl.stages import Stage
from stealthrl_jobs.runtime.submit import JobBundle

CODE = {
    "plain/detector.py": "import beside, plain.deep.first\nfrom . import second\nfrom lexicon.words import detect",
    "plain/deep/first.py": "from ..third import *",
    "plain/second.py": "def later():\n    import texts",
    "plain/third.py": "",
    "beside.py": "",
    "lexicon/__init__.py": "",
    "lexicon/words.py": "detect = len",
    "lexicon/words.txt": "A package's own data.",
}
PRIVATE = ("essays.csv", ".env", "other.py", "plain/essays.csv", "plain/other.py", "plain/deep/a.txt", "texts/a.txt")


@pytest.fixture
def write(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)

    def write(files):
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in ("plain", "beside", "lexicon")]:
        del sys.modules[name]


def test_a_job_uploads_what_its_function_imports_and_nothing_beside_that(write, tmp_path):
    write(CODE | dict.fromkeys(PRIVATE, "private"))
    spec = ScorerSpec(name="own", kind="python", target="plain.detector:detect")
    bundle = JobBundle(tmp_path)
    bundle.add_all([Stage(load_config(), scorers=[spec])], files=[], runs=[])
    sent = {str(path.relative_to(bundle.working_dir)) for path in bundle.working_dir.rglob("*") if path.is_file()}
    assert sent == {*CODE, str(MANIFEST)}
    assert load_callable(spec.target) is len


def test_a_changed_module_of_a_plain_folder_is_imported_afresh(write):
    write({"plain/detector.py": "from plain import helper\ndetect = helper.detect", "plain/helper.py": "detect = len"})
    assert load_callable("plain.detector:detect") is len
    write({"plain/helper.py": "detect = sorted"})
    assert load_callable("plain.detector:detect") is sorted


def test_a_missing_module_and_an_exit_at_import_are_the_users_mistakes(write):
    write({"plain/detector.py": "raise SystemExit('no licence')"})
    with pytest.raises(UserError, match="Cannot load 'plain.detector:detect'. SystemExit: no licence"):
        load_callable("plain.detector:detect")
    with pytest.raises(UserError, match="no module 'plain.absent'"):
        load_callable("plain.absent:detect")
