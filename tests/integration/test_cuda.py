"""Every class that holds a model, on a GPU, against itself in float32 on the CPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import safetensors.torch
import torch

from actors.engines.transformers_engine import TransformersEngine
from learner.detector import DetectorLearner, save_detector
from learner.grpo import GrpoLearner, Rank
from learner.policy import load_base
from learner.reference import ReferenceModel
from reward_serving.scorers import swaps
from reward_serving.scorers.scorer import Scorer
from stealthrl.models import hardware, loading
from stealthrl.models.attention import FlashAttention, Lengths, attention_for
from stealthrl.models.hub import ModelRef
from stealthrl.models.normaliser import normaliser_for
from stealthrl.records import Batch, Example, Pair
from stealthrl.rewards import QualityReward
from stealthrl.scoring.specs import ScorerSpec
from tests import tiny
from tests.local_parts import episodes, flat_gradient, plain_logprobs, prompts
from tests.scoring import LONG, SHORT

pytestmark = pytest.mark.cuda

GPU = "cuda"
PAIRS = [Pair(SHORT[0], text) for text in (*SHORT, LONG)]
EXAMPLES = tuple(Example(text, is_ai=index % 2 == 0, weight=0.2) for index, text in enumerate((*SHORT, LONG)))


def weights(state):
    return torch.cat([tensor.flatten() for _, tensor in sorted(safetensors.torch.load(state.adapter.weights).items())])


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def after_one_step(config):
    """A state in which both halves of LoRA have gradients, and groups that it sampled. Both are from the CPU."""
    engine, reference, learner = (part(config, "cpu") for part in (TransformersEngine, ReferenceModel, GrpoLearner))
    state = learner.update(episodes(engine.sample(prompts(3), None), reference), 0.001, 0.1).state
    return state, episodes(engine.sample(prompts(3), state.adapter), reference)


def test_the_card_is_seen_as_torch_sees_it():
    card, (major, minor) = hardware.gpus()[0], torch.cuda.get_device_capability()
    assert card.compute_capability == float(f"{major}.{minor}")
    assert card.total_gib == pytest.approx(torch.cuda.mem_get_info()[1] / hardware.GIB, rel=0.05)
    assert 0 < card.free_gib <= card.total_gib


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.12)])  # OPT: 0.09 on a CPU.
@pytest.mark.parametrize(("architecture", "settings"), tiny.ARCHITECTURES)
def test_the_learner_has_the_cpus_gradients(tmp_path, architecture, settings, dtype, tolerance):
    folder = tiny.language_model(tmp_path, architecture, **settings | {"initializer_range": 0.1})
    state, groups = after_one_step(tiny.config(folder))
    exact = GrpoLearner(tiny.config(folder), "cpu", state)
    exact.accumulate_gradients(groups, kl_beta=0.1)
    for checkpointing in (False, True):
        config = tiny.config(folder, f"model.dtype={dtype}", f"trainer.gradient_checkpointing={checkpointing}")
        learner = GrpoLearner(config, GPU, state)
        learner.accumulate_gradients(groups, kl_beta=0.1)
        assert error(flat_gradient(learner.policy), flat_gradient(exact.policy)) < tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("bfloat16", 0.2)])
@pytest.mark.parametrize(("architecture", "settings"), tiny.ARCHITECTURES)
def test_engine_and_reference_give_the_cpus_plain_logprobs(tmp_path, architecture, settings, dtype, tolerance):
    folder = tiny.language_model(tmp_path, architecture, **settings | {"initializer_range": 0.1})
    config = tiny.config(folder, f"model.dtype={dtype}", "rollout.max_new_tokens=100")
    plain, reference = load_base(tiny.config(folder), "cpu"), ReferenceModel(config, GPU)
    groups = TransformersEngine(config, GPU).sample(prompts(2, samples=9), None)
    assert len({len(completion.token_ids) for group in groups for completion in group.completions}) > 1
    for group in groups:
        for completion, of_reference in zip(group.completions, reference.logprobs(group), strict=True):
            exact = plain_logprobs(plain, group.prompt_ids, completion.token_ids, 0.7).tolist()
            assert completion.rollout_logprobs == pytest.approx(exact, abs=tolerance)
            assert of_reference == pytest.approx(exact, abs=tolerance)


def test_flash_attention_gives_the_values_and_gradients_of_the_padded_one():
    groups = [Lengths(5, [3, 0, 140]), Lengths(130, [0]), Lengths(1, [7, 7])]
    torch.manual_seed(0)
    exact = [torch.randn(293, heads, 32).bfloat16().float().requires_grad_() for heads in (4, 2, 2)]
    fast = [each.detach().to(GPU, torch.bfloat16).requires_grad_() for each in exact]
    assert isinstance(attention_for(groups, fast[0]), FlashAttention)
    upstream, results = torch.randn(293, 4, 32), []
    for states in (fast, exact):
        attended = attention_for(groups, states[0])(*states, 0.3)
        results.append([attended, *torch.autograd.grad(attended, states, upstream.to(attended))])
    for found, plain in zip(*results, strict=True):
        assert error(found.float().cpu(), plain) < 0.01


def test_attention_is_kept_from_cudnn(policy):
    torch.backends.cuda.enable_cudnn_sdp(True)
    ReferenceModel(tiny.config(policy), GPU)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_sampler_and_learner_agree_as_the_adapter_changes(policy):
    config = tiny.config(policy)
    engine, reference, learner = (part(config, GPU) for part in (TransformersEngine, ReferenceModel, GrpoLearner))
    for _ in range(3):
        update = learner.update(episodes(engine.sample(prompts(3), learner.state().adapter), reference), 0.01, 0.0)
        assert update.metrics["logprob_mismatch"] < 1e-4
    assert update.metrics["kl"] > 0.01


def test_a_state_goes_from_the_cpu_to_the_gpu_and_back(policy):
    config = tiny.config(policy)
    start, groups = after_one_step(config)

    def change(devices):
        state = start
        for device in devices:
            state = GrpoLearner(config, device, state).update(groups, 0.001, 0.1).state
        return weights(state) - weights(start)

    assert error(change([GPU, "cpu"]), change(["cpu", "cpu"])) < 1e-3


def add_up_over_nccl(init_method):
    Rank().join(init_method, GPU, timeout_s=60)
    tensors = [torch.arange(6.0, device=GPU).view(2, 3), torch.ones(1, device=GPU)]
    Rank(0, count=2).all_reduce(tensors)  # A rank that knows that it is alone skips the exchange.
    backend = torch.distributed.get_backend()
    torch.distributed.destroy_process_group()
    return str(backend), [tensor.tolist() for tensor in tensors]


def test_one_rank_goes_through_nccl(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        result = fresh.submit(add_up_over_nccl, (tmp_path / "meeting").as_uri()).result()
    assert result == ("nccl", [[[0, 1, 2], [3, 4, 5]], [1]])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
@pytest.mark.parametrize(
    ("name", "kind", "models"),
    [
        ("classifier", "classifier", ["classifier"]),
        *((name, "zero-shot", ["gpt2"]) for name in ("fast-detectgpt", "likelihood", "log-rank", "lrr", "entropy")),
        ("binoculars", "zero-shot", ["policy", "gpt2"]),
        ("semantic", "semantic", ["encoder", "judge"]),
        ("quality", "quality", ["gpt2"]),
        ("judge", "judge", ["judge"]),
    ],
)
def test_a_scorer_gives_the_cpus_measures(request, name, kind, models, dtype, tolerance):
    spec = ScorerSpec(name=name, kind=kind, layer=2, models=[ModelRef(request.getfixturevalue(m)) for m in models])
    found = Scorer(spec.model_copy(update={"dtype": dtype}), GPU).score(PAIRS)
    for measures, exact in zip(found, Scorer(spec, "cpu").score(PAIRS), strict=True):
        assert isinstance(exact, dict)
        assert measures == pytest.approx(exact, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
def test_deberta_gives_the_measures_of_the_plain_model_on_the_cpu(tmp_path, monkeypatch, dtype, tolerance):
    positions = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 64}
    folder = tiny.encoder(tmp_path, ["entailment", "contradiction"], "deberta-v2", **positions)
    monkeypatch.setattr(swaps, "SURE_ABOVE", 0)  # So that every swap has a shift.
    # The first phrases use fewer positions than the model has, and the last sentence all of them.
    pairs = [Pair(f"a big {text}", f"a large {text}") for text in ("dog", "red house", SHORT[0])]
    for kind in ("swaps", "judge"):
        spec = ScorerSpec(name=kind, kind=kind, models=[ModelRef(folder)])
        fast = Scorer(spec.model_copy(update={"dtype": dtype}), GPU)
        with monkeypatch.context() as patch:
            patch.setattr(loading, "skip_unused_positions", lambda _: None)
            plain = Scorer(spec, "cpu")
        for pair in pairs:
            (exact,) = plain.score([pair])
            assert kind != "swaps" or exact["shift"] > 0
            assert fast.score([pair]) == [pytest.approx(exact, rel=tolerance, abs=tolerance)]


def test_the_quality_reward_takes_the_gpu_and_returns_to_the_cpu(gpt2, monkeypatch):
    reward = QualityReward(gpt2, perplexity_max=5000)
    assert reward._fluency._language_model._model.device.type == GPU
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.testing.assert_close(reward.compute(SHORT), QualityReward(gpt2, perplexity_max=5000).compute(SHORT))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
def test_a_detector_learns_as_on_the_cpu_and_is_saved(policy, classifier, tmp_path, dtype, tolerance):
    config, base, signs = tiny.config(policy), ModelRef(classifier), (-1.0, 1.0)
    exact = DetectorLearner(config, base, signs, "cpu")
    learner = DetectorLearner(tiny.config(policy, f"model.dtype={dtype}"), base, signs, GPU)
    before = learner.accumulate_gradients(EXAMPLES)
    assert before == pytest.approx(exact.accumulate_gradients(EXAMPLES), abs=tolerance)
    assert error(flat_gradient(learner.model), flat_gradient(exact.model)) < tolerance

    state, _ = learner.update([Batch(EXAMPLES, 0.01)] * 30)
    save_detector(config, base, signs, state.adapter, normaliser_for([]), tmp_path / "repaired")
    repaired = Scorer(ScorerSpec(name="it", kind="classifier", models=[ModelRef(str(tmp_path / "repaired"))]), GPU)
    assert [measures["score"] > 0 for measures in repaired.score(PAIRS)] == [example.is_ai for example in EXAMPLES]
