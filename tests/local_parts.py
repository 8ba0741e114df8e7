"""The training loop on the local backend with a made-up reward, and plain checks of its parts."""

import torch

from stealthrl.config import ACTORS
from stealthrl.records import Episode, EpisodeGroup, Prompt, Record, TrainingState
from stealthrl.stages import Stage
from stealthrl.training.loop import Parts, train
from stealthrl.training.setup import PromptSchedule
from stealthrl_jobs.runtime.local_backend import LocalBackend
from tests import tiny

SOURCES = [Record(str(number), text[: 20 + 7 * number]) for number, text in enumerate(tiny.TEXTS[:5])]


class LocalParts:
    """Watches the loop use the local backend. `reward` turns a text into the custom term's score."""

    def __init__(self, config, reward, state=None):
        self.config, self.reward, self.state = config.updated({"reward.custom": "own:reward"}), reward, state
        self.learned_from = []

    def shares(self, prompts):
        return self.workers.sampler.shares(prompts)

    async def sample(self, prompts, adapter):
        return await self.workers.sampler.sample(prompts, adapter)

    async def score(self, pairs):
        return [{"custom": self.reward(pair.text)} for pair in pairs]

    async def update(self, groups, step):
        self.learned_from.append(groups)
        return await self.workers.learner.update(groups, step)

    def train(self):
        backend, results = LocalBackend(), []

        async def work():
            async with backend.trainer(Stage(self.config, ACTORS), self.state and self.state.learner) as self.workers:
                self.state = self.state or TrainingState(self.workers.state)
                parts = Parts(self, self, self.workers.reference, self, {})
                await train(self.config, PromptSchedule(SOURCES, self.config), parts, self.state, results.append)

        backend.run(work())
        return results


def prompts(count=2, samples=4):
    return [Prompt(source, tuple(range(100 * i, 100 * i + samples))) for i, source in enumerate(SOURCES[:count])]


def episodes(groups, reference):
    """With advantages of both signs."""
    return [
        EpisodeGroup(
            group.prompt_ids,
            tuple(
                Episode(completion, logprobs, advantage=index - 1.5)
                for index, (completion, logprobs) in enumerate(
                    zip(group.completions, reference.logprobs(group), strict=True)
                )
            ),
        )
        for group in groups
    ]


def plain_logprobs(model, prompt, completion, temperature):
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(completion)), completion]


def trained(model):
    return [tensor for tensor in model.parameters() if tensor.requires_grad]


def flat_gradient(model):
    return torch.cat([tensor.grad.flatten() for tensor in trained(model)]).cpu()
