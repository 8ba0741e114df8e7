"""FlashAttention's kernel needs a GPU, but the runs that it is given can be checked anywhere."""

from itertools import pairwise

import torch
from torch.nn.attention.bias import causal_lower_right

from stealthrl.models import attention
from stealthrl.models.attention import FlashAttention, Lengths, PaddedAttention


def run_by_run(query, key, value, query_edges, key_edges, longest_query, longest_key, *, window_size, **options):
    assert (longest_query, longest_key, window_size) == (query_edges.diff().max(), key_edges.diff().max(), (-1, 0))
    parts = []
    for asking, seen in zip(pairwise(query_edges), pairwise(key_edges), strict=True):
        states = query[slice(*asking)], key[slice(*seen)], value[slice(*seen)]
        mask = causal_lower_right(len(states[0]), len(states[1]))
        by_head = (each.transpose(0, 1)[None] for each in states)
        parts.append(torch.nn.functional.scaled_dot_product_attention(*by_head, mask, **options)[0].transpose(0, 1))
    return torch.cat(parts)


def test_each_completion_sees_its_own_prompt_and_itself(monkeypatch):
    monkeypatch.setattr(attention, "varlen_attn", run_by_run)
    groups, cpu = [Lengths(5, [3, 0, 9]), Lengths(13, [0]), Lengths(1, [7, 7])], torch.device("cpu")
    torch.manual_seed(0)
    states = [torch.randn(45, heads, 8) for heads in (4, 2, 2)]
    torch.testing.assert_close(FlashAttention(groups, cpu)(*states, 0.3), PaddedAttention(groups, cpu)(*states, 0.3))
