"""A step's rows of samples.jsonl, and the figures that are taken over them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stealthrl.records import Reward
from stealthrl.training.loop import StepResult


def sample_rows(result: StepResult) -> Iterator[dict[str, Any]]:
    for group_index, judged in enumerate(result.groups):
        source = judged.group.source
        for completion, reward in zip(judged.group.completions, judged.rewards, strict=True):
            row = {
                "step": result.state.step,
                "group_index": group_index,
                "id": source.id,
                "group": source.group,
                "source": source.text,
                "text": completion.text,
                "tokens": len(completion.token_ids),
                "finish_reason": completion.finish_reason,
                "policy_version": judged.group.policy_version,
            }
            if isinstance(reward, Reward):
                yield row | {"reward": reward.total, "terms": reward.terms}
            else:
                yield row | {"reward": None, "failure": reward.reason}


def entropy(result: StepResult) -> float:
    """Per token, estimated from the sampled tokens alone."""
    completions = (completion for judged in result.groups for completion in judged.group.completions)
    return -statistics.fmean(logprob for completion in completions for logprob in completion.rollout_logprobs)


def spreads(scored: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """How far each part of the reward varies within a group, which is all that the policy can learn from."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in scored:
        terms = row["terms"]
        for name in (key.removeprefix("part/") for key in terms if key.startswith("part/")):
            # Taken before the gate, which would make a constant term seem to vary.
            value = terms[name] if "gate" in terms and name in terms else terms[f"part/{name}"]
            values[f"spread/{name}"][row["group_index"]].append(value)
    return {name: statistics.fmean(map(statistics.pstdev, by_group.values())) for name, by_group in values.items()}
