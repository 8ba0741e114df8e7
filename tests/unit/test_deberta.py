"""The fast path for DeBERTa gives what the plain model gives."""

import pytest
import torch
from transformers import DebertaV2Config, DebertaV2Model

from stealthrl.models.deberta import skip_unused_positions


@pytest.mark.parametrize("buckets", [16, -1])
def test_skipping_unused_positions_changes_nothing_at_any_length(buckets):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    positions = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": buckets}
    config = DebertaV2Config(
        num_hidden_layers=2, max_position_embeddings=64, initializer_range=0.5, **sizes, **positions
    )
    model = DebertaV2Model(config).eval()
    inputs = [torch.randint(1, 50, (2, length)) for length in (3, 60, 8, 9, 1, 32, 33, 5)]
    plain = [model(each).last_hidden_state for each in inputs]
    skip_unused_positions(model)
    torch.testing.assert_close([model(each).last_hidden_state for each in inputs], plain)
    assert model.encoder.layer[0].attention.self.pos_ebd_size == 5
