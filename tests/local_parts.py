"""The real engine, reference and learner in one process, behind the loop's protocols."""

import asyncio

import torch

from actors.engines.transformers_engine import TransformersEngine
from learner.grpo import GrpoLearner
from learner.reference import ReferenceModel
from stealthrl.data.sources import PromptSchedule
from stealthrl.records import Episode, EpisodeGroup, Prompt, Record
from stealthrl.training.loop import Parts, train
from stealthrl.training.state import TrainingState
from tests import tiny

SOURCES = [Record(str(number), text[: 20 + 7 * number]) for number, text in enumerate(tiny.TEXTS[:5])]


class LocalParts:
    """`reward` turns a text into the custom term's score."""

    def __init__(self, config, reward, state=None):
        self.config, self.reward = config, reward
        self.engine = TransformersEngine(config, "cpu")
        self.reference = ReferenceModel(config, "cpu")
        self.learner = GrpoLearner(config, "cpu", state.learner if state else None)
        self.state = state or TrainingState(self.learner.state())
        self.learned_from = []
        self.results = []

    def shares(self, prompts):
        return [prompts]

    async def sample(self, prompts, adapter):
        return self.engine.sample(prompts, adapter)

    async def score(self, pairs):
        return [{"custom": self.reward(pair.text)} for pair in pairs]

    async def logprobs(self, group):
        return self.reference.logprobs(group)

    async def update(self, groups, step):
        self.learned_from.append(groups)
        return self.learner.update(groups, self.config.trainer.learning_rate, self.config.trainer.kl_beta)

    def train(self):
        prompts = PromptSchedule(SOURCES, self.config)
        asyncio.run(train(self.config, prompts, Parts(self, self, self, self, {}), self.state, self.results.append))
        return self.results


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
