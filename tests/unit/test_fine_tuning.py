"""How a detector is fine-tuned: the weights, the edits, the checkpoint and resuming."""

import asyncio
import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from learner.detector import DetectorLearner, save_detector
from reward_serving.scorers.scorer import Scorer
from stealthrl.attacks.edits import EDITS
from stealthrl.config import DetectorConfig, HardenConfig, load_config
from stealthrl.errors import UserError
from stealthrl.files import append_rows
from stealthrl.hardening.stored import TuningFolder
from stealthrl.hardening.tuning import FineTuneSchedule
from stealthrl.hardening.weights import Misses, label_weights, slice_weights
from stealthrl.models.hub import ModelRef
from stealthrl.records import Example, Pair
from stealthrl.scoring.specs import ai_signs, detector_spec
from tests import tiny
from tests.local_parts import flat_gradient
from tests.unit.test_normaliser import disguised
from tests.unit.test_repair import CONFIG, row, rows_of

SHOUTED = [row(n, "ai", text=text[:60].strip().upper()) for n, text in enumerate(tiny.TEXTS[:20])]
SPOKEN = [row(n, "human", ["esl", None][n % 2], text[:60].strip()) for n, text in enumerate(tiny.TEXTS[20:40])]


class LocalTuner:
    def __init__(self, base, state=None):
        self.signs = ai_signs("it", base, None)
        self.learner, self.batches, self.states = DetectorLearner(CONFIG, base, self.signs, "cpu", state), [], []

    async def update(self, batches):
        self.batches += batches
        state, losses = self.learner.update(batches)
        self.states.append(state)
        return state, losses

    async def log_odds(self, texts):
        return self.learner.log_odds(texts)


def scores(model, texts):
    spec = detector_spec(DetectorConfig(name=f"hf:{model}", min_words=1), CONFIG)
    return [each["score"] for each in Scorer(spec, "cpu").score([Pair("", text) for text in texts])]


def test_the_labels_weigh_the_same_and_a_rewrite_more_than_its_source():
    rows = [*rows_of(6, 1), row("r", "ai", method="policy")]
    assert label_weights(rows, HardenConfig(rewrite_weight=3)) == pytest.approx([2 / 3] * 6 + [1, 3])


def test_an_accused_human_and_a_rewrite_that_got_past_and_its_source_count_most():
    past, caught = (row(f"r{n}", "ai", method="policy", source=f"ai text a{n}") for n in (0, 1))
    rows, misses = [*rows_of(2, 2), past, caught], Misses({"human text h0"}, {past.text})
    settings = HardenConfig(rewrite_weight=2, miss_weight=3)
    assert label_weights(rows, settings, misses.among(rows)) == pytest.approx([2.25, 0.75, 0.75, 0.25, 1.5, 0.5])
    assert misses.among(rows[:4]) == {"human text h0"}  # A control without rewrites learns nothing from the attack.


def test_a_row_counts_by_its_worst_slice_and_no_row_for_nothing():
    sizes = Counter({("esl", "essay"): 10, ("native", "essay"): 80, ("native", "news"): 10})
    seen = {"esl": (10, 0.0), "native": (90, 1.0), "essay": (90, 0.0), "news": (10, 9.0)}
    steps = [{"groups": {name: {"rows": count, "loss": loss} for name, (count, loss) in seen.items()}}]
    assert slice_weights(sizes, [], 4) == slice_weights(sizes, steps, 1) == dict.fromkeys(sizes, 1)
    essay_by_esl, essay, news = (weights := slice_weights(sizes, steps, 4)).values()
    assert (essay / essay_by_esl, news / essay_by_esl) == pytest.approx((105 / 95, 4))
    assert sum(weights[own] * size for own, size in sizes.items()) == pytest.approx(100)


def changed(**settings):
    return CONFIG.model_copy(update={"harden": CONFIG.harden.model_copy(update=settings)})


class Recorder(list):
    """A tuner that keeps each step's examples, and has a high loss on the `hard` texts."""

    hard = ()

    async def update(self, batches):
        self.append(examples := [example for batch in batches for example in batch.examples])
        return None, [5.0 if example.text in self.hard else 0.1 for example in examples]


def steps_of(rows, config, hard=()):
    (tuner := Recorder()).hard = hard
    asyncio.run(FineTuneSchedule(rows, config).run(tuner, [], lambda state, step: None))
    return tuner


