"""Measures of a detector."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stealthrl.evaluation.metrics import compute_group_fpr_gap

__all__ = ["compute_group_fpr_gap"]


def __getattr__(name: str) -> Any:
    """Imported on use, as it needs Torch and the statistics of a score file do not."""
    if name in __all__:
        from stealthrl.evaluation import metrics

        return getattr(metrics, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
