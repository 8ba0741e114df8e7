"""Each detector against its definition."""

import json
import math
import shutil
from collections import Counter
from pathlib import Path
from statistics import mean

import pytest
import torch
import transformers
from tokenizers.processors import TemplateProcessing

from reward_serving.scorers.scorer import Scorer
from reward_serving.scorers.zero_shot import STATISTICS
from stealthrl.config import BUILT_IN
from stealthrl.errors import UserError
from stealthrl.models import hub
from stealthrl.models.windows import LanguageModel, even_runs
from stealthrl.records import Pair
from stealthrl.scoring.specs import ai_signs
from tests import tiny
from tests.scoring import LONG, SHORT, detector, measure, next_token_logprobs, spec


def plainly(name, scoring_model, other_model, text):
    """One token at a time, in float64."""
    logprobs, ranks, entropies, means, variances = [], [], [], [], []
    for window in even_runs(tiny.tokenizer().encode(text), 128, overlap=1):
        rows, tokens = next_token_logprobs(scoring_model, window)
        others, _ = next_token_logprobs(other_model, window)
        for row, other, token in zip(rows.tolist(), others.tolist(), tokens.tolist(), strict=True):
            logprobs.append(row[token])
            ranks.append(sorted(row, reverse=True).index(row[token]) + 1)
            entropies.append(-sum(math.exp(value) * value for value in row))
            means.append(sum(math.exp(q) * value for q, value in zip(other, row, strict=True)))
            variances.append(sum(math.exp(q) * (value - means[-1]) ** 2 for q, value in zip(other, row, strict=True)))
    log_rank, loss, cross_entropy = mean(map(math.log, ranks)), -mean(logprobs), -mean(means)
    return {
        "likelihood": mean(logprobs),
        "log-rank": -log_rank,
        "entropy": -mean(entropies),
        "lrr": loss / log_rank,
        "fast-detectgpt": (sum(logprobs) - sum(means)) / math.sqrt(sum(variances)),
        "binoculars": -loss / cross_entropy,
    }[name]


@pytest.mark.parametrize(
    ("name", "second"),
    [
        *((name, None) for name in STATISTICS if name != "binoculars"),
        ("fast-detectgpt", "sampling_model"),
        ("binoculars", "observer_model"),
    ],
)
def test_a_zero_shot_detector_matches_its_formula(gpt2, policy, name, second):
    scorer = detector(f"{{name: {name}, model: {gpt2}{f', {second}: {policy}' if second else ''}}}")
    expected = [plainly(name, gpt2, policy if second else gpt2, text) for text in (SHORT[0], tiny.TEXTS[0])]
    assert measure(scorer, [SHORT[0], tiny.TEXTS[0], "Nine words are too few to be judged here."]) == [
        *(pytest.approx(value, rel=1e-4, abs=1e-4) for value in expected),
        None,
    ]


def test_every_zero_shot_detector_has_a_formula():
    assert {name for name, built_in in BUILT_IN.items() if built_in.statistic} == set(STATISTICS)


def test_detectors_on_one_model_share_its_pass_and_keep_their_scores(gpt2, policy, classifier, monkeypatch):
    settings = [
        f"{{name: likelihood, model: {gpt2}}}",
        f"{{name: entropy, model: {policy}}}",  # Its windows are longer than the others'.
        f"{{name: lrr, model: {gpt2}, min_words: 12}}",
        f"{{name: binoculars, model: {policy}, observer_model: {gpt2}}}",
    ]
    both = [f"reward.detectors=[{', '.join(settings)}, 'hf:{classifier}']"]
    assert spec(*both).members == ()
    shared = spec(*both, "scoring.share_models=true")
    assert {member.name for member in shared.members} == {"likelihood", "entropy", "lrr", "binoculars"}

    texts, passes, predict = [SHORT[0], LONG], Counter(), LanguageModel.predictions
    alone = {spec(f"reward.detectors=[{each}]").name: measure(detector(each), texts) for each in settings}
    monkeypatch.setattr(
        LanguageModel, "predictions", lambda self, w: passes.update([self.max_tokens]) or predict(self, w)
    )
    rows = [shared.by_part(score) for score in Scorer(shared, "cpu").score([Pair("", text) for text in texts])]
    assert {name: [row[name] and row[name]["score"] for row in rows] for name in alone} == alone
    assert alone["lrr"][0] is None
    assert passes == {128: 1, 1024: 2}


