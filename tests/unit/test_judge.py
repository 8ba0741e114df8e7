"""How an NLI model's answers become a verdict with reasons."""

import pytest
import transformers

import stealthrl
from reward_serving.scorers.entailment import Judge, SentenceEntailment
from reward_serving.scorers.scorer import Scorer
from stealthrl.config import load_config
from stealthrl.errors import UserError
from stealthrl.meaning import gate
from stealthrl.meaning.diffs import mark_changes
from stealthrl.meaning.measured import errors_in_one_line
from stealthrl.meaning.verdicts import verdict_of
from stealthrl.records import Pair
from stealthrl.scoring.specs import check_spec, judge_spec
from stealthrl.text import words
from stealthrl.training.plan import resumed_config
from stealthrl.training.run_folder import RunFolder
from tests import tiny
from tests.scoring import LONG

OPENED, CARRIES = "The bridge opened in 1932.", "It carries 1,200 trains a day."
SOURCE = f"{OPENED} {CARRIES}"


def spec_on(model):
    return judge_spec(load_config(None, [f"evaluation.judge={model}"]))


def by_words(kind, model):
    """A scorer for which a claim follows as far as the premise has its words. It notes what it is asked."""
    scorer = kind(spec_on(model), "cpu")
    scorer.asked = []

    def probability(premise, claim):
        scorer.asked.append((premise, claim))
        known, claimed = ({*words(text.replace(",", ""))} for text in (premise, claim))
        return (len(claimed & known) / len(claimed)) ** 8

    scorer._entailment._answer = lambda asked: {each: probability(*each) for each in asked}
    return scorer


@pytest.fixture
def judged(judge):
    scorer = by_words(SentenceEntailment, judge)
    return lambda text, source=SOURCE: verdict_of(Pair(source, text), *scorer([Pair(source, text)]))


@pytest.mark.parametrize(
    "text",
    [
        SOURCE,
        "It carries 1200 trains a day. In 1932 the bridge opened.",
        "The bridge opened in 1932; it carries 1,200 trains a day.",
    ],
)
def test_a_copy_and_reordered_merged_or_split_sentences_pass(judged, text):
    assert judged(text) == judged(SOURCE, source=text) == {"faithful": True, "strict": True, "reasons": []}


@pytest.mark.parametrize(
    ("text", "kind", "of_source", "of_text"),
    [
        (SOURCE.replace("1932", "1923"), "number", [OPENED], ["The bridge opened in 1923."]),
        (SOURCE.replace("trains", "buses"), "added or changed", [CARRIES], ["It carries 1,200 buses a day."]),
        (f"{SOURCE} Nobody likes this.", "added or changed", [CARRIES], ["Nobody likes this."]),
        (f"{OPENED} It carries 1,200 trains.", "dropped or changed", [CARRIES], ["It carries 1,200 trains."]),
        (" ", "empty", [SOURCE], []),
    ],
)
def test_a_refusal_has_one_reason_with_the_sentences_of_both_sides(judged, text, kind, of_source, of_text):
    verdict = judged(text)
    assert not verdict["faithful"] and not verdict["strict"]
    assert [(each["kind"], each["source"], each["text"]) for each in verdict["reasons"]] == [(kind, of_source, of_text)]


def test_a_pronoun_is_read_with_the_sentences_around_it(judged):
    assert judged(f"{OPENED} It, the bridge, carries 1,200 trains a day.")["faithful"]


@pytest.mark.parametrize(
    ("entailment", "faithful", "strict", "kinds"),
    [(0.975, False, False, ["added or changed"]), (0.993, True, False, ["doubtful"]), (0.997, True, True, [])],
)
def test_strict_is_the_same_judge_at_a_cautious_setting(entailment, faithful, strict, kinds):
    verdict = verdict_of(Pair(OPENED, "In 1932 the bridge opened."), {"sentence/0": entailment, "sentence/1": 0.999})
    assert (verdict["faithful"], verdict["strict"]) == (faithful, strict)
    assert [reason["kind"] for reason in verdict["reasons"]] == kinds


def test_a_pairs_measures_do_not_depend_on_its_batch(judge):
    alone = Pair("She sold the old red house.", "Anna sold the house.")
    in_context = Pair(*(f"Anna arrived. {side}" for side in alone))
    scorer = by_words(SentenceEntailment, judge)
    assert scorer([alone, in_context]) == [*scorer([alone]), *scorer([in_context])]


@pytest.mark.parametrize("entailment", [0.5, 0.97, 0.98, 0.985, 0.995, 0.999])
@pytest.mark.parametrize("of_swap", [0.2, 0.9])
def test_the_gate_is_shut_where_the_judge_refuses_and_fully_open_where_it_is_strict(entailment, of_swap):
    measures = {"sentence/0": entailment, "sentence/1": 0.999, "swap/0/0": of_swap}
    verdict = verdict_of(Pair(CARRIES, CARRIES.replace("trains", "wagons")), measures)
    assert (gate.entailment_check(measures) > 0) == verdict["faithful"]
    assert gate.entailment_check(measures) == 1 or not verdict["strict"]


