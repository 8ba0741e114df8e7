"""Fine-tunes a detector: the loop, the weight of each row in its loss, and the files from which it resumes.

A step depends only on the rows, the config and earlier steps, so a resumed run gives the same weights.
"""

import json
import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import normalizers

from stealthrl.attacks.edits import with_slips
from stealthrl.config import Config, HardenConfig
from stealthrl.data.cells import is_original
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.files import append_rows, read_rows, truncate_log, write_atomically
from stealthrl.hardening.comparison import AFTER
from stealthrl.hardening.splits import is_human
from stealthrl.hashing import derive_seed, key_of
from stealthrl.models.hub import ModelRef
from stealthrl.models.normaliser import normaliser_for
from stealthrl.protocols import Tuner
from stealthrl.records import Batch, Example, LearnerState, Record, TrainingState
from stealthrl.training.run_folder import list_checkpoints, load_checkpoint, write_checkpoint

Step = Mapping[str, Any]  # A line of metrics.jsonl.

UPDATES_PER_STEP = 8  # Between steps the writer groups are reweighted, and a checkpoint is saved.

_WARM_UP_SHARE = 0.1
_ROWS_TO_SEE = 5000
_TYPO_SHARES = (0.02, 0.15)  # Of the words of a mistyped text.
_MAX_EPOCHS = 4
_MEMORY = 0.7  # What a step's losses still count for, one step later.
_PRIOR_ROWS = 5  # Each group starts with this many rows of the mean loss, so that one row cannot decide its weight.
FORMAT = 1
TRAINING_FILE = "training.jsonl"

_TUNING_KEYS = {
    "epochs",
    "batch_size",
    "learning_rate",
    "rewrite_weight",
    "max_group_weight",
    "mistyped_rows",
    "rewritten_texts",
}


def epochs_for(rows: Sequence[Record]) -> int:
    return min(_MAX_EPOCHS, math.ceil(_ROWS_TO_SEE / len(rows)))


class FineTuneSchedule:
    """The batches of one fine-tuning, and the loop that feeds them to a tuner."""

    def __init__(self, rows: Sequence[Record], config: Config, normalises: bool = True) -> None:
        self.rows, self._settings, self._seed = rows, config.harden, config.seed
        self._weights = label_weights(rows, config.harden)
        humans = (row.text for row in rows if is_human(row))
        self.normaliser = normaliser_for(humans) if normalises else normalizers.Sequence([])
        self._group_sizes = Counter(writer_group(row) for row in rows if row.label == "human")
        order = [
            index
            for epoch in range(config.harden.epochs or epochs_for(rows))
            for index in random.Random(derive_seed(config.seed, "harden", epoch)).sample(range(len(rows)), len(rows))
        ]
        size = config.harden.batch_size
        self._batches = [order[start : start + size] for start in range(0, len(order), size)]
        self.steps = math.ceil(len(self._batches) / UPDATES_PER_STEP)

    async def run(self, tuner: Tuner, done: Sequence[Step], on_step: Callable[[LearnerState, Step], None]) -> None:
        """Runs the steps that remain after those `done`, and calls `on_step` after each."""
        steps = list(done)
        while len(steps) < self.steps:
            weights = group_weights(self._group_sizes, steps, self._settings.max_group_weight)
            updates = range(len(self._batches))[len(steps) * UPDATES_PER_STEP :][:UPDATES_PER_STEP]
            state, losses = await tuner.update([self._batch(update, weights) for update in updates])
            rows = [self.rows[index] for update in updates for index in self._batches[update]]
            groups = _by_group(rows, losses, weights)
            steps.append({"step": len(steps) + 1, "loss": statistics.fmean(losses), "groups": groups})
            on_step(state, steps[-1])

    def _batch(self, update: int, by_group: Mapping[str, float]) -> Batch:
        examples = []
        for index in self._batches[update]:
            row = self.rows[index]
            weight = self._weights[index] * (by_group[writer_group(row)] if row.label == "human" else 1.0)
            text = self.normaliser.normalize_str(self._as_typed(row, update))
            examples.append(Example(text, row.label == "ai", weight / self._settings.batch_size))
        return Batch(tuple(examples), self._learning_rate(update))

    def _as_typed(self, row: Record, update: int) -> str:
        """The row's text, at times with typos. Were only human texts misspelt, a few would pass any text as human."""
        seed = derive_seed(self._seed, "mistyped", update, row.text)
        draw = random.Random(seed)
        if draw.random() >= self._settings.mistyped_rows:
            return row.text
        return with_slips(row.text, draw.uniform(*_TYPO_SHARES), seed + 1)

    def _learning_rate(self, update: int) -> float:
        """A linear warm-up over the first tenth of the updates, then a linear decay towards 0."""
        total = len(self._batches)
        rising = math.ceil(_WARM_UP_SHARE * total)
        return self._settings.learning_rate * min((update + 1) / rising, (total - update) / (total - rising + 1))


def _by_group(rows: Sequence[Record], losses: Sequence[float], weights: Mapping[str, float]) -> dict[str, Any]:
    """A step's count, mean loss and weight of the human rows of each writer group."""
    of_humans = defaultdict(list)
    for row, loss in zip(rows, losses, strict=True):
        if row.label == "human":
            of_humans[writer_group(row)].append(loss)
    return {g: {"rows": len(own), "loss": statistics.fmean(own), "weight": weights[g]} for g, own in of_humans.items()}


