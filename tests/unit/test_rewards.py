import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stealthrl.config import load_config
from stealthrl.config.scoring import QualityConfig
from stealthrl.errors import RunError
from stealthrl.evaluation import metrics
from stealthrl.records import Record, Sample, ScoreFailure
from stealthrl.rewards import CompositeReward, compute_fairness_proxy, compute_group_fpr_gap
from stealthrl.rewards.quality_reward import quality_score
from stealthrl.rewards.step_reward import step_rewards
from stealthrl.scoring.thresholds import default_calibration
from stealthrl.training import discounted_returns
from stealthrl.training.advantages import group_advantages, step_advantages, token_advantages

D, S, Q, GROUPS = [0.8, 0.3, 0.9, 0.2], [0.95, 0.92, 0.85, 1.0], [0.9, 0.7, 0.85, 0.8], [1, 0, 1, 0]
WORKED_REWARDS = pytest.approx([-0.1219, 0.9119, -1.0516, 1.9966], abs=1e-4)


@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
def test_worked_values(container):
    fairness = compute_fairness_proxy(container(D), container(GROUPS))
    assert fairness.tolist() == pytest.approx([0.8, 0, 0.9, 0])
    assert CompositeReward().compute(container(D), container(S), container(Q), fairness).tolist() == WORKED_REWARDS


def test_quality_of_the_worked_text():
    assert quality_score(QualityConfig(), perplexity=20, flesch=60) == pytest.approx(0.7)
    assert quality_score(QualityConfig(), perplexity=1e9, flesch=-40) == 0
    assert quality_score(QualityConfig(), perplexity=1, flesch=120) == 1


@pytest.mark.parametrize(("gamma", "first"), [(0.5, 0.002), (0.9, 0.387), (0.99, 0.914)])
def test_return_of_a_reward_at_the_tenth_step(gamma, first):
    assert discounted_returns([0] * 9 + [1], gamma)[0].item() == pytest.approx(first, abs=5e-4)


def test_returns_add_up_later_rewards():
    assert discounted_returns([1, 2, 4], 0.5).tolist() == [3, 4, 4]
    assert token_advantages(-2.0, length=3, gamma=0.5).tolist() == [-0.5, -1, -2]


def test_terms_can_stay_raw():
    raw = CompositeReward(normalize_terms=False).compute(D, S, Q, [0.8, 0, 0.9, 0])
    assert raw[0].item() == pytest.approx(-0.8 + 0.95 + 0.45 - 0.16)
    only_detector_raw = CompositeReward(detector_zscore=False).compute(D, S, Q, [0.8, 0, 0.9, 0])
    assert only_detector_raw[0].item() == pytest.approx(-0.8 + 0.5 + 0.25 - 0.16)


def test_z_score_at_its_edges():
    def detector_term(scores):
        zeros = [0] * len(scores)
        return (-CompositeReward().compute(scores, zeros, zeros, zeros)).tolist()

    assert detector_term([0.7]) == pytest.approx([0.7])
    assert detector_term([0.35] * 7) == pytest.approx([0] * 7, abs=1e-6)
    assert detector_term([1] + [0] * 30)[0] == 3


def test_global_gap_is_one_number_for_all():
    assert compute_fairness_proxy(D, GROUPS, "global_gap").tolist() == pytest.approx([0.6] * 4)
    assert compute_fairness_proxy(D, [0] * 4, "global_gap").tolist() == [0] * 4


@pytest.mark.parametrize("container", [list, np.float32, torch.tensor])
def test_fpr_gap_counts_human_rows_strictly_above(container):
    predictions = container([0.9, 0.3, 0.4, 0.1, 0.1, 0.1, 0.99])
    rates = compute_group_fpr_gap(predictions, [0, 0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0, 0], threshold=0.3)
    assert rates == (0.5, 0.25, 0.25)


def test_fpr_of_an_absent_group_is_not_zero():
    esl, native, gap = metrics.compute_group_fpr_gap([0.9], [0], [0])
    assert math.isnan(esl) and math.isnan(gap) and native == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CompositeReward().compute(D, S[:3], Q, D), "semantic has 3"),
        (lambda: CompositeReward().compute(D, S, [1, 1, math.nan, 1], D), "quality holds a value that is not finite"),
        (lambda: CompositeReward().compute([D], S, Q, D), "one dimension"),
        (lambda: CompositeReward(semantic_min=1.0), "semantic_min"),
        (lambda: compute_fairness_proxy(D, GROUPS, "other"), "mode"),
        (lambda: compute_group_fpr_gap([math.inf], [0], [1]), "predictions"),
        (lambda: discounted_returns([1], 1.5), "gamma"),
        (lambda: discounted_returns(["a"], 1), "numbers"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("scale", [True, False])
def test_equal_rewards_give_exact_zeros(scale):
    assert group_advantages([0.35] * 8, scale) == [0.0] * 8
    assert group_advantages([0.1] * 3, scale) == [0.0] * 3
    assert group_advantages([0.35], scale) == [0.0]


def test_advantages_of_known_rewards():
    assert group_advantages([1, 3, 5], scale=False) == [-2, 0, 2]
    assert group_advantages([1, 3, 5], scale=True) == pytest.approx([-1, 0, 1], abs=1e-5)


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=16))
def test_advantages_are_centred_and_bounded(rewards):
    advantages = group_advantages(rewards, scale=True)
    assert sum(advantages) == pytest.approx(0, abs=1e-6)
    assert max(map(abs, advantages)) <= len(rewards) ** 0.5


