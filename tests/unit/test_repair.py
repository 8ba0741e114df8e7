"""The parts of a repair, without Ray."""

import asyncio
import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from learner.detector import DetectorLearner, save_detector
from reward_serving.scorers.scorer import Scorer
from stealthrl.attacks.edits import with_slips
from stealthrl.config import DetectorConfig, HardenConfig, load_config
from stealthrl.errors import UserError
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.evaluation.table import Detector, Method, Table
from stealthrl.hardening.comparison import Comparison, Design
from stealthrl.hardening.outputs import Provenance, in_words, reported, thresholds_of, write_card, write_report
from stealthrl.hardening.plan import apart_from, choose_left_out, split_rows, usable_rows, without
from stealthrl.hardening.tuning import FineTuneSchedule, TuningFolder, group_weights, label_weights
from stealthrl.models.hub import THRESHOLDS_FILE, ModelRef
from stealthrl.records import Example, Pair, Record
from stealthrl.scoring.specs import ai_signs, detector_spec
from stealthrl.scoring.thresholds import shipped_thresholds
from tests import tiny
from tests.local_parts import flat_gradient

CONFIG = load_config(None, ["model.dtype=float32", "harden={batch_size: 4, epochs: 2, learning_rate: 0.003}"])


def row(name, label, group=None, text=None, **columns):
    return Record(str(name), text or f"{label} text {name}", label, group, f"row {name}", columns | {"group": group})


def rows_of(humans, ais):
    return [row(f"h{n}", "human") for n in range(humans)] + [row(f"a{n}", "ai") for n in range(ais)]


SHOUTED = [row(n, "ai", text=text[:60].upper()) for n, text in enumerate(tiny.TEXTS[:20])]
SPOKEN = [row(n, "human", ["esl", None][n % 2], text[:60]) for n, text in enumerate(tiny.TEXTS[20:40])]


class LocalTuner:
    def __init__(self, base, state=None):
        self.signs = ai_signs("it", base, None)
        self.learner, self.batches, self.states = DetectorLearner(CONFIG, base, self.signs, "cpu", state), [], []

    async def update(self, batches):
        self.batches += batches
        state, losses = self.learner.update(batches)
        self.states.append(state)
        return state, losses


def scores(model, texts):
    spec = detector_spec(DetectorConfig(name=f"hf:{model}", min_words=1), CONFIG)
    return [each["score"] for each in Scorer(spec, "cpu").score([Pair("", text) for text in texts])]


@pytest.mark.parametrize("link", ["document", "id", "source"])
def test_a_document_and_its_rewrites_are_held_back_whole(link):
    rows = [row(f"{n}-{label}", label, document=f"{label}{n}", id=n) for n in range(500) for label in ("human", "ai")]
    named = [{"source": each.text, **each.columns}[link] for each in rows[1::2]]
    rewrites = [row(f"{n}-anew", "ai", method="theirs", **{link: name}) for n, name in enumerate(named)]
    split = split_rows(rows + rewrites, 1000)
    trained = {each.id for each in split.training}
    assert 80 < len(split.calibration) < 120 and not trained & {each.id for each in split.held_out}
    assert all((f"{n}-ai" in trained) == (f"{n}-anew" in trained) for n in range(500))
    assert split_rows((rows + rewrites)[::-1], 1000) == split
    assert {each.id for each in rows + rewrites} - {
        each.id for each in apart_from(rows + rewrites, [row("7-ai", "ai")])
    } == {"7-ai", "7-anew"}


def test_a_documents_number_may_be_written_as_a_fraction():
    spellings = {"human": int, "ai": float}
    rows = [row(f"{n}-{label}", label, document=spell(n)) for n in range(300) for label, spell in spellings.items()]
    trained = {each.id for each in split_rows(rows, 1000).training}
    assert all((f"{n}-ai" in trained) == (f"{n}-human" in trained) for n in range(300))


def test_a_later_repair_on_other_amounts_of_data_calibrates_on_nothing_that_was_trained_on():
    trained = set(split_rows(rows_of(500, 500), 1000).training)
    for rows, max_rows in ((rows_of(500, 501), 1000), (rows_of(900, 50), 1000), (rows_of(300, 900), 40)):
        assert not trained & set(split_rows(rows, max_rows).calibration)


