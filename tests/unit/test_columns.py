import json
import shlex

import pytest

from stealthrl.config import FileConfig, dump_config, load_config
from stealthrl.data.cells import method_of
from stealthrl.data.reader import read_data, read_records, without_rewrites
from stealthrl.data.writer import record_line, record_row
from stealthrl.errors import UserError
from stealthrl.evaluation.inputs import inputs_of
from stealthrl.records import Record
from stealthrl.training.plan import TrainingPlan
from tests.saved_files import json_lines, read, save, table


def of(tmp_path, rows, *settings, write=json_lines):
    return read(save(tmp_path, "rows.txt", write(rows)), *settings)


def told(records, *keys):
    return [tuple(record_row(record)[key] for key in keys) for record in records]


@pytest.mark.parametrize("write", [json_lines, table])
@pytest.mark.parametrize(
    ("row", "label", "group"),
    [
        ({"Essay": "a", "label": "Machine"}, "ai", None),
        ({"CONTENT": "a", "Label": "AI-generated"}, "ai", None),
        ({"generation": "a", "is_ai": True, "id": 1}, "ai", None),
        ({"Full Text": "a", "Is AI": "no", "is_esl": 1.0}, "human", "esl"),
        ({"text": "a", "generated": 0, "isESL": False}, "human", "native"),
        ({"text": "a", "human": "yes", "native": "no"}, "human", "esl"),
        ({"text": "a", "essay": "b", "label": "human", "is_ai": 1}, "human", None),
        ({"text": "a", "generated": "2024-05-01"}, None, None),
    ],
)
def test_usual_names(tmp_path, write, row, label, group):
    assert of(tmp_path, [row], write=write) == [Record("1", "a", label, group)]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"text": "a", "label": 1}], [], "line 1: the label is 1, .*opposite things.*data.labels"),
        ([{"text": "a", "label": True}], [], "opposite things"),
        ([{"text": "a", "label": 0}], ["label=ai"], "opposite things"),
        ([{"text": "a", "label": 2}], ["labels={0: ai}"], "not '2'"),
        ([{"text": "a", "label": 1, "src": "reddit"}], [], "opposite things"),
        ([{"text": "a", "label": 0, "src": "student_essays"}], [], "opposite things"),
        ([{"text": "a", "label": 0, "src": "xsum_human"}], [], "opposite things"),
        ([{"text": "a", "label": 0, "src": "cnn_dailymail"}], [], "opposite things"),
        ([{"text": "a", "label": 0, "src": "reddit_machinelearning"}], [], "opposite things"),
        ([{"text": " "}], ["skip_bad_rows=true"], "only bad rows and empty texts"),
        ([{"essay": "a", "content": "b"}], [], "'essay' or in 'content'. Set data.columns.text"),
        ([{"answer": "a"}], ["columns.text=anwser"], "no column 'anwser'.*Did you mean 'answer'"),
        ([{"text": "a"}], ["columns.group=l1"], "no column 'l1'"),
        ([{"text": "a", "is_ai": 1, "is_human": 1}], [], "disagree"),
        ([{"text": "a", "is_ai": 1}, {"text": "b", "is_ai": "ye"}], [], "line 2: .*'ye'.*data.skip_bad_rows"),
        ([{"text": "a", "label": 1, "src": "cmv_human"}], ["labels={1: ai}"], "columns say human.*data.files"),
        ([{"text": "a", "is_human": 1}], ["labels={1: ai}"], "columns say human"),
        ([{"text": "a", "is_ai": "ye"}], [], "must be true or false"),
        ([{"text": 1}], ["skip_bad_rows=true"], "only bad rows"),
    ],
)
def test_nothing_is_guessed(tmp_path, rows, settings, message):
    with pytest.raises(UserError, match=message):
        of(tmp_path, rows, *settings)