def advantages(*overrides, step=2, writers=(None, None, None)):
    return step_advantages(load_config(None, overrides), step, [[0, 1], [0, 3], [2, 2]], writers)


def test_scaling_by_the_step_keeps_the_groups_in_proportion():
    small, large, flat = advantages("trainer.scale_advantages=step")
    assert large == pytest.approx([3 * each for each in small]) and flat == [0, 0]
    assert np.std([*small, *large], ddof=1) == pytest.approx(1)


def test_flat_groups_can_be_left_out():
    assert advantages("trainer.drop_flat_groups=true") == [*advantages()[:2], [None, None]]


def test_a_warm_start_learns_from_the_best_of_each_group_alone():
    assert advantages("trainer.warm_start_steps=2") == [[None, 1], [None, 1], [None, None]]
    assert advantages("trainer.warm_start_steps=1") == advantages()
    config = load_config(None, ["trainer.warm_start_steps=1", "reward.fairness_weight=0.5"])
    assert step_advantages(config, 1, [[0.2, 0.7, 0.1]], ["esl"]) == [[None, 1, None]]


def test_the_weight_of_esl_groups_survives_normalising():
    esl, native, _ = advantages("reward.fairness_weight=0.5", writers=("esl", "native", None))
    assert esl == pytest.approx([1.5 * each for each in native], abs=1e-4)


COMPOSITE = ["reward.mode=composite", "validation.sources=0"]
CONFIG = load_config(None, [*COMPOSITE, "reward.detectors=[python:some:detector]", "quality.quality_balance=0"])
SOURCES = [Record("1", "source", group="esl" if group else "native") for group in GROUPS]


def rewards_of(config, sources, scores):
    samples = [Sample(source, "text", own) for source, own in zip(sources, scores, strict=True)]
    return step_rewards(config, samples, default_calibration(config, []))


def raw_scores(d, s, q):
    return {
        "python:some:detector": {"score": math.log(d / (1 - d))},
        "semantic": {"bertscore": s},
        "quality": {"perplexity": 20, "flesch": 100 * q},
    }


def test_a_failed_score_changes_no_other_reward():
    scores = [raw_scores(*row) for row in zip(D, S, Q, strict=True)]
    failed = scores[0] | {"semantic": ScoreFailure("out of memory")}
    failure, *rewards = rewards_of(CONFIG, [SOURCES[0], *SOURCES], [failed, *scores])
    assert failure == ScoreFailure("semantic: out of memory")
    assert [reward.total for reward in rewards] == WORKED_REWARDS


def test_a_scorer_that_always_fails_stops_the_run():
    scores = [raw_scores(0.5, 1, 1) | {"semantic": ScoreFailure("broken")}] * 3
    too_short = raw_scores(0.5, 1, 1) | {"semantic": None}
    with pytest.raises(RunError, match="'semantic' failed on every text of a step. broken"):
        rewards_of(CONFIG, SOURCES, [*scores, too_short])


def test_too_short_is_the_worst_outcome_and_no_failure():
    short = raw_scores(0.1, 1, 1) | {"python:some:detector": None}
    worst, other = rewards_of(CONFIG, SOURCES[1:2] * 2, [short, raw_scores(0.99, 0.5, 0.5)])
    assert (worst.terms["detector"], worst.terms["semantic"], worst.terms["quality"]) == (1, 0, 0)
    assert worst.total < other.total


def test_detectors_are_weighed_as_probabilities():
    detectors = "[{name: python:a:f, weight: 3}, {name: fast-detectgpt, sigmoid_centre: 2, sigmoid_scale: 0.5}]"
    config = load_config(None, [*COMPOSITE, f"reward.detectors={detectors}"])
    (reward,) = rewards_of(config, SOURCES[:1], [{"python:a:f": {"score": 0}, "fast-detectgpt": {"score": 2.5}}])
    assert reward.terms["detector"] == pytest.approx((3 * 0.5 + 1 / (1 + math.exp(-1))) / 4)