@pytest.mark.parametrize(("humans", "max_rows", "held"), [(40, 1000, 20), (60, 1000, 20), (500, 50, 50)])
def test_the_share_held_back_follows_the_amount_of_data(humans, max_rows, held):
    assert len(split_rows(rows_of(humans, 40), max_rows).calibration) == held


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (rows_of(100, 0), "no usable row labelled 'ai'"),
        (rows_of(0, 100), "no usable row labelled 'human'"),
        (rows_of(39, 100), "too few human rows, 39"),
        (rows_of(100, 11), "too few AI rows"),
        ([row(n, "human", document="one") for n in range(100)] + rows_of(0, 50), "of other documents"),
        ([*rows_of(100, 100), row("x", None)], "row x: .* needs a 'label'"),
        (
            [*rows_of(100, 100), row("x", "ai", text="human text h3")],
            "row x is labelled ai, and has the text of row h3",
        ),
    ],
)
def test_data_that_cannot_repair_is_refused_with_the_reason(rows, reason):
    with pytest.raises(UserError, match=reason):
        split_rows(usable_rows(rows, 1), 1000)


def test_a_control_leaves_out_what_can_be_spared_and_best_be_tested():
    training = [row(n, "ai", domain=name) for n, name in enumerate(["essay"] * 6 + ["news"] * 2 + ["wiki", "forum"])]
    tested = [
        row(n, "ai", domain=name) for n, name in enumerate(["poem"] * 5 + ["essay"] * 4 + ["wiki"] * 2 + ["news"])
    ]
    assert choose_left_out("domain", None, training, tested) == "wiki"
    assert choose_left_out("domain", "essay", training, tested) == "essay"
    assert choose_left_out("generator", None, training, tested) is None
    assert [each.id for each in without(training, {"domain": "essay"})] == ["6", "7", "8", "9"]
    with pytest.raises(UserError, match="Did you mean 'news'"):
        choose_left_out("domain", "nwes", training, tested)


def test_the_labels_weigh_the_same_and_a_rewrite_more_than_its_source():
    rows = [*rows_of(6, 1), row("r", "ai", method="policy")]
    assert label_weights(rows, HardenConfig(rewrite_weight=3)) == pytest.approx([2 / 3] * 6 + [1, 3])


def test_the_group_with_the_worst_loss_counts_most_and_no_group_for_nothing():
    sizes = Counter(esl=10, native=10, others=80)
    seen = {"esl": (10, 9.0), "native": (10, 0.0), "others": (80, 0.1)}
    steps = [{"groups": {name: {"rows": count, "loss": loss} for name, (count, loss) in seen.items()}}]
    assert group_weights(sizes, [], 4) == group_weights(sizes, steps, 1) == dict.fromkeys(sizes, 1)
    assert group_weights(sizes, steps, 4) == pytest.approx({"esl": 4 / 1.3, "native": 1 / 1.3, "others": 1 / 1.3})


def changed(**settings):
    return CONFIG.model_copy(update={"harden": CONFIG.harden.model_copy(update=settings)})


def test_both_labels_are_learnt_with_typing_errors():
    class Recorder(list):
        async def update(self, batches):
            self.extend(examples := [example for batch in batches for example in batch.examples])
            return None, [0.1] * len(examples)

    rows = [row(0, label, text=text) for text, label in zip(tiny.TEXTS, ["human", "ai"] * 30, strict=True)]
    asyncio.run(FineTuneSchedule(rows, changed(epochs=20)).run(seen := Recorder(), [], lambda state, step: None))
    for is_ai in (True, False):
        are_mistyped = [example.text not in tiny.TEXTS for example in seen if example.is_ai == is_ai]
        assert np.mean(are_mistyped) == pytest.approx(0.2, abs=0.05)


def test_the_loop_hands_the_group_weights_to_the_learner():
    class HardOnEsl:
        def __init__(self):
            self.weights = []

        async def update(self, batches):
            examples = [example for batch in batches for example in batch.examples]
            is_esl = [example.text in {each.text for each in SPOKEN[::2]} for example in examples]
            self.weights.append({esl: e.weight for esl, e in zip(is_esl, examples, strict=True) if not e.is_ai})
            return None, [5.0 if esl else 0.1 for esl in is_esl]

    asyncio.run(
        FineTuneSchedule(SHOUTED + SPOKEN, changed(mistyped_rows=0)).run(
            tuner := HardOnEsl(), [], lambda state, step: None
        )
    )
    assert tuner.weights[0] == {True: 0.25, False: 0.25}
    assert tuner.weights[1][True] > 1.3 * tuner.weights[1][False]