def test_keys_name_other_columns_and_values(tmp_path):
    rows = [{"Your answer": "a", "text": "The task.", "Who": 1.0, "L1": "Thai", "label": "sport"}]
    named = "columns={text: your answer, label: Who, group: L1}"
    (record,) = of(tmp_path, rows, named, "labels={0: ai, 1: human}", "groups={thai: esl}", write=table)
    assert record == Record("1", "a", "human", "esl")
    assert (record.columns["file_text"], record.columns["file_label"]) == ("The task.", "sport")
    assert of(tmp_path, [{"Réponse": "a"}], "columns.text=Re\u0301ponse")[0].text == "a"
    assert of(tmp_path, rows, "columns.label=null")[0].label is None


def test_a_whole_file_gets_a_label_and_one_file_its_own(tmp_path):
    rows = [{"text": "a"}, {"text": "b", "label": "human"}]
    assert told(of(tmp_path, rows, "label=ai", "group=ESL"), "label", "group") == [("ai", "esl"), ("human", "esl")]
    assert of(tmp_path, rows, "label=ai", f"files={{{tmp_path}/rows.txt: {{label: human}}}}")[0].label == "human"


def test_rows_that_data_numbered_share_no_document_with_another_files(tmp_path):
    printed = record_row(Record("1", "a")) | {"document": "1"}
    assert told(of(tmp_path, [printed, printed | {"id": "2"}]), "document") == [(None,), ("1",)]


def test_an_unknown_first_flag_costs_no_other(tmp_path):
    assert told(of(tmp_path, [{"text": "a", "is_ai": "unknown"}, {"text": "b", "is_ai": 1}]), "label") == [
        (None,),
        ("ai",),
    ]


def test_skipped_rows_are_named_and_counted(tmp_path, caplog):
    path = save(tmp_path, "a.jsonl", '{"text": "a"\n{"text": "b"}\n{"text": "c", "label": "robot"}\n')
    assert read(path, "skip_bad_rows=true") == [Record("2", "b")]
    assert all(said in caplog.text for said in ("a.jsonl, line 1", "a.jsonl, line 3", "2 of its 3 rows"))


def test_an_empty_text_is_skipped_only_when_asked(tmp_path, caplog):
    rows = [{"text": "a"}, {"text": " "}]
    assert len(of(tmp_path, rows)) == 2
    assert of(tmp_path, rows, "skip_bad_rows=true") == [Record("1", "a")]
    assert "line 2: the text is empty. Such rows are skipped" in caplog.text


def test_one_file_can_have_a_default_back_also_once_stored(tmp_path):
    path = str(save(tmp_path, "a.txt", "One.\nTwo."))
    config = load_config(None, ["data.text_per=line", f"data.files={{{path}: {{text_per: file}}}}"])
    stored = load_config(str(save(tmp_path, "config.yaml", dump_config(config))))
    assert len(read_data([path], config.data)) == len(read_data([path], stored.data)) == 1
    assert len(read(path, "text_per=line", f"files={{{path}: {FileConfig().model_dump_json()}}}")) == 2


def test_a_group_that_may_mean_esl_is_warned_of(tmp_path, caplog):
    rows = [{"text": "a", "group": group} for group in ("Non-native", "Non-native", "Native")]
    assert told(of(tmp_path, rows, "groups={non-native: esl}"), "group") == [("esl",), ("esl",), ("native",)]
    assert not caplog.text
    assert told(of(tmp_path, rows), "group") == [("non-native",), ("non-native",), ("native",)]
    (warning,) = caplog.messages
    (setting,) = shlex.split(warning.removesuffix(".").partition("--set ")[2])
    assert told(of(tmp_path, rows, setting.removeprefix("data.")), "group")[0] == ("esl",)


@pytest.mark.parametrize(
    ("role", "flag", "yes", "no"), [("label", "generated", "ai", "human"), ("group", "is_esl", "esl", "native")]
)
def test_a_flag_stands_in_for_an_empty_cell_and_is_warned_of_where_it_disagrees(tmp_path, caplog, role, flag, yes, no):
    joined = [
        {"text": "a", role: "", flag: "1.0"},
        {"text": "b", role: no, flag: ""},
        {"text": "c", role: no, flag: "0"},
    ]
    assert told(of(tmp_path, joined, f"{role}={no}", write=table), role) == [(yes,), (no,), (no,)]
    assert not caplog.text
    assert told(of(tmp_path, [{"text": "a", role: 1, flag: 1}] * 2, f"{role}s={{1: {no}}}"), role) == [(no,)] * 2
    assert caplog.text.count(f"'{role}' and '{flag}' disagree") == 1


