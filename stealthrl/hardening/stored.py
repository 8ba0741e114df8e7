"""What a repair's folder holds of earlier work: each fine-tuning's state, and the settings that it began with."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from stealthrl.config import Config, HardenConfig, parse_yaml
from stealthrl.data.cells import is_original
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.files import append_rows, read_rows, truncate_log, write_atomically
from stealthrl.hardening.comparison import AFTER
from stealthrl.hardening.weights import Step
from stealthrl.hashing import key_of
from stealthrl.messages import counted
from stealthrl.models.hub import ModelRef
from stealthrl.records import Adapter, LearnerState, Record, TrainingState
from stealthrl.training.run_folder import list_checkpoints, load_checkpoint, write_checkpoint

FORMAT = 1
TRAINING_FILE = "training.jsonl"
_RECIPE_FILE = "recipe.json"
_VALIDATION_NOISE = 0.05  # About the standard error of a TPR on a hundred texts.

# Version 0.1.0 lacked these keys. With these values, a repair that it began goes on as it began.
_AS_IN_0_1: dict[str, Any] = {
    "held_out_documents": 0,
    "validation_domain": None,
    "allowance_tunings": 0,
    "miss_weight": 1.0,
    "weighted_by": ["group"],
    "max_resampling": 1.0,
    "edited_rows": 0.0,
    "normalise": False,
}
_TUNING_KEYS = {"epochs", "batch_size", "learning_rate", "rewritten_texts", "mistyped_rows", "edited_rows", "normalise"}
_TUNING_KEYS |= {"rewrite_weight", "miss_weight", "weighted_by", "max_group_weight", "max_resampling"}


class TuningFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._recipe = path / _RECIPE_FILE
        self._metrics = path / "metrics.jsonl"
        self._checkpoints = path / "checkpoints"
        self._best = path / "best"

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
            write_atomically(
                self._recipe, json.dumps(recipe | {"rounds": config.harden.rounds or 1}, indent=1).encode()
            )
            write_atomically(self._metrics, b"")
            return None, []
        if_absent = _AS_IN_0_1 | {"mistyped_rows": 0.0, "rewritten_texts": config.harden.rewritten_texts}
        stored = {f"harden.{key}": value for key, value in if_absent.items()} | json.loads(self._recipe.read_bytes())
        if changed := [key for key, value in recipe.items() if stored.get(key) != value]:
            advice = f"{self._recipe} has what it began with. For another, choose another --out."
            raise UserError(f"Cannot resume with another {' and '.join(changed)}. {advice}")
        state = load_checkpoint(checkpoints[-1])
        truncate_log(self._metrics, lambda row: row["step"] <= state.step)
        return state.learner, [row for row, _ in read_rows(self._metrics)]

    def record(self, state: LearnerState, step: Step) -> None:
        append_rows(self._metrics, [step])
        if "validation_tpr" in step and self.best_step() == step:
            write_checkpoint(self._best, TrainingState(state), keep=1)
        write_checkpoint(self._checkpoints, TrainingState(state), keep=2)

    def best_step(self) -> Step | None:
        """The latest of the steps that did about as well in validation as the best."""
        validated = [row for row, _ in read_rows(self._metrics) if "validation_tpr" in row]
        enough = max((row["validation_tpr"] for row in validated), default=0) - _VALIDATION_NOISE
        return next((row for row in reversed(validated) if row["validation_tpr"] >= enough), None)

    def chosen_adapter(self) -> Adapter:
        """That of the best step, or without validation that of the last."""
        return load_checkpoint(
            (list_checkpoints(self._best) or list_checkpoints(self._checkpoints))[-1]
        ).learner.adapter


def is_tuned(repair: Path, role: str = AFTER) -> bool:
    """Whether a detector in a repair's folder has learnt anything yet."""
    return bool(list_checkpoints(repair / "tuning" / role / "checkpoints"))


def resumed_settings(repair: Path, asked: HardenConfig, given: Container[str]) -> HardenConfig:
    """The folder's own settings, but for the dotted config keys that the command has `given` anew."""
    file = repair / "config.yaml"
    stored = parse_yaml(file.read_text("utf-8"), str(file)) if file.exists() else None
    if not isinstance(stored, dict) or "harden" not in stored:
        return asked
    anew = {key: value for key, value in asked if f"harden.{key}" in given}
    settings = HardenConfig.model_validate(_AS_IN_0_1 | stored["harden"]).updated(anew)
    if not is_tuned(repair):
        return settings
    # config.yaml can be older than the fine-tuning, as a resume replaces it only together with the report.
    rounds = json.loads((repair / "tuning" / AFTER / _RECIPE_FILE).read_bytes()).get("rounds", 1)
    if rounds == (settings.rounds or 1):
        return settings
    if "rounds" in anew:
        raise UserError(
            f"Cannot resume with other --rounds, as this repair's detector is that of {counted(rounds, 'round')}. "
            "Choose another --out, and give this one's policies as --run."
        )
    return settings.updated({"rounds": rounds})


def learnt_rewrites(repair: Path) -> dict[str, set[tuple[str, str]]]:
    """By method, the id and text of each rewrite that the detector in a repair's folder has begun to learn from."""
    found = defaultdict(set)
    for row in _learnt_rows(repair):
        if not is_original(row):
            found[row.columns["method"]].add((row.id, row.text))
    return dict(found)


def check_same_rows(repair: Path, training: Sequence[Record], notes: Sequence[str]) -> None:
    learnt, given = ({row.text for row in rows if is_original(row)} for rows in (_learnt_rows(repair), training))
    if learnt and learnt != given:
        raise UserError(" ".join(["Cannot resume: the detector has learnt from other rows than these.", *notes]))


def _learnt_rows(repair: Path) -> list[Record]:
    file = repair / TRAINING_FILE
    return read_records(str(file), "utf-8") if is_tuned(repair) and file.exists() else []