@pytest.mark.parametrize(("most", "formal_share"), [(1, 0.2), (2, 0.5), (4, 0.8)])
def test_human_rows_are_drawn_to_be_as_formal_as_the_ai_rows(most, formal_share):
    def some(label, formal):
        return [row(n, label, text=f"{n:03} {'consequently' if n < formal else 'so'} {label[0]}") for n in range(100)]

    config = changed(epochs=1, mistyped_rows=0, edited_rows=0, max_resampling=most)
    seen = [example for step in steps_of(some("human", 20) + some("ai", 80), config) for example in step]
    assert len({example.text for example in seen if example.is_ai}) == 100 == len(seen) / 2
    are_formal = ["consequently" in example.text for example in seen if not example.is_ai]
    assert np.mean(are_formal) == pytest.approx(formal_share, abs=0.02)


@pytest.mark.parametrize(("without", "share"), [("mistyped_rows", 0.5), ("edited_rows", 0.2)])
def test_both_labels_are_learnt_with_typing_errors_and_with_edits(without, share):
    rows = [row(0, label, text=text) for text, label in zip(tiny.TEXTS, ["human", "ai"] * 30, strict=True)]
    seen = [example for step in steps_of(rows, changed(epochs=20, **{without: 0})) for example in step]
    for is_ai in (True, False):
        are_changed = [example.text not in tiny.TEXTS for example in seen if example.is_ai == is_ai]
        assert np.mean(are_changed) == pytest.approx(share, abs=0.05)


def test_every_edit_that_the_normaliser_leaves_is_learnt(monkeypatch):
    for name in set(EDITS) - {"zero-width", "whitespace"}:
        monkeypatch.setitem(EDITS, name, lambda text, share, seed, name=name: f"{name} {text}")
    steps = steps_of(SHOUTED + SPOKEN, changed(edited_rows=1, mistyped_rows=0))
    assert {example.text.split()[0] for step in steps for example in step} == set(EDITS) - {"zero-width", "whitespace"}


@pytest.mark.parametrize("column", ["group", "domain", "length"])
def test_the_loop_weights_a_hard_slice_of_each_column(column):
    def human(n, is_hard):
        text = f"{n} {'word ' * (200 if is_hard and column == 'length' else 5)}end"
        return row(n, "human", text=text, **({} if column == "length" else {column: str(is_hard)}))

    humans = [human(n, n % 2 == 0) for n in range(20)]
    hard = {each.text for each in humans[::2]}
    for columns, is_weighted in ((["group", "domain", "length"], True), ({"group", "domain"} - {column}, False)):
        config = changed(mistyped_rows=0, edited_rows=0, max_resampling=1, weighted_by=list(columns))
        first, second, _ = steps_of(SHOUTED + humans, config, hard)
        before, after = ({e.text in hard: e.weight for e in step if not e.is_ai} for step in (first, second))
        assert before == {True: 0.25, False: 0.25} and (after[True] > 1.3 * after[False]) == is_weighted


@pytest.mark.parametrize("architecture", ["roberta", "deberta-v2", "gpt2"])
def test_the_faster_path_in_bfloat16_has_the_gradient_of_float32(tmp_path, architecture):
    base = ModelRef(tiny.encoder(tmp_path, ["Human", "AI"], architecture, pad_token_id=1, initializer_range=0.05))
    examples, gradients = [Example(each.text, each.label == "ai", 1.0) for each in SHOUTED[:4] + SPOKEN[:2]], []
    for dtype in ("float32", "bfloat16"):
        learner = DetectorLearner(CONFIG.updated({"model.dtype": dtype}), base, (-1.0, 1.0), "cpu")
        learner.accumulate_gradients(examples)
        gradients.append(
            torch.cat([each.grad.flatten() for name, each in learner.model.named_parameters() if "lora_B" in name])
        )
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.1 * gradients[0].norm()


