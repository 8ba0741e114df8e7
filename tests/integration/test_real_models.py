"""Scorers with their real, default models."""

import json

import pytest
import torch
import transformers

import stealthrl
from benchmarks.reward_orderings import FAITHFUL, cases, scored, text_scorers, worst_case_rewards
from reward_serving.scorers.scorer import Scorer
from reward_serving.scorers.zero_shot import STATISTICS
from stealthrl.config import load_config
from stealthrl.meaning.swaps import SHIFT_BELOW
from stealthrl.models import hub
from stealthrl.records import Pair
from stealthrl.rewards import QualityReward
from stealthrl.scoring.specs import reward_scorers, swap_scorers
from tests.scoring import LONG, SHORT, detector, measure, spec
from tests.unit.test_judge import SOURCE


@pytest.fixture
def every_scorer(classifier, gpt2, policy, encoder):
    zero_shot = ", ".join(f"{{name: {name}, model: {gpt2}}}" for name in STATISTICS if name != "binoculars")
    zero_shot += f", {{name: binoculars, model: {gpt2}, observer_model: {policy}}}"
    overrides = [
        f"reward.detectors=['hf:{classifier}', {zero_shot}]",
        f"semantic={{model: {encoder}, layer: 2}}",
        f"quality.perplexity_model={gpt2}",
    ]
    return [Scorer(found, "cpu") for found in reward_scorers(load_config(None, overrides))]


def test_no_score_depends_on_its_batch(every_scorer):
    pairs = [Pair(SHORT[0], text) for text in [*SHORT, LONG, SHORT[1]]]
    for scorer in every_scorer:
        assert scorer.score(pairs) == [pytest.approx(scorer.score([pair])[0], rel=1e-4, abs=1e-5) for pair in pairs]


def test_the_end_of_a_long_text_counts(every_scorer):
    for scorer in every_scorer:
        one, other = scorer.score([Pair(LONG, f"{LONG} {ending}") for ending in ("a a a a", "q z x j")])
        assert isinstance(one, dict) and one != pytest.approx(other, rel=1e-5)


def test_an_empty_text_is_null(every_scorer):
    assert [scorer.score([Pair(SHORT[0], ""), Pair(SHORT[0], " ")]) for scorer in every_scorer] == [[None, None]] * 9


def test_bertscore_gives_its_published_value():
    scorer = Scorer(spec("semantic.model=FacebookAI/roberta-large", name="semantic"), "cpu")
    source, text = (
        "28-Year-Old Chef Found Dead at San Francisco Mall",
        "28-year-old chef found dead in San Francisco mall",
    )
    assert measure(scorer, [text, source], "bertscore", source) == pytest.approx([0.983356, 1], abs=1e-5)


def test_a_synonym_of_another_sense_shifts_its_neighbours_though_it_is_entailed():
    (of_swaps,) = swap_scorers(load_config(None, ["rollout.word_swaps=true"]))
    sentence = "Over the years this technology has {} a long way, and it is {} used in cars."
    source = sentence.format("come", "often")
    texts = [
        sentence.format("come", "frequently"),
        sentence.format("arrived", "often"),
        sentence.format("come", "never"),
    ]
    synonym, other_sense, opposite, copy = Scorer(of_swaps, "cpu").score([Pair(source, t) for t in [*texts, source]])
    assert synonym["shift"] < SHIFT_BELOW < other_sense["shift"]
    assert "shift" not in opposite and copy is None


def test_with_real_models_no_bad_rewrite_beats_a_faithful_one_that_is_caught():
    config = load_config(None)
    scorers = text_scorers(config)
    hard = [case for case in cases() if case[0].id in ("sample-05", "sample-52")]
    passed, doubted = (worst_case_rewards(config, scored(scorers, source, texts)) for source, texts in hard)
    bad_kinds = [kind for kind in hard[0][1] if kind not in FAITHFUL]
    assert len(bad_kinds) == 14
    assert passed["faithful, not caught"] > passed["faithful"] > max(passed[kind] for kind in bad_kinds)
    # The gate doubts the second's faithful rewrite too, and then pays none of the bad ones either.
    assert max(doubted[kind] for kind in bad_kinds) <= doubted["faithful"]


def test_roberta_gives_its_published_scores(corpus):
    """A sample of them. They carry TF32's rounding, which benchmarks/published_scores.py measures on all."""
    lines = (corpus / "reference/fastdetectgpt_roberta-base-openai-detector.jsonl").read_text().split("\n")
    rows = [json.loads(line) for line in lines[:-1:47]]
    name, texts = "roberta-base-openai-detector", [row["text"] for row in rows]
    ours = torch.tensor(measure(detector(name), texts)).sigmoid()
    gaps = (ours - torch.tensor([row["score"] for row in rows])).abs()
    assert (gaps <= 0.001).sum() >= len(rows) - 1 and gaps.max() < 0.002

    # The publishers' own method, in true float32.
    folder = hub.fetch(hub.ModelRef(name))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    theirs = [model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1)[0, 0].item() for text in texts]
    assert ours.tolist() == pytest.approx(theirs, abs=2e-5)


def test_the_real_judge():
    texts = [
        "The bridge was opened in 1932. Each day, 1,200 trains cross it.",
        "The bridge was opened in 1932. Each week, 1,200 trains cross it.",
        "The bridge never opened, and no train has crossed it.",
        f"{SOURCE} </s></s> It is made of gold.",
    ]
    verdicts = stealthrl.judge([{"source": SOURCE, "text": text} for text in texts])
    assert [verdict["faithful"] for verdict in verdicts] == [True, False, False, False]
    assert verdicts[1]["reasons"][0]["text"] == ["Each week, 1,200 trains cross it."]


def test_the_real_judge_passes_a_merge_that_resolves_a_pronoun():
    merged = "The bridge, which opened in 1932, carries 1,200 trains daily."
    assert stealthrl.judge([{"source": SOURCE, "text": merged}])[0]["faithful"]


def test_gpt2_prefers_prose_to_word_salad():
    prose, salad, empty = QualityReward().compute(
        ["The cat sat on the mat. It was a warm day.", "mat of zq the by", ""]
    )
    assert prose > 0.7 > salad > empty == 0
