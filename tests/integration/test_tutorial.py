"""Runs the tutorial's commands as they are written, with tiny models and a stand-in for its public set."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from stealthrl.config import load_config
from tests import tiny
from tests.commands import CHECKOUT, Command
from tests.unit.test_prepare import prose

DETECTOR = "roberta-base-openai-detector"


def walk():
    page = (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8")
    steps = page[page.index("## Get some texts") : page.index("## Configuration")]
    return "".join(re.findall(r"```sh\n(.*?)```", steps, re.S)).splitlines()


def publish(folder):
    """Each AI text goes on from its human text's opening, and shouts, which a tiny model can learn to tell."""
    folder.mkdir()
    for name in ("xsum", "writing"):
        openings = {n: prose(f"{name}{n}", [30]) for n in range(70)}
        pairs = {
            "original": [f"{opening} {prose(f'{name} human {n}', [30, 32])}" for n, opening in openings.items()],
            "sampled": [f"{opening} {prose(f'{name} ai {n}', [30, 32]).upper()}" for n, opening in openings.items()],
        }
        (folder / f"{name}_gpt-4.raw_data.json").write_text(json.dumps(pairs))


@pytest.mark.skipif(not shutil.which("curl"), reason="It needs curl")
def test_the_tutorial_goes_from_a_download_to_a_repair(tmp_path, gpt2, encoder, classifier):
    publish(tmp_path / "public")
    download, *commands = walk()
    subprocess.run(shlex.split(re.sub("https://.*/", f"file://{tmp_path}/public/", download)), cwd=tmp_path, check=True)
    small = [
        *tiny.settings(tiny.plain_spoken_model(tmp_path / "policy")),
        f"reward.detectors=['hf:{classifier}']",
        f"semantic={{model: {encoder}, layer: 1, entailment_model: {tiny.leaning_judge(tmp_path / 'gate', 20)}}}",
        f"quality.perplexity_model={gpt2}",
        f"evaluation={{judge: {tiny.leaning_judge(tmp_path / 'judge', 21)}, rewritten_texts: 4}}",
        "trainer={max_steps: 1, warm_start_steps: 0}",
        "rollout={draws: 1, word_swaps: false}",
        "data.flagged_only=false",
        "harden={epochs: 2, learning_rate: 0.01, rewritten_texts: 4}",
    ]
    for line in commands:
        _, *arguments = shlex.split(line.replace(DETECTOR, f"hf:{classifier}"))
        is_training = arguments[0] == "train"  # The commands that use its run inherit its settings.
        arguments += ["--backend", "local"] if is_training else []
        Command(*arguments, settings=small if is_training else (), cwd=tmp_path).finish()

    edits, policy, repair = (
        json.loads((tmp_path / f"results/{name}/results.json").read_text()) for name in ("edits", "policy", "repair")
    )
    assert edits["verdicts"][0]["target_fpr"] == 0.05 and edits["verdicts"][0]["threshold"] is not None
    assert {each["method"] for each in policy["results"]} == {"none", "policy"}
    assert repair["comparisons"][0]["detectors"] == ["old", "new"] and repair["comparisons"][0]["auroc_difference"] < 0
    assert [each.name for each in load_config("cpu").reward.detectors] == [DETECTOR]