def test_a_group_that_overrules_a_flag_is_warned_of(tmp_path, caplog):
    of(tmp_path, [{"text": "a", "group": "esl", "is_esl": 1}])
    assert not caplog.text
    rows = [{"text": "a", "group": "7b", "is_esl": 1}] * 2
    assert told(of(tmp_path, rows), "group") == [("7b",)] * 2
    assert caplog.text.count("set data.columns.group=is_esl") == 1
    assert told(of(tmp_path, rows, "columns.group=is_esl"), "group") == [("esl",)] * 2


def test_whole_numbers_that_pandas_wrote_as_floats_are_the_same_names(tmp_path):
    content = "id,text,label,method,rewrite_of,document\n1,A,ai,,,\n2,B,ai,mine,1.0,\n3,C,human,,,7.0\n"
    others = [Record(name, name, "human", columns={"document": name}) for name in "78"]
    inputs = inputs_of(read(save(tmp_path, "a.csv", content)), [], ("others", others))
    assert inputs.rewrites == {"mine": {0: "B"}}
    assert [record.text for record in inputs.records] == ["A", "C", "8"]


def test_mage_has_1_for_human(tmp_path):
    sources = {"sci_gen_human": 1, "cmv_machine_continuation_gpt-3.5-trubo": 0, "cnn_gpt4_para": 0}
    rows = [{"text": "a", "label": label, "src": src} for src, label in sources.items()]
    assert told(of(tmp_path, rows, write=table), "label", "domain", "generator") == [
        ("human", "sci_gen", None),
        ("ai", "cmv", "gpt-3.5-trubo"),
        ("ai", "cnn", "gpt4_para"),
    ]


@pytest.mark.parametrize("lacking", [None, "adv_source_id"])
def test_raids_attacked_rows_are_methods_and_nothing_else(tmp_path, lacking):
    made = [
        ("h", "h", "human", "none"),
        ("m", "m", "gpt4", "none"),
        ("x", "h", "human", "synonym"),
        ("y", "m", "gpt4", "synonym"),
    ]
    rows = [
        {
            "id": own,
            "adv_source_id": source,
            "source_id": "d",
            "model": model,
            "attack": attack,
            "generation": f"Text {own}",
        }
        for own, source, model, attack in made
    ]
    records = of(tmp_path, [{key: row[key] for key in row if key != lacking} for row in rows], write=table)
    assert told(records, "id", "document", "label", "generator", "method") == [
        ("h", "d", "human", None, None),
        ("m", "d", "ai", "gpt4", None),
        ("x", "d", "human", None, "synonym"),
        ("y", "d", "ai", "gpt4", "synonym"),
    ]
    evaluated, trained = inputs_of(records, []), TrainingPlan.of(load_config(), without_rewrites(records))
    assert (evaluated.original, evaluated.rewrites) == ({0: "Text h", 1: "Text m"}, {"synonym": {1: "Text y"}})
    assert (trained.sources, trained.human_rows) == (records[1:2], records[:1])


def test_hc3_has_lists_of_answers(tmp_path):
    rows = [
        {"question": "Why?", "human_answers": ["a", "b"], "chatgpt_answers": ["c"], "source": "finance"},
        {"question": "How?", "human_answers": ["d"], "chatgpt_answers": [], "source": "medicine"},
    ]
    records = of(tmp_path, rows)
    assert told(records, "text", "label", "domain")[1:] == [
        ("b", "human", "finance"),
        ("c", "ai", "finance"),
        ("d", "human", "medicine"),
    ]
    assert (len(set(told(records, "id"))), len(set(told(records, "document")))) == (4, 2)
    assert of(tmp_path, rows[:1]) == records[:3]


