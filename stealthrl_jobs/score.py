"""`stealthrl score`: detectors in this process, without Ray."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from reward_serving.local import LocalScorers
from reward_serving.specs import ScorerSpec, detector_spec, sharing_models
from stealthrl.config.loading import named_detectors
from stealthrl.config.schema import Config
from stealthrl.data.reader import read_data
from stealthrl.errors import RunError, UserError
from stealthrl.models.hardware import gpus
from stealthrl.plurals import counted
from stealthrl.records import Pair, ScoreFailure
from stealthrl_jobs import preflight
from stealthrl_jobs.console import emit

_TEXTS_AT_ONCE = 64


def score(file: str, names: Sequence[str], config: Config) -> None:
    """A named detector keeps the settings that the config gives it. With no names, the reward's are used."""
    detectors = named_detectors(config, names) or config.reward.detectors
    specs = sharing_models(detector_spec(detector, config) for detector in detectors)
    if not specs:
        raise UserError("Name a detector with --detector.")
    records = read_data([file], config.data)
    scorers = load_here(specs, config)
    failures = []
    for start in range(0, len(records), _TEXTS_AT_ONCE):
        batch = records[start : start + _TEXTS_AT_ONCE]
        with redirect_stdout(sys.stderr):
            results = scorers.score([Pair("", row.text) for row in batch])
        for row, found in zip(batch, results, strict=True):
            scores = {detector.name: found[detector.name] for detector in detectors}
            emit(
                {
                    "id": row.id,
                    "scores": {name: s["score"] if isinstance(s, dict) else None for name, s in scores.items()},
                }
            )
            failures += [
                f"'{name}' on {row.origin}. {s.reason}" for name, s in scores.items() if isinstance(s, ScoreFailure)
            ]
    if failures:
        failed = counted(len(failures), "score failed and is", "scores failed and are")
        raise RunError(f"{failed} null. The first: {failures[0]}")


def load_here(specs: Sequence[ScorerSpec], config: Config) -> LocalScorers:
    preflight.check_quickly(specs)
    device = "cuda" if config.device != "cpu" and gpus() else "cpu"
    if config.device not in ("auto", device):
        raise UserError("device is cuda, but this machine has no NVIDIA GPU.")
    preflight.download(preflight.scorer_models(specs))
    with redirect_stdout(sys.stderr):  # What a user's scorer prints is not data.
        return LocalScorers(specs, device)