def test_the_checkpoint_that_does_best_on_the_unseen_domain_is_kept_across_a_resume(tmp_path, classifier):
    class Peaking(LocalTuner):
        """Its scores of the validation texts are right only at step 8."""

        async def log_odds(self, texts):
            return [text.isupper() * (self.states[-1].adapter.version == 8) for text in texts]

    base, rows, config = ModelRef(classifier).pinned(), SHOUTED + SPOKEN, changed(epochs=8)
    schedule, folder, tuner = FineTuneSchedule(rows, config, validation=rows), TuningFolder(tmp_path), Peaking(base)
    folder.open(base, tuner.signs, rows, config)
    asyncio.run(schedule.run(tuner, [], folder.record))
    (tmp_path / "checkpoints/step-00000010.zip").unlink()
    state, done = folder.open(base, tuner.signs, rows, config)
    assert {s["step"]: s["validation_tpr"] for s in done if "validation_tpr" in s} == {8: 1, 9: 0}
    asyncio.run(schedule.run(Peaking(base, state), done, folder.record))
    assert folder.chosen_adapter() == tuner.states[7].adapter != tuner.states[-1].adapter


def test_a_checkpoint_is_judged_by_its_most_accused_humans():
    class Crowded(Recorder):
        """It ranks all but two of the twenty human texts rightly, for an AUROC of 0.9."""

        async def log_odds(self, texts):
            return [2 if text in (SPOKEN[0].text, SPOKEN[1].text) else text.isupper() for text in texts]

    rows, steps = SHOUTED + SPOKEN, []
    asyncio.run(FineTuneSchedule(rows, CONFIG, validation=rows).run(Crowded(), [], lambda _, step: steps.append(step)))
    assert steps[-1]["validation_tpr"] == 0


@pytest.mark.parametrize(("rates", "kept"), [([0.7, 0.68, 0.66], 3), ([0.7, 0.68, 0.6], 2), ([0.7, 0.1, 0.2], 1)])
def test_an_earlier_checkpoint_must_be_clearly_better(tmp_path, rates, kept):
    append_rows(tmp_path / "metrics.jsonl", [{"step": n, "validation_tpr": rate} for n, rate in enumerate(rates, 1)])
    assert TuningFolder(tmp_path).best_step()["step"] == kept


def test_the_loss_is_that_of_the_detectors_own_score_and_weights_scale_the_gradient(classifier):
    def gradient(*examples):
        losses = learner.accumulate_gradients(examples)
        return losses, flat_gradient(learner.model)

    learner, (short, long) = LocalTuner(ModelRef(classifier)).learner, (tiny.TEXTS[0][:60], tiny.TEXTS[1])
    (score,), (loss,) = scores(classifier, [short]), gradient(Example(short, False, 1))[0]
    assert loss == pytest.approx(np.logaddexp(0, score), abs=1e-5)
    assert learner.log_odds([short, long]) == pytest.approx(scores(classifier, [short, long]), abs=1e-4)
    one, other = gradient(Example(short, False, 1))[1], gradient(Example(long, True, 1))[1]
    together = gradient(Example(short, False, 0.5), Example(long, True, 2))[1]
    torch.testing.assert_close(together, 0.5 * one + 2 * other, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("labels", [["Fake", "Real"], ["Human", "AI"], ["human"]])
def test_a_tuned_detector_has_learnt_and_is_a_plain_model_with_named_labels(tmp_path, labels):
    base, rows, saved = ModelRef(tiny.encoder(tmp_path / "base", labels)), SHOUTED + SPOKEN, tmp_path / "detector"
    schedule = FineTuneSchedule(rows, changed(epochs=8, mistyped_rows=0, edited_rows=0, max_resampling=1))
    asyncio.run(schedule.run(tuner := LocalTuner(base), [], lambda state, step: None))
    assert Counter(e.text for batch in tuner.batches for e in batch.examples) == {each.text: 8 for each in rows}
    save_detector(CONFIG, base, tuner.signs, tuner.states[-1].adapter, schedule.normaliser, saved)

    texts = [each.text for each in rows]
    before, after = (np.array(scores(model, texts)) for model in (base.name, saved))
    assert before[:20].min() < before[20:].max() and after[:20].min() > after[20:].max()
    answers = transformers.pipeline("text-classification", model=str(saved), top_k=None, truncation=True)(texts)
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    of_ai = [each["ai"] if "ai" in each else 1 - each["human"] for each in by_label]
    assert of_ai == pytest.approx(1 / (1 + np.exp(-after)), abs=1e-4)
    assert not list(saved.glob("adapter*"))

    plain = transformers.pipeline("text-classification", model=str(saved), truncation=True)
    text = f'"{texts[0]}". It is -- so.'
    assert plain(disguised(text)) == plain(text) and scores(saved, [disguised(text)]) == scores(saved, [text])
    assert scores(base.name, [disguised(text)]) != scores(base.name, [text])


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
