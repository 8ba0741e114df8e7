"""Public sets in the shapes that their authors publish, and with columns that people add."""

import json

import pytest

from stealthrl.errors import UserError
from tests.commands import light
from tests.saved_files import json_lines, read, save, table
from tests.score_files import read_score_file

PAIRS = [{"original": f"We walked {n} miles.", "sampled": f"Walking offers {n} benefits."} for n in range(20)]
RESULTS = {
    "name": "likelihood_threshold",
    "info": {"n_samples": 20},
    "predictions": {"real": [n / 10 for n in range(20)], "samples": [5 + n for n in range(20)]},
    "metrics": {"roc_auc": 1.0, "fpr": [0, 1], "tpr": [1, 1]},
}


def scores_of(path):
    found = read_score_file(path)
    return {name: own.tolist() for name, own in found.original.scores.items()}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("texts", [{}, {"raw_results": PAIRS}], ids=["scores alone", "with texts"])
def test_fast_detectgpts_results_are_a_score_file(tmp_path, texts, indent):
    path = save(tmp_path, "results.json", json.dumps(RESULTS | texts, indent=indent))
    assert scores_of(path) == {"likelihood_threshold": [score for n in range(20) for score in (n / 10, 5 + n)]}


def test_a_scored_pair_is_one_document_and_the_same_as_in_the_data(tmp_path):
    records = read(path := save(tmp_path, "results.json", json.dumps(RESULTS | {"raw_results": PAIRS})))
    data = {side: [pair[side] for pair in PAIRS] for side in ("original", "sampled")} | {"args": {"seed": 0}}
    unscored = read(save(tmp_path, "raw_data.json", json.dumps(data)))
    scored, plain = ([(r.text, r.label, r.columns["document"]) for r in own] for own in (records, unscored))
    assert scored == plain and len({document for *_, document in plain}) == 20
    assert [label for _, label, _ in scored] == ["human", "ai"] * 20
    light("evaluate", "--scores", path, "--out", tmp_path / "out").finish()
    assert json.loads((tmp_path / "out/results.json").read_text())["results"][0]["auroc"] == 1


def test_lists_of_scores_may_differ_in_length(tmp_path):
    path = save(tmp_path, "a.json", json.dumps({"predictions": {"real": [0], "samples": [1, 1]}}))
    assert scores_of(path) == {"detector": [0, 1, 1]}


def test_liangs_files_may_have_any_other_keys(tmp_path):
    save(tmp_path, "name.json", json.dumps({"name": "Real TOEFL", "kind": "Human-Written"}))
    (record,) = read(save(tmp_path, "data.json", json.dumps([{"document": "a", "prompt": "Write.", "year": 2020}])))
    assert (record.text, record.label, record.group, record.columns["year"]) == ("a", "human", "esl", 2020)
    assert "document" not in record.columns
    assert scores_of(save(tmp_path, "Theirs.json", '[{"document": "a", "score": 0.5}]')) == {"detector": [0.5]}


def test_without_name_json_a_document_beside_unknown_keys_is_no_text(tmp_path):
    assert read(save(tmp_path, "data.json", '[{"document": "a", "prompt": "Write."}]'))[0].text == "a"
    with pytest.raises(UserError, match="no 'text'.*data.columns.text"):
        read(save(tmp_path, "data.json", '[{"document": "d1", "answer": "a"}]'))


@pytest.mark.parametrize(
    ("more", "label"), [({}, "ai"), ({"notes": "x"}, "ai"), ({"model": ""}, None), ({"generated": 0}, "human")]
)
def test_argugpt_needs_no_exam_type(tmp_path, more, label):
    row = {"id": "ood_1", "prompt_id": "ood-01", "text": "a", "model": "flan-t5"} | more
    assert read(save(tmp_path, "a.csv", table([row])))[0].label == label


@pytest.mark.parametrize("more", [{"holistic_essay_score": 3}, {}, {"label": "human"}])
def test_persuade_gives_each_essay_once(tmp_path, caplog, more):
    essays = [("E1", "One."), ("E1", "One."), ("2E+11", "Two."), ("2E+11", "Three."), ("E1", "One.")]
    rows = [
        {"essay_id_comp": name, "full_text": text, "discourse_id": n, "discourse_text": f"Part {n}"} | more
        for n, (name, text) in enumerate(essays)
    ]
    path = save(tmp_path, "a.csv", table(rows))
    assert [(each.text, each.label) for each in read(path)] == [(t, "human") for t in ("One.", "Two.", "Three.")]
    assert "2 more rows" in caplog.text
    assert len(read(path, "columns.text=full_text")) == 3
    assert len(read(path, "columns.text=discourse_text")) == 5


def test_ghostbusters_log_probs_and_prompts_are_no_texts(tmp_path, caplog):
    names = ["gpt/1.txt", "gpt_prompt1/Jo/1.txt", "human/1.txt"]
    for name in [*names, "gpt/logprobs/1-ada.txt", "gpt_prompt1/Jo/headlines/1.txt", "prompts/1.txt"]:
        save(tmp_path, name, "Words.")
    assert [(each.id, each.label) for each in read(tmp_path)] == list(zip(names, ["ai", "ai", "human"], strict=True))
    assert "left out 3 files" in caplog.text


@pytest.mark.parametrize(("subset", "file"), [("", "all.jsonl"), (":finance@train", "finance.jsonl")])
def test_hc3_on_the_hub_names_the_file_to_download(subset, file):
    with pytest.raises(UserError, match=f"Download https://huggingface.co/datasets/Hello-SimpleAI/HC3/.*/{file}"):
        read(f"hf:Hello-SimpleAI/HC3{subset}")


def test_a_folder_with_a_loading_script_names_its_data_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    save(tmp_path, "mine/mine.py", "")
    save(tmp_path, "mine/all.jsonl", json_lines([{"text": "a"}]))
    with pytest.raises(UserError, match="loading script.*mine/all.jsonl"):
        read(f"hf:{tmp_path}/mine")