def writer_group(row: Record) -> str:
    return row.group or "(no group)"


def label_weights(rows: Sequence[Record], settings: HardenConfig) -> list[float]:
    """Each row's weight in the loss. The two labels weigh the same in total, and the mean weight is 1."""
    raw = [settings.rewrite_weight if row.label == "ai" and not is_original(row) else 1.0 for row in rows]
    weighted = [(row.label, weight) for row, weight in zip(rows, raw, strict=True)]
    totals = {label: sum(weight for own, weight in weighted if own == label) for label in ("human", "ai")}
    return [weight * len(rows) / 2 / totals[str(label)] for label, weight in weighted]


def group_weights(sizes: Counter[str], steps: Sequence[Step], max_weight: float) -> dict[str, float]:
    """Weights each writer group by its recent loss over the mean, which stands in for its false positive rate.

    The ratio is clipped to between 1 and `max_weight`, and scaled so that the human rows' total weight stays the same.
    """
    losses, counts = dict.fromkeys(sizes, 0.0), dict.fromkeys(sizes, 0.0)
    for age, step in enumerate(reversed(steps)):
        for group, seen in step["groups"].items():
            counts[group] += _MEMORY**age * seen["rows"]
            losses[group] += _MEMORY**age * seen["rows"] * seen["loss"]
    if not any(losses.values()):
        return dict.fromkeys(sizes, 1.0)
    mean = sum(losses.values()) / sum(counts.values())
    ratios = {group: (losses[group] / mean + _PRIOR_ROWS) / (counts[group] + _PRIOR_ROWS) for group in sizes}
    raw = {group: min(max(ratio, 1.0), max_weight) for group, ratio in ratios.items()}
    scale = sizes.total() / sum(raw[group] * size for group, size in sizes.items())
    return {group: weight * scale for group, weight in raw.items()}


class TuningFolder:
    def __init__(self, path: Path, normalises: bool = True) -> None:
        self.path, self.normalises = path, normalises
        self._recipe = path / "recipe.json"
        self._metrics = path / "metrics.jsonl"
        self._checkpoints = path / "checkpoints"

    def open(
        self, base: ModelRef, signs: Sequence[float], rows: Sequence[Record], config: Config
    ) -> tuple[LearnerState | None, list[Step]]:
        """Returns the state to resume from and the steps that led to it, after checking that the recipe is the same."""
        recipe = {
            "format": FORMAT,
            "detector": base.revision,
            "ai_label": list(signs),
            "training set": key_of([(row.text, row.label, row.group, is_original(row)) for row in rows]),
            "seed": config.seed,
            "lora": config.lora.model_dump(),
            **{f"harden.{key}": value for key, value in config.harden.model_dump(include=_TUNING_KEYS).items()},
        }
        self.path.mkdir(parents=True, exist_ok=True)
        if not (checkpoints := list_checkpoints(self._checkpoints)):
            write_atomically(self._recipe, json.dumps(recipe | {"normalises": self.normalises}, indent=1).encode())
            write_atomically(self._metrics, b"")
            return None, []
        if_absent = {"harden.mistyped_rows": 0.0, "harden.rewritten_texts": config.harden.rewritten_texts}
        stored = if_absent | json.loads(self._recipe.read_bytes())
        if changed := [key for key, value in recipe.items() if stored.get(key) != value]:
            raise UserError(f"Cannot resume {self.path} with another {' and '.join(changed)}. Choose another --out.")
        state = load_checkpoint(checkpoints[-1])
        truncate_log(self._metrics, lambda row: row["step"] <= state.step)
        return state.learner, [row for row, _ in read_rows(self._metrics)]

    def record(self, state: LearnerState, step: Step) -> None:
        append_rows(self._metrics, [step])
        write_checkpoint(self._checkpoints, TrainingState(state), keep=2)


def is_tuned(repair: Path) -> bool:
    """Whether the detector in a repair's folder has learnt anything yet."""
    return bool(list_checkpoints(repair / "tuning" / AFTER / "checkpoints"))


def has_normaliser(repair: Path) -> bool:
    """False if version 0.1.0 began the repair's fine-tuning. It goes on as it began, and so do its controls."""
    return not is_tuned(repair) or json.loads((repair / "tuning" / AFTER / "recipe.json").read_bytes()).get(
        "normalises", False
    )


def learnt_rewrites(repair: Path) -> dict[str, set[tuple[str, str]]]:
    """By method, the id and text of each rewrite that the detector in a repair's folder has begun to learn from."""
    found = defaultdict(set)
    for row, _ in read_rows(repair / TRAINING_FILE) if is_tuned(repair) and (repair / TRAINING_FILE).exists() else ():
        found[row["method"]].add((row["id"], row["text"]))
    return dict(found)


def check_same_rows(repair: Path, training: Sequence[Record], notes: Sequence[str]) -> None:
    if is_tuned(repair) and (file := repair / TRAINING_FILE).exists():
        stored = {row.text for row in read_records(str(file), "utf-8") if is_original(row)}
        if stored != {row.text for row in training if is_original(row)}:
            raise UserError(" ".join(["Cannot resume: the detector has learnt from other rows than these.", *notes]))
