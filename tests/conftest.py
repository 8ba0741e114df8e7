import os
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import settings

from tests import tiny

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# Two test files run at once, and the threads of their commands would spin on each other's cores.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
transformers.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    return tiny.language_model(tmp_path_factory.mktemp("policy"))


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return tiny.language_model(tmp_path_factory.mktemp("gpt2"), "gpt2", max_position_embeddings=128)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("classifier"), labels=["Human", "AI"])


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("judge"), labels=["entailment", "neutral", "contradiction"])


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("STEALTHRL_CORPUS")
    if not folder:
        pytest.skip("STEALTHRL_CORPUS does not name the corpus")
    return Path(folder)