def test_the_gate_has_the_judges_rules():
    assert gate.text_checks(Pair(OPENED, "In 1923, they opened the bridge."), cut_off=False)["facts"] == 0


def test_a_near_word_that_its_sentence_hides_is_found_between_its_neighbours(judge):
    source = f"{OPENED} The whole county paid for it, and the work was hard."
    pair = Pair(source, source.replace("county", "township").replace("hard", "tough"))
    scorer = SentenceEntailment(spec_on(judge), "cpu")
    overlooked = ("The whole township paid for", "The whole county paid for")  # In one direction only.
    scorer._entailment._answer = lambda asked: {each: 0.1 if each == overlooked else 0.999 for each in asked}
    (reason,) = verdict_of(pair, *scorer([pair]))["reasons"]
    assert (reason["kind"], reason["words"]) == ("near word", ["township"])
    assert reason["source"] == ["The whole county paid for it, and the work was hard."]


def test_a_document_costs_the_model_no_more_than_its_length(judge):
    def words_asked(count):
        source = " ".join(f"Pier number {n} stands in the river." for n in range(count))
        (scorer := by_words(SentenceEntailment, judge))([Pair(source, source.replace("stands", "rests"))])
        return sum(len(words(" ".join(question))) for question in scorer.asked)

    assert 0 < words_asked(400) <= 10.5 * words_asked(40)


def test_a_long_sentence_is_read_in_chunks_to_its_very_end(judge):
    scorer, source = by_words(Judge, judge), " ".join(words(LONG))
    changed = " ".join([*source.split()[:-14], *["zebra"] * 14])
    same, other = scorer([Pair(source, f"{source}."), Pair(source, changed)])
    assert min(same.values()) > 0.5 > max(other.values())
    assert max(len(tiny.tokenizer(framed=True).encode(*pair)) for pair in scorer.asked) <= 128


def test_whole_passage_entailment_is_the_lower_of_the_models_two_probabilities(judge):
    classify, text = transformers.pipeline("text-classification", judge, top_k=None), "Trains cross it."
    both = [classify({"text": a, "text_pair": b}) for a, b in ((SOURCE, text), (text, SOURCE))]
    expected = min(row["score"] for rows in both for row in rows if row["label"] == "entailment")
    pairs = [{"source": SOURCE, "text": each} for each in (text, " ")]
    found = stealthrl.judge(pairs, entailment=True, overrides=[f"evaluation.judge={judge}"])
    assert [row["entailment"] for row in found] == [pytest.approx(expected, abs=1e-5), 0]
    assert Scorer(spec_on(judge), "cpu").score([Pair(SOURCE, " ")]) == [None]


def test_a_verdict_has_its_rows_id(judge):
    pairs = [{"id": "a7", "source": SOURCE, "text": SOURCE}, {"source": SOURCE, "text": SOURCE}]
    assert [row.get("id") for row in stealthrl.judge(pairs, overrides=[f"evaluation.judge={judge}"])] == ["a7", None]


def test_a_judge_must_have_an_entailment_class(classifier):
    with pytest.raises(UserError, match="a class called 'entailment'"):
        check_spec(spec_on(classifier))


def test_a_diff_marks_the_refused_sentences_and_no_others(judged):
    text = "In 1932 the bridge opened.\nIt carries 1,200 buses a day."
    sides = mark_changes(SOURCE, text, judged(text)["reasons"])
    refused = ["".join(run for run, _, is_refused in side if is_refused).strip() for side in sides]
    assert refused == [CARRIES, "It carries 1,200 buses a day."]
    assert ["".join(run for run, *_ in side) for side in sides] == [SOURCE, text]


def test_measured_errors_are_claimed_only_for_the_default_judge():
    assert errors_in_one_line(load_config().evaluation.judge).startswith("The judge passes")
    assert errors_in_one_line("my/judge").startswith("The errors of my/judge are unknown.")


@pytest.mark.parametrize(
    ("stored", "is_kept"),
    [
        ("evaluation: {judge: facebook/bart-large-mnli}", False),
        ("evaluation: {judge: my/judge}", True),
        ("evaluation: {judge: facebook/bart-large-mnli}\nrollout: {draws: 1}", True),
    ],
)
def test_a_run_passes_on_a_judge_that_its_user_chose_and_not_an_old_default(tmp_path, stored, is_kept):
    (run := RunFolder(tmp_path)).config.write_text(f"{stored}\nvalidation: {{sources: 0}}")
    expected = load_config(str(run.config) if is_kept else None).evaluation.judge
    assert run.config_for_use().evaluation.judge == expected
    run.write_config(resumed_config(run, None, ()))
    assert run.config_for_use().evaluation.judge == expected
