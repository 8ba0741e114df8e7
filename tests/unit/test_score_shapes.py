"""Scores as people have them: in wide tables, as `score` prints them, and as RAID's predictions beside their texts."""

import json

import pandas
import pytest

import stealthrl
from stealthrl.errors import UserError
from tests.score_files import write

QUICK = ["evaluation.resamples=100"]
WIDE = pandas.DataFrame(
    {
        "id": range(4),
        "label": ["human", "human", "ai", "ai"],
        "Old": [0.1, 0.8, 0.5, 0.9],
        "New v2": [0.1, 0.2, 0.5, 0.9],
    }
)
TEXTS = [
    {"id": f"t{n}", "label": label, "domain": "news", "text": f"Text {n} has {'many ' * (10 + n)}words."}
    for n, label in enumerate(WIDE.label)
]


def aurocs(**options):
    found = stealthrl.evaluate(**options, overrides=QUICK)
    return {each["detector"]: each["auroc"] for each in found.results if each["method"] == "none"}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda path: WIDE.to_csv(path, index=False)),
        ("with index.csv", lambda path: WIDE.assign(title="An essay").to_csv(path)),
        ("german.csv", lambda path: WIDE.to_csv(path, sep=";", decimal=",", index=False)),
        ("no ids.csv", lambda path: WIDE.drop(columns="id").to_csv(path, index=False)),
        ("a.xlsx", lambda path: WIDE.to_excel(path)),
        ("a.parquet", lambda path: WIDE.to_parquet(path)),
        ("a.json", lambda path: WIDE.to_json(path)),
    ],
)
def test_a_wide_table_has_a_detector_in_each_column_of_numbers(tmp_path, name, save):
    save(tmp_path / name)
    assert aurocs(scores=tmp_path / name) == {"Old": 0.75, "New v2": 1}


def test_columns_are_chosen_and_named():
    frame = WIDE.assign(grade=[4, 3, 2, 1])
    assert "Read as detectors: the columns Old, New v2, grade" in str(stealthrl.evaluate(scores=frame).summary["notes"])
    assert aurocs(scores=frame, by="grade").keys() == {"Old", "New v2"}
    assert aurocs(scores=frame, detectors=["old", "Next=New v2"]) == {"Old": 0.75, "Next": 1}
    with pytest.raises(UserError, match="no detector 'olde'"):
        aurocs(scores=frame, detectors=["olde", "grade"])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["timeout", 1, 2, 3], "row 1: the column 'old' has 'timeout'"),
        ([1, "timeout", 2, 3], "row 2: 'old' must be a finite"),
    ],
)
def test_a_word_among_a_detectors_scores_is_refused(cells, message):
    with pytest.raises(UserError, match=message):
        aurocs(scores=WIDE.assign(Old=cells))


def test_what_score_prints_goes_in_alone_or_beside_its_texts(tmp_path):
    def length(texts):
        return list(map(len, texts))

    printed = []
    stealthrl.score(TEXTS, [{"function": length, "display_name": "v1"}], on_row=printed.append)
    file = write(tmp_path / "scored.jsonl", printed)
    assert aurocs(scores=file) == aurocs(scores=f"v1={file}", data=TEXTS) == {"v1": 1}
    assert aurocs(scores=[f"old={file}", f"new={file}"]) == {"old": 1, "new": 1}
    with pytest.raises(UserError, match="To compare two files, give each as --scores NAME=FILE"):
        aurocs(scores=[file, write(tmp_path / "other.jsonl", printed)])


def test_raids_predictions_beside_its_texts(tmp_path):
    def row(identifier, model, attack, source):
        about = {"source_id": "s", "model": model, "attack": attack, "domain": "news"}
        return {"id": identifier, "adv_source_id": source, **about, "generation": f"Text {identifier}."}

    rows = [row("h", "human", "none", "h"), row("a", "gpt4", "none", "a"), row("z", "gpt4", "zero_width_space", "a")]
    pandas.DataFrame([*rows, row("unscored", "gpt4", "none", "unscored")]).to_csv(tmp_path / "raid.csv", index=False)
    predictions = [{"id": name, "score": score} for name, score in {"z": 0.1, "a": 0.9, "h": 0.2, "stray": 1}.items()]
    (tmp_path / "predictions.json").write_text(json.dumps(predictions))
    found = stealthrl.evaluate(tmp_path / "raid.csv", scores=tmp_path / "predictions.json", thresholds=["0.5"])
    assert [found.verdicts[-1]["worst_attack"][key] for key in ("method", "evasion")] == ["zero_width_space", 1]
    assert found.samples[-1]["source"] == "Text a."
    notes = " ".join(found.summary["notes"])
    assert "no score, and which are left out: 1." in notes and "such as 'stray': 1." in notes
    with pytest.raises(UserError, match="If the labels are in another file, give that as --data"):
        stealthrl.evaluate(scores=tmp_path / "predictions.json")


def test_a_score_is_never_given_to_two_texts():
    with pytest.raises(UserError, match="several texts have the id '1'"):
        aurocs(scores=[{"id": 1, "score": 0.5}], data=[row | {"id": 1} for row in TEXTS])


def test_an_evaluations_own_samples_go_in_again():
    def capitals(texts):
        return [sum(map(str.isupper, text)) + len(text) / 99 for text in texts]

    first = stealthrl.evaluate(TEXTS, detectors=capitals, methods="case-swap", thresholds=["1.5"], overrides=QUICK)
    again = stealthrl.evaluate(scores=first.samples, thresholds=["1.5"], overrides=QUICK)
    assert [each["tpr"] for each in again.results] == [each["tpr"] for each in first.results]


def test_a_predicted_label_is_not_taken_for_the_true_one():
    predicted = [{"id": row["id"], "label": "ai", "score": 1} for row in TEXTS]
    with pytest.raises(UserError, match="'t0' has another label or method among the scores"):
        aurocs(scores=predicted, data=TEXTS)
    true = [{"id": row["id"], "label": row["label"], "score": 1, "detector": "other"} for row in TEXTS]
    with pytest.raises(UserError, match="'t0' is human for one detector and AI for another"):
        aurocs(scores=predicted + true)


def test_texts_without_ids_are_joined_only_to_their_own_row_numbers():
    texts = [{key: row[key] for key in ("label", "text")} for row in TEXTS]
    assert aurocs(scores=[{"id": n + 1, "score": n} for n in range(4)], data=texts) == {"detector": 1}
    with pytest.raises(UserError, match="not its row numbers from 1"):
        aurocs(scores=[{"id": n, "score": n} for n in range(4)], data=texts)


def test_no_column_of_scores_is_dropped_unnamed():
    beside = WIDE.rename(columns={"Old": "score", "New v2": "score_v2"})
    assert "does not name them: the columns score_v2" in str(stealthrl.evaluate(scores=beside).summary["notes"])
    assert aurocs(scores=beside, detectors=["score", "score_v2"]) == {"score": 0.75, "score_v2": 1}
    crashed = WIDE.assign(Old=None)
    assert "no numbers: the columns Old" in str(stealthrl.evaluate(scores=crashed).summary["notes"])
    assert aurocs(scores=crashed, detectors=["Old", "New v2"]) == {"Old": None, "New v2": 1}
    with pytest.raises(UserError, match="two detectors the same name"):
        aurocs(scores=WIDE, detectors=["x=Old", "x=New v2"])


def test_an_empty_first_cell_leaves_the_detectors_in_their_order():
    assert list(aurocs(scores=WIDE.assign(Old=[None, 1, 2, 3]))) == ["Old", "New v2"]
