"""Speeds DeBERTa up on short texts, without changing its results.

Each layer projects all 512 relative positions, and copies them for every text. For a phrase that is half of the work.
"""

from typing import Any

_Call = tuple[tuple[Any, ...], dict[str, Any]]


def skip_unused_positions(model: Any) -> None:
    """Gives each attention layer only the relative positions that its input can have. Other models stay as they are."""
    if model.config.model_type == "deberta-v2" and getattr(model.config, "relative_attention", False):
        for layer in model.base_model.encoder.layer:
            layer.attention.self.register_forward_pre_hook(_keep_near_positions, with_kwargs=True)


def _keep_near_positions(attention: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    embeddings, length = kwargs["rel_embeddings"], args[0].shape[1]
    middle = len(embeddings) // 2  # The embedding of distance 0.
    # Only up to half of the span is a distance its own bucket.
    span = attention.pos_ebd_size = length if length <= middle // 2 else middle
    return args, kwargs | {"rel_embeddings": embeddings[middle - span : middle + span]}
