"""Which command an output folder belongs to, and whether it holds a result yet."""

import json
from pathlib import Path

from stealthrl.cache import KEPT
from stealthrl.errors import UserError
from stealthrl.models.hub import THRESHOLDS_FILE

OWNER_FILE, LOGS = "command.json", "logs"
FORMAT = 1

# Version 0.1.0 wrote no such file. Its folders are known by the first of these that they hold.
_SIGNS = {
    "harden": ("training.jsonl", "tuning", "policy", THRESHOLDS_FILE),
    "train": ("sources.jsonl",),
    "sweep": ("summary.json", "runs", "data"),
    "paraphrase --judge": ("judged.jsonl",),
    "paraphrase": ("rewrites.jsonl",),
    "evaluate": ("results.json",),
}


def owner_record(command: str) -> bytes:
    return json.dumps({"format": FORMAT, "command": command}).encode()


def owner_of(folder: Path, asking: str) -> str | None:
    """The command that made the folder. One of 0.1.0 that has only a cache suits any that is `asking`."""
    if (record := folder / OWNER_FILE).is_file():
        try:
            return str(json.loads(record.read_bytes())["command"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{record} is damaged. Move it away, and try again.") from None
    if not (folder / "config.yaml").is_file():
        return None
    has_cache = (folder / KEPT).is_dir()
    for command, signs in _SIGNS.items():
        if any((folder / sign).exists() for sign in signs) and (has_cache or command != "evaluate"):
            return command
    return asking if has_cache else None


def holds_no_result(entries: set[str]) -> bool:
    """Whether a folder with these entries has only what a failed command leaves, which the next try may have."""
    return entries <= {OWNER_FILE, LOGS, KEPT, "config.yaml"}


def has_final_results(folder: Path) -> bool:
    """Whether an evaluation's folder has results, other than those that it writes while slower methods still run."""
    return (folder / "results.json").exists() and not is_unfinished(folder)


def is_unfinished(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "results.json").read_bytes())["pending"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
