import math
from dataclasses import replace

import pytest
import torch

from actors.engines.transformers_engine import TransformersEngine
from learner.grpo import GrpoLearner
from learner.policy import load_base
from learner.reference import ReferenceModel
from stealthrl.errors import RunError
from stealthrl.models.chat import Chat
from stealthrl.models.logprobs import completion_logprobs, microbatches
from stealthrl.records import Group
from tests import tiny
from tests.local_parts import SOURCES, episodes, prompts

# Uneven lengths; both stop ids, of which one is also the pad id; one cut off; one empty.
COMPLETIONS = [(50, 60, 70, 80, 90, 100, tiny.END), (200, tiny.OTHER_END), (9, 8, 7, 6, 5), (tiny.END,)]


def batch(config, completions=COMPLETIONS):
    chat, reference = Chat(config), ReferenceModel(config, "cpu")
    sampled = tuple(chat.completion(ids, [-5.5] * len(ids)) for ids in completions)
    return episodes([Group(source, chat.prompt_ids(source.text), sampled, 0) for source in SOURCES[:2]], reference)


def one_unclipped_episode(config, token_ids):
    (group, _) = batch(config, [token_ids])
    (episode,) = group.episodes
    on_policy = replace(episode.completion, rollout_logprobs=episode.reference_logprobs)
    return replace(group, episodes=(replace(episode, completion=on_policy, advantage=1.0),))


def gradient(learner):
    return torch.cat([tensor.grad.flatten() for tensor in learner.policy.parameters() if tensor.requires_grad])


def plain_logprobs(model, prompt, completion, temperature):
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(completion)), completion]


@pytest.mark.parametrize(
    ("architecture", "settings", "passes"),
    [("llama", {}, 1), ("qwen2", {}, 1), ("qwen3", {}, 1), ("gpt2", {}, 1), ("mistral", {"sliding_window": 4}, 4)],
)
def test_a_shared_prompt_gives_the_plain_logprobs_and_gradients(tmp_path, architecture, settings, passes):
    model = load_base(tiny.config(tiny.language_model(tmp_path, architecture, **settings)), "cpu").requires_grad_()
    prompt = (11, 12, 13, 14, 15, 16)
    runs = list(microbatches(model, len(prompt), [len(ids) for ids in COMPLETIONS], max_tokens=100))
    shared = torch.cat([completion_logprobs(model, prompt, COMPLETIONS[run], 0.7) for run in runs])
    plain = torch.cat([plain_logprobs(model, prompt, ids, 0.7) for ids in COMPLETIONS])
    assert len(runs) == passes
    torch.testing.assert_close(shared, plain, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(values.mean(), list(model.parameters())) for values in (shared, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_the_split_into_microbatches_changes_no_gradient(policy):
    groups = batch(tiny.config(policy))
    prompt_length = len(groups[0].prompt_ids)
    gradients, passes = [], []
    for max_tokens in (1000, prompt_length + 9, 1):
        learner = GrpoLearner(tiny.config(policy, f"trainer.microbatch_tokens={max_tokens}"), "cpu")
        learner.accumulate_gradients(groups, kl_beta=0.1)
        gradients.append(gradient(learner))
        passes.append(len(list(microbatches(learner.policy, prompt_length, list(map(len, COMPLETIONS)), max_tokens))))
    assert passes == [1, 2, 4]
    assert gradients[0].norm() > 0.01
    for other in gradients[1:]:
        torch.testing.assert_close(other, gradients[0], atol=1e-5, rtol=1e-4)


def test_every_sampled_token_counts_whatever_its_id(policy):
    config = tiny.config(policy)
    groups = batch(config)
    assert [e.completion.finish_reason for e in groups[0].episodes] == ["stop", "stop", "length", "stop"]
    assert [len(e.reference_logprobs) for e in groups[0].episodes] == [7, 2, 5, 1]
    assert GrpoLearner(config, "cpu").update(groups, 0.01, 0.0).metrics["completion_tokens"] == 2 * 15

    only_a_stop_token = GrpoLearner(config, "cpu")
    only_a_stop_token.accumulate_gradients([one_unclipped_episode(config, (tiny.END,))], kl_beta=0)
    assert gradient(only_a_stop_token).norm() > 0


def test_gamma_discounts_early_tokens(policy):
    def loss(gamma):
        config = tiny.config(policy, f"trainer.gamma={gamma}")
        group = one_unclipped_episode(config, (9, 8, 7))
        return GrpoLearner(config, "cpu").accumulate_gradients([group], kl_beta=0)["loss"]

    assert (loss(1), loss(0.5)) == pytest.approx((-1, -(0.25 + 0.5 + 1) / 3), abs=1e-5)


def test_gradients_are_clipped(policy):
    config = tiny.config(policy, "trainer.max_grad_norm=0.001")
    learner = GrpoLearner(config, "cpu")
    assert learner.update(batch(config), 0.01, 0.0).metrics["grad_norm"] > 0.01
    assert gradient(learner).norm().item() == pytest.approx(0.001, rel=0.01)


def test_a_gradient_that_is_not_finite_never_reaches_the_weights(policy):
    config = tiny.config(policy)
    learner, (group, _) = GrpoLearner(config, "cpu"), batch(config)
    before = learner.state()
    with pytest.raises(RunError, match="not finite"):
        learner.update(
            [replace(group, episodes=(replace(group.episodes[0], reference_logprobs=(math.nan,) * 7),))], 0.01, 0.0
        )
    assert learner.state() == before


def test_a_new_learner_goes_on_exactly_from_a_state(policy):
    config = tiny.config(policy)
    groups, first = batch(config), GrpoLearner(config, "cpu")
    second = GrpoLearner(config, "cpu", first.update(groups, 0.01, 0.1).state)
    assert second.update(groups, 0.01, 0.1) == first.update(groups, 0.01, 0.1)


def test_bfloat16_trains_float32_adapters(policy):
    config = tiny.config(policy, "model.dtype=bfloat16")
    learner = GrpoLearner(config, "cpu")
    adapter = learner.update(batch(config), 0.01, 0.1).state.adapter
    assert {(tensor.dtype, tensor.requires_grad) for tensor in learner.policy.parameters()} == {
        (torch.bfloat16, False),
        (torch.float32, True),
    }
    assert TransformersEngine(config, "cpu").sample(prompts(1), adapter)[0].policy_version == 1