def test_the_loss_is_that_of_the_detectors_own_score_and_weights_scale_the_gradient(classifier):
    def gradient(*examples):
        losses = learner.accumulate_gradients(examples)
        return losses, flat_gradient(learner.model)

    learner, (short, long) = LocalTuner(ModelRef(classifier)).learner, (tiny.TEXTS[0][:60], tiny.TEXTS[1])
    (score,), (loss,) = scores(classifier, [short]), gradient(Example(short, False, 1))[0]
    assert loss == pytest.approx(np.logaddexp(0, score), abs=1e-5)
    one, other = gradient(Example(short, False, 1))[1], gradient(Example(long, True, 1))[1]
    together = gradient(Example(short, False, 0.5), Example(long, True, 2))[1]
    torch.testing.assert_close(together, 0.5 * one + 2 * other, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("labels", [["Fake", "Real"], ["Human", "AI"], ["human"]])
def test_a_tuned_detector_has_learnt_and_is_a_plain_model_with_named_labels(tmp_path, labels):
    base, rows, saved = ModelRef(tiny.encoder(tmp_path / "base", labels)), SHOUTED + SPOKEN, tmp_path / "detector"
    schedule = FineTuneSchedule(rows, changed(epochs=8, mistyped_rows=0))
    asyncio.run(schedule.run(tuner := LocalTuner(base), [], lambda state, step: None))
    assert Counter(e.text for batch in tuner.batches for e in batch.examples) == {each.text: 8 for each in rows}
    save_detector(CONFIG, base, tuner.signs, tuner.states[-1].adapter, saved)

    texts = [each.text for each in rows]
    before, after = (np.array(scores(model, texts)) for model in (base.name, saved))
    assert before[:20].min() < before[20:].max() and after[:20].min() > after[20:].max()
    answers = transformers.pipeline("text-classification", model=str(saved), top_k=None, truncation=True)(texts)
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    of_ai = [each["ai"] if "ai" in each else 1 - each["human"] for each in by_label]
    assert of_ai == pytest.approx(1 / (1 + np.exp(-after)), abs=1e-4)
    assert not list(saved.glob("adapter*"))


def test_resuming_gives_the_same_weights_and_refuses_another_recipe(tmp_path, classifier):
    base, rows = ModelRef(classifier).pinned(), SHOUTED + SPOKEN
    asyncio.run(FineTuneSchedule(rows, CONFIG).run(whole := LocalTuner(base), [], lambda state, step: None))
    folder = TuningFolder(tmp_path)
    assert folder.open(base, whole.signs, rows, CONFIG) == (None, [])
    asyncio.run(FineTuneSchedule(rows, CONFIG).run(LocalTuner(base), [], folder.record))
    (tmp_path / "checkpoints/step-00000003.zip").unlink()

    state, done = folder.open(base, whole.signs, rows, CONFIG)
    asyncio.run(FineTuneSchedule(rows, CONFIG).run(resumed := LocalTuner(base, state), done, folder.record))
    assert resumed.states == whole.states[2:]
    assert [step["step"] for step in folder.open(base, whole.signs, rows, CONFIG)[1]] == [1, 2, 3]
    with pytest.raises(UserError, match="another training set and seed"):
        folder.open(base, whole.signs, rows[1:], CONFIG.model_copy(update={"seed": 1}))

    recipe = json.loads((tmp_path / "recipe.json").read_text())
    del recipe["harden.mistyped_rows"]
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    assert folder.open(base, whole.signs, rows, load_config(None, ["harden.mistyped_rows=0"], CONFIG.model_dump()))[0]


def test_thresholds_are_given_as_probabilities_too_and_for_the_worst_group(tmp_path):
    rows = [row(n, "human", "esl" if n >= 80 else "native") for n in range(100)]
    detector = DetectorConfig(name=f"hf:{tiny.encoder(tmp_path, ['human', 'ai'])}")
    found = thresholds_of(detector, rows, [{"score": n / 100} for n in range(100)])
    assert {target: each["score"] for target, each in found["overall"].items()} == {"0.01": 0.98, "0.05": 0.94}
    assert found["overall"]["0.05"]["probability"] == pytest.approx(0.7191, abs=1e-4)
    assert (list(found["every_group"]), found["every_group"]["0.05"]["score"]) == (["0.05"], 0.98)

    assert "rests on 20 texts, so expect 9.5%" in list(in_words(found))[-1]
    assert "P(AI) above 2.0611536e-09" in next(in_words(thresholds_of(detector, rows, [{"score": -20}] * 100)))

    revision = ModelRef(str(tmp_path)).pinned().revision
    (tmp_path / THRESHOLDS_FILE).write_text(json.dumps(found))
    write_card(tmp_path, Provenance(ModelRef("gpt2", "abc"), ["data.jsonl"], [], rows, found, CONFIG))
    assert ModelRef(str(tmp_path)).pinned().revision == revision
    assert shipped_thresholds(detector, CONFIG).thresholds[0.05] == 0.94
    for damaged in ("[", "[]", json.dumps(found | {"format": 2})):
        (tmp_path / THRESHOLDS_FILE).write_text(damaged)
        with pytest.raises(UserError, match=THRESHOLDS_FILE):
            shipped_thresholds(detector, CONFIG)


@given(st.sampled_from(tiny.TEXTS), st.integers(0, 99))
def test_typos_change_their_share_of_the_longer_words_and_nothing_else(text, seed):
    pairs = list(zip(text.split(), with_slips(text, 0.1, seed).split(), strict=True))
    changed = [(word, typed) for word, typed in pairs if word != typed]
    assert 1 <= len(changed) <= 0.1 * len(pairs) + 1
    assert all(word[0] == typed[0] and abs(len(word) - len(typed)) <= 2 for word, typed in changed)


def analysis_of(flagged_after, group="esl", caught_after=90):
    """The old detector catches half of the AI texts, and flags 10 of each group's 100."""
    humans = [row(f"{name}{n}", "human", name) for name in (group, "native") for n in range(100)]
    calibration = [row(f"c{n}", "human") for n in range(100)]
    inputs = inputs_of(rows_of(0, 100) + humans, [], ("--data", calibration))

    def flagging(*counts):
        return np.concatenate([(np.arange(100) < count).astype(float) for count in (*counts, 0)])

    by_detector = {"old": flagging(50, 10, 10), "new": flagging(caught_after, *flagged_after)}
    methods = [Method("none", np.ones(400, dtype=bool), scores=by_detector)]
    table = Table(inputs.texts, methods, [Detector(name, "log-odds") for name in by_detector], [])
    return Analysis(table, CONFIG), Design({"before": "old", "after": "new"})


def test_a_repair_that_makes_a_group_or_original_text_worse_gets_a_warning():
    def warnings(*arguments, **options):
        return [
            each.removeprefix("Worse after the repair. ")
            for each in Comparison(*analysis_of(*arguments, **options)).warnings()
        ]

    assert warnings((5, 10)) == []
    assert warnings((11, 2)) == ["Wrongly flagged, group esl: from 10% to 11%, which could be chance."]
    assert warnings((0, 0), caught_after=30) == [
        "Untouched AI text caught: from 50% to 30%, which is more than chance."
    ]


def test_a_report_says_what_it_shows_so_that_no_poorer_one_replaces_it(tmp_path):
    assert reported(tmp_path) == set()
    write_report(tmp_path, *analysis_of((5, 10)))
    assert reported(tmp_path) == {("before", "none"), ("after", "none")}


def test_the_report_and_the_card_give_the_rates_and_keep_a_users_text_as_text(tmp_path):
    name = "<img src=x> | [a](http://b)"
    comparison = write_report(tmp_path, *analysis_of((30, 2), name))
    rows = [row(n, "human", name) for n in range(20)]
    thresholds = thresholds_of(DetectorConfig(name="mage"), rows, [{"score": 0.0}] * 20)
    write_card(
        tmp_path, Provenance(ModelRef("gpt2", "abc"), ["/home/me/d.jsonl"], ["t"], rows, thresholds, CONFIG), comparison
    )

    first = json.loads((tmp_path / "results.json").read_text())["repair"]["comparison"][0]
    assert (first["before"], first["after"], first["change"]) == pytest.approx((0.5, 0.9, 0.4))
    card, page = ((tmp_path / file).read_text() for file in ("README.md", "report.html"))
    assert card.startswith("---\n") and "no proof of misconduct" in card and "/home/me" not in card
    assert "| Untouched AI text caught | 100 | 50% (" in card and "No adaptive attack" in card
    assert card.count("img src") == card.count(r"\<img src=x\> \| \[a\](http\://b)") == 4
    assert "&lt;img src=x&gt;" in page and name not in page and "not shown to withstand one" in page