def test_files_of_two_generators_share_their_documents(tmp_path):
    one = of(tmp_path, {"original": ["a"], "sampled": ["b"]}, write=json.dumps)
    other = of(tmp_path, {"original": ["a"], "rewritten": ["c"]}, write=json.dumps)
    assert told(one + other, "text", "label") == [("a", "human"), ("b", "ai"), ("a", "human"), ("c", "ai")]
    assert (len(set(told(one + other, "document"))), len(set(told(one + other, "id")))) == (1, 3)


def test_student_essays(tmp_path):
    ellipse = {"text_id_kaggle": "A1", "full_text": "a", "Overall": 3.5, "Cohesion": 3, "Phraseology": 4}
    assert told(of(tmp_path, [ellipse], write=table), "id", "label", "group", "proficiency") == [
        ("A1", "human", "esl", "3.5")
    ]
    assert of(tmp_path, [ellipse], "columns.text=full_text") == [Record("A1", "a", "human", "esl")]
    persuade = {"essay_id_comp": "B2", "full_text": "a", "holistic_essay_score": 3, "ell_status": "No"}
    assert of(tmp_path, [persuade], write=table) == [Record("B2", "a", "human", "native")]


@pytest.mark.parametrize(
    ("about", "label", "group"),
    [
        ({"name": "Real TOEFL", "kind": "Human-Written"}, "human", "esl"),
        ({"name": "Fake TOEFL - GPT4 - PE", "kind": "AI-Generated", "model": "GPT4"}, "ai", None),
    ],
)
def test_liangs_labels_come_from_the_file_beside(tmp_path, about, label, group):
    path = save(tmp_path, "Human_Data/data.json", '[{"document": "a"}]')
    assert read(path) == [Record("1", "a")]
    save(tmp_path, "Human_Data/name.json", json.dumps(about))
    assert read(path) == [Record("1", "a", label, group)]


@pytest.mark.parametrize(
    ("name", "labels", "documents"),
    [
        ("argugpt_machine-dev.csv", ["ai"] * 60, 1),
        ("fastdetectgpt_writing_gpt-4.raw_data.json", ["human", "ai"] * 40, 40),
        ("m4_arxiv_llama2.jsonl", ["human", "ai"] * 40, 40),
        ("liang_TOEFL_real_91.data.json", [None] * 34, 1),
    ],
)
def test_real_public_files(corpus, tmp_path, name, labels, documents):
    records = read(corpus / "formats" / name)
    assert [record.label for record in records] == labels
    assert len(set(told(records, "document"))) == documents
    assert all(len(record.text.split()) > 40 and "score" not in record.columns for record in records)
    assert not any(generator for label, generator in told(records, "label", "generator") if label == "human")
    assert {method_of(record.columns) for record in records} == {"none"}
    written = save(tmp_path, "again.jsonl", b"".join(map(record_line, records)))
    assert read(written) == read_records(str(written)) == records


@pytest.mark.parametrize("empty", ["None", "null", "n/a", "NA"])
def test_a_word_for_nothing_is_no_group_and_no_method(tmp_path, empty):
    rows = [{"text": "a", "group": empty, "method": empty}]
    assert told(of(tmp_path, rows), "group", "method") == [(None, None)]
    assert told(of(tmp_path, rows, f"groups={{'{empty}': native}}"), "group") == [("native",)]


def test_a_file_is_read_once_and_found_in_the_settings_by_any_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = str(save(tmp_path, "a.jsonl", json_lines([{"text": "a"}])))
    data = load_config(None, ["data.files={a.jsonl: {group: esl}}"]).data
    assert told(read_data([path, path], data), "group") == [("esl",)]


def test_a_stored_document_that_equals_its_id_stays(tmp_path):
    records = of(tmp_path, [{"id": 7, "text": "a", "document": 7}, {"id": 8, "text": "b", "document": 7}])
    stored = save(tmp_path, "stored.jsonl", b"".join(map(record_line, records)))
    assert told(read_records(str(stored)), "document") == [("7",), ("7",)]