def test_two_models_must_share_a_tokenizer(gpt2):
    with pytest.raises(UserError, match="must share a tokenizer"):
        detector(f"{{name: binoculars, model: {gpt2}, observer_model: gpt2}}")


@pytest.mark.parametrize(
    ("labels", "ai_label", "expected"),
    [
        (["Fake", "Real"], None, (1, -1)),
        (["human", "ChatGPT"], None, (-1, 1)),
        (["human", "other"], None, (-1, 1)),
        (["LABEL_0", "LABEL_1"], "LABEL_1", (-1, 1)),
        (["LABEL_0", "LABEL_1"], "0", (1, -1)),
        (["LABEL_0", "LABEL_1"], None, "Say which means AI"),
        (["ai", "machine"], None, "Say which means AI"),
        (["human", "ai"], "robot", "Say which means AI"),
        (["human", "ai", "mixed"], "ai", "two classes or one logit"),
        (["AI"], None, (1,)),
        (["human"], None, (-1,)),
        (["LABEL_0"], "LABEL_0", (1,)),
        (["LABEL_0"], "high", (1,)),
        (["LABEL_0"], "low", (-1,)),
        (["LABEL_0"], None, "high or low for AI"),
        (["LABEL_0"], "0", "high or low for AI"),
    ],
)
def test_the_ai_label_is_never_guessed(tmp_path, labels, ai_label, expected):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
    if isinstance(expected, tuple):
        assert ai_signs("mine", hub.ModelRef(str(tmp_path)), ai_label) == expected
    else:
        with pytest.raises(UserError, match=expected):
            ai_signs("mine", hub.ModelRef(str(tmp_path)), ai_label)


def logits_of(folder, text):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return model(torch.tensor([tiny.tokenizer(framed=True).encode(text)])).logits[0].tolist()


def test_a_single_logit_is_the_log_odds(tmp_path):
    folder = tiny.encoder(tmp_path, labels=["LABEL_0"])
    (logit,) = logits_of(folder, SHORT[0])
    for ai_label, sign in (("high", 1), ("low", -1)):
        scorer = detector(f"{{name: 'hf:{folder}', ai_label: {ai_label}}}")
        assert measure(scorer, SHORT)[0] == pytest.approx(sign * logit, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "architecture", "settings"),
    [
        ("mage", "longformer", {"attention_window": 16}),
        ("radar", "roberta", {}),
        ("roberta-large-openai-detector", "roberta", {}),
    ],
)
def test_a_stand_in_for_published_weights_has_ai_first(tmp_path, monkeypatch, name, architecture, settings):
    folder = tiny.encoder(tmp_path / "plain", ["LABEL_0", "LABEL_1"], architecture, **settings)
    first, second = logits_of(folder, SHORT[0])
    # Older checkpoints may have numbers for labels.
    old = Path(shutil.copytree(folder, tmp_path / "old"), "config.json")
    old.write_text(json.dumps(json.loads(old.read_text()) | {"id2label": {0: 0, 1: 1}, "label2id": {0: 0, 1: 1}}))
    monkeypatch.setattr(hub, "locate", {BUILT_IN[name].model: old.parent}.get)
    scores = measure(detector(name), [*SHORT, LONG])
    assert scores[0] == pytest.approx(first - second, abs=1e-4) and math.isfinite(scores[-1])


def test_other_weights_under_a_built_in_name_must_say_their_ai_label(tmp_path):
    with pytest.raises(UserError, match="Say which means AI"):
        detector(f"{{name: radar, model: {tiny.encoder(tmp_path, ['LABEL_0', 'LABEL_1'])}}}")


def test_a_models_start_token_opens_every_window(tmp_path):
    folder, tokenizer = tiny.language_model(tmp_path, max_position_embeddings=128), tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", tiny.START)])
    tokenizer.save_pretrained(folder)
    ids = tiny.tokenizer().encode(text := tiny.TEXTS[0][:300])
    assert 127 < len(ids) <= 254
    halves = [next_token_logprobs(folder, [tiny.START, *half]) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :])]
    expected = sum(logprobs.gather(1, own[:, None]).sum().item() for logprobs, own in halves) / len(ids)
    assert measure(detector(f"{{name: likelihood, model: '{folder}'}}"), [text]) == pytest.approx([expected], abs=1e-4)
