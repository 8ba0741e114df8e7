"""Prints a sweep's table in Markdown, and saves its curves as one PNG.

python benchmarks/sweep_figures.py runs/rewards docs/rewards.png
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure

from stealthrl.sweeps import wording
from stealthrl.sweeps.curves import curves, draw
from stealthrl.sweeps.folder import SweepFolder
from stealthrl.sweeps.summary import TRAINING, VALIDATION, summarise

CHARTS = (
    "Validation: Faithful evasion",
    "Validation: Strict evasion",
    "Training: P(AI)",
    "Training: Word triples copied",
    "Training: BERTScore",
    "Training: KL",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sweep", type=Path)
parser.add_argument("picture", type=Path)
arguments = parser.parse_args()
folder = SweepFolder(arguments.sweep)
sweep = folder.read_sweep()
arms = summarise(folder, sweep, failures={})["arms"]

wanted = [("validation", key, title) for key, title in VALIDATION.items()]
wanted += [("training", key, f"{TRAINING[key]}, in training") for key in ("detector", "kl")]
columns = [(stage, key, title) for stage, key, title in wanted if any(key in arm[stage] for arm in arms)]
table = [["Arm", "Seeds", *(title for _, _, title in columns)], ["---"] * (2 + len(columns))]
for arm in arms:
    figures = (wording.figure(arm[stage].get(key), key) for stage, key, _ in columns)
    table.append([arm["name"].replace("|", r"\|"), str(arm["finished_seeds"]), *figures])
print(*(f"| {' | '.join(row)} |" for row in table), "", wording.finding(arms), *wording.caveats(arms), sep="\n")

charts = {title: by_arm for title, by_arm in curves(folder.runs(sweep)) if title in CHARTS}
if not charts:
    raise SystemExit("No run has made a step, so there are no curves.")
rows = math.ceil(len(charts) / 3)
picture = Figure(figsize=(12, 2.8 * rows + 0.6), layout="constrained")
for number, (title, by_arm) in enumerate(charts.items(), start=1):
    axes = picture.add_subplot(rows, min(3, len(charts)), number)
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, by_arm)
picture.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
picture.savefig(arguments.picture, dpi=100)
