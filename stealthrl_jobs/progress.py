"""What training shows while it runs."""

import textwrap
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from stealthrl.plurals import counted
from stealthrl_jobs.console import console, say

_TERMS = ("reward", "gate", "evasion", "detector", "semantic", "quality", "fairness", "custom")
_VALIDATED = {"faithful_evasion": "faithful evasion", "strict_evasion": "strict", "fpr_gap": "FPR gap"}


class Progress:
    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self.start_clock()

    def start_clock(self) -> None:
        self._recent_ends = deque([time.monotonic()], maxlen=11)

    def show(self, metrics: Mapping[str, float], best_sample: Mapping[str, Any]) -> None:
        self._recent_ends.append(time.monotonic())
        step_s = (self._recent_ends[-1] - self._recent_ends[0]) / (len(self._recent_ends) - 1)
        left = timedelta(seconds=round(step_s * (self._max_steps - metrics["step"])))
        terms = "  ".join(f"{name} {metrics[name]:.3f}" for name in _TERMS if name in metrics)
        say(f"Step {metrics['step']}/{self._max_steps}  {terms}  kl {metrics['kl']:.4f}  {left} left", "bold")
        for heading, key in (("source ", "source"), ("rewrite", "text")):
            say(
                f"  {heading}  {textwrap.shorten(best_sample[key], max(100, console.width - 12), placeholder=' ...')}",
                "dim",
            )


def show_validation(row: Mapping[str, Any], is_best: bool) -> None:
    figures = "".join(f"  {title} {row[name]:.2f}" for name, title in _VALIDATED.items() if row[name] is not None)
    when = f"after step {row['step']}" if row["step"] else "before training"
    sources = f"{counted(row['sources'], 'held-back source')}, {row['flagged_sources']} flagged untouched"
    say(f"Validation {when}, on {sources}{figures}{'  (the best so far)' if is_best else ''}", "bold cyan")
