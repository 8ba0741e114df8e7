"""An evaluation: plan, rewrite, score, statistics, verdict and report."""

import pkgutil
from typing import Any

__all__ = ["compute_group_fpr_gap"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # Imported on use, so that evaluating a file of scores needs no Torch.
        return pkgutil.resolve_name(f"stealthrl.evaluation.metrics:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
