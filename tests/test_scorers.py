import json
import math

import pytest
import torch
import transformers

from reward_serving.scorers.scorer import Scorer
from reward_serving.specs import ai_index, reward_scorers
from reward_serving.user_code import source_files
from stealthrl.config.loading import load_config
from stealthrl.errors import RunError, UserError
from stealthrl.models.windows import even_runs
from stealthrl.records import Pair, ScoreFailure
from tests import tiny

SHORT = [" ".join(text.split()[: 10 + 3 * index]) for index, text in enumerate(tiny.TEXTS[:4])]
LONG = " ".join(tiny.TEXTS[:3])


def spec(*overrides, name=None):
    specs = reward_scorers(load_config(None, overrides))
    return next(found for found in specs if name in (None, found.name))


def detector(settings):
    return Scorer(spec(f"reward.detectors=[{settings}]"), "cpu")


def measure(scorer, texts, key="score", source=""):
    results = scorer.score([Pair(source, text) for text in texts])
    return [result[key] if isinstance(result, dict) else result for result in results]


def next_token_logprobs(folder, text):
    ids = torch.tensor([tiny.tokenizer().encode(text)])
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids).logits[0, :-1]
    return logits.double().log_softmax(-1), ids[0, 1:]


@pytest.fixture
def every_scorer(classifier, gpt2, encoder):
    overrides = [
        f"reward.detectors=['hf:{classifier}', {{name: fast-detectgpt, model: {gpt2}}}]",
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
    assert [scorer.score([Pair(SHORT[0], ""), Pair(SHORT[0], " ")]) for scorer in every_scorer] == [[None, None]] * 4


def test_windows_cover_each_token_once():
    assert even_runs(list(range(7)), max_tokens=3) == [[0, 1], [2, 3], [4, 5, 6]]
    assert even_runs(list(range(7)), max_tokens=4, overlap=1) == [[0, 1, 2, 3], [3, 4, 5, 6]]
    assert even_runs([0], max_tokens=4, overlap=1) == even_runs([], max_tokens=4, overlap=1) == []


def test_a_classifier_gives_its_log_odds_of_ai(classifier):
    human, ai = (
        row["score"]
        for row in sorted_by_label(transformers.pipeline("text-classification", classifier, top_k=2)(SHORT[0])[0])
    )
    assert measure(detector(f"'hf:{classifier}'"), SHORT[:1]) == pytest.approx([math.log(ai / human)], abs=1e-4)
    flipped = detector(f"{{name: 'hf:{classifier}', ai_label: 0}}")
    assert measure(flipped, SHORT[:1]) == pytest.approx([math.log(human / ai)], abs=1e-4)


def sorted_by_label(rows):
    return sorted(rows, key=lambda row: row["label"] == "AI")


@pytest.mark.parametrize(
    ("labels", "ai_label", "expected"),
    [
        (["Fake", "Real"], "null", 0),
        (["human", "ChatGPT"], "null", 1),
        (["LABEL_0", "LABEL_1"], "LABEL_1", 1),
        (["LABEL_0", "LABEL_1"], "null", "Say which means AI"),
        (["ai", "machine"], "null", "Say which means AI"),
        (["human", "ai"], "robot", "Say which means AI"),
        (["human", "ai", "mixed"], "ai", "two classes"),
    ],
)
def test_the_ai_label_is_never_guessed(tmp_path, labels, ai_label, expected):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
    found = spec(f"reward.detectors=[{{name: 'hf:{tmp_path}', ai_label: {ai_label}}}]")
    if isinstance(expected, int):
        assert ai_index(found) == expected
    else:
        with pytest.raises(UserError, match=expected):
            ai_index(found)


def test_a_model_without_a_trained_head_is_refused(encoder):
    with pytest.raises(UserError, match="no trained RobertaForSequenceClassification"):
        detector(f"{{name: 'hf:{encoder}', ai_label: 0}}")


@pytest.mark.parametrize("two_models", [False, True])
def test_fast_detectgpt_matches_its_formula(gpt2, policy, two_models):
    sampling_model = policy if two_models else gpt2
    logprobs, tokens = next_token_logprobs(gpt2, SHORT[0])
    excess = variance = 0
    for row, weights, token in zip(
        logprobs, next_token_logprobs(sampling_model, SHORT[0])[0].exp(), tokens, strict=True
    ):
        mean = weights @ row
        excess += row[token] - mean
        variance += weights @ (row - mean) ** 2
    scorer = detector(f"{{name: fast-detectgpt, model: {gpt2}, sampling_model: {sampling_model}}}")
    assert measure(scorer, SHORT[:1]) == pytest.approx([(excess / variance**0.5).item()], abs=1e-3)


def test_quality_is_perplexity_and_flesch(gpt2):
    text = "The cat sat on the mat."
    logprobs, tokens = next_token_logprobs(gpt2, text)
    perplexity = (-logprobs[range(len(tokens)), tokens].mean()).exp().item()
    (measures,) = Scorer(spec(f"quality.perplexity_model={gpt2}", name="quality"), "cpu").score([Pair("", text)])
    assert measures == pytest.approx({"perplexity": perplexity, "flesch": 206.835 - 1.015 * 6 - 84.6}, rel=1e-3)


def test_a_python_detector_in_either_scale():
    assert measure(detector("python:tests.user_functions:length"), ["a " * 10, "a " * 9]) == [0.2, None]
    scorer = detector("{name: 'python:tests.user_functions:certain', scale: probability, min_words: 1}")
    assert measure(scorer, ["AI", "other"]) == pytest.approx([math.log(1e12), math.log(1 / 3)])


def test_one_texts_failure_stays_its_own():
    scorer = detector("{name: 'python:tests.user_functions:touchy', min_words: 1}")
    expected = [1, ScoreFailure("RuntimeError: touched"), ScoreFailure("Its score is nan."), 1]
    assert measure(scorer, ["fine", "raise", "nan", "good"]) == expected
    (miscounted,) = measure(detector("python:tests.user_functions:too_few"), SHORT[:1])
    assert "0 scores for 1 texts" in miscounted.reason


def test_identity_follows_settings_weights_and_code_only(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text("from my_helper import detect\n")
    (tmp_path / "my_helper.py").write_text("detect = len\n")
    own = "reward.detectors=[python:mine:detect]"
    name = spec(own).application()
    assert (
        spec("reward.detectors=[{name: python:mine:detect, weight: 2}]", "resources.scorers.replicas=3").application()
        == name
    )
    assert spec("reward.detectors=[{name: python:mine:detect, min_words: 2}]").application() != name
    (tmp_path / "my_helper.py").write_text("detect = max\n")
    assert spec(own).application() != name
    assert len({spec(f"revisions.gpt2={revision}", name="quality").application() for revision in "ab"}) == 2


def test_what_a_module_imports_from_beside_it_is_found(tmp_path, monkeypatch):
    sources = {
        "package/__init__.py": "",
        "package/detector.py": "from . import other\nimport json, stealthrl.rewards, namespace.deep",
        "package/other.py": "def later():\n    from sibling import thing",
        "package/weights.bin": "",
        "namespace/deep.py": "",
        "sibling.py": "",
    }
    for name, text in (sources | {"unrelated.py": "", "stealthrl/__init__.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(map(str, source_files("package.detector:detect"))) == set(sources)


def test_a_broken_device_is_no_texts_failure():
    with pytest.raises(RunError, match="AcceleratorError"):
        measure(detector("python:tests.user_functions:broken_device"), SHORT)


def test_remote_code_runs_only_when_allowed(tmp_path):
    folder = tmp_path / "model"
    tiny.encoder(folder, labels=["human", "ai"])
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nraise ValueError('own code')\n")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModelForSequenceClassification": "own.B"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(UserError, match="set trust_remote_code"):
        detector(f"'hf:{folder}'")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="own code"):
        Scorer(spec(f"reward.detectors=['hf:{folder}']", "trust_remote_code=true"), "cpu")
    assert (tmp_path / "ran").exists()


def test_bertscore_gives_its_published_value():
    scorer = Scorer(spec("semantic.model=FacebookAI/roberta-large", name="semantic"), "cpu")
    source, text = (
        "28-Year-Old Chef Found Dead at San Francisco Mall",
        "28-year-old chef found dead in San Francisco mall",
    )
    assert measure(scorer, [text, source], "bertscore", source) == pytest.approx([0.983356, 1], abs=1e-5)


def test_roberta_gives_its_published_scores(corpus):
    lines = (corpus / "reference/fastdetectgpt_roberta-base-openai-detector.jsonl").read_text().split("\n")
    rows = [json.loads(line) for line in lines[:-1:47]]
    scores = measure(detector("roberta-base-openai-detector"), [row["text"] for row in rows])
    assert torch.tensor(scores).sigmoid().tolist() == pytest.approx([row["score"] for row in rows], abs=1e-3)
