"""Files and keys that could be read wrongly without an error."""

import gzip
import json

import pytest

import stealthrl
from stealthrl.config import load_config
from stealthrl.data.reader import Rows, read_records
from stealthrl.data.settings import name_unused_keys
from stealthrl.errors import UserError
from stealthrl_jobs.api.arguments import records_of
from tests.commands import light
from tests.saved_files import WAYS, read, save, table

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 52\n"


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Stop he said,human\nA second one,ai\nIt was 5",human\nThe last,ai\n',
        'id,text\n1,"Stop he said\n2,A second one\n3,It was 5"\n4,The last\n',
        'name,text\nJo Li,"Stop he said\nSam,A second one\nKim,It was 5"\nAl,The last\n',
        'id;text;generated;by\na1;"Stop, he said;0;human\na2;Next;1;gpt4\na3;It was 5";1;gpt4\na4;Last;0;human\n',
        'text\ttask\n"Stop\tTell a story.\nNext\tArgue.\nIt was 5"\tMeasure it.\nLast\tArgue.\n',
        'text, label\n"Stop he said, human\nA second one, ai\nIt was 5", human\nThe last, ai\n',
    ],
)
def test_rows_between_stray_quotes_are_refused_by_their_lines(tmp_path, content):
    path = save(tmp_path, "a.csv", content)
    with pytest.raises(UserError, match="line 2: a quoted cell reaches to line 4.*data.quotes=false"):
        read(path)
    assert (len(read(path, "quotes=false")), len(read(path, "quotes=true"))) == (4, 2)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("others", [{"label": "human"}, {"id": 1}, {"name": "Jo"}, {"id": "e1", "score": 0.5}])
@pytest.mark.parametrize(
    "text",
    [
        "Dear Sir,\nYours, Jo",
        "May 5, 2020\nHowever, it rained.",
        "I like it,it is good.\nSo,we go.\nBut,he stays,and sleeps.",
        "One.\n\tTwo, indented.\n\tThree.",
        "To err is, after all, human\nYes; it is.",
        "See Medicine 2004;66:335-43.\nIt says so.",
    ],
)
def test_prose_in_a_quoted_cell_is_one_text(tmp_path, text, others, delimiter):
    for row in ({"text": text} | others, others | {"text": text}):
        assert [each.text for each in read(save(tmp_path, "a.csv", table([row], delimiter)))] == [text]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl.gz", "a.xlsx", "a.txt", "a"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        read(save(tmp_path, name, POINTER))


def test_a_git_lfs_pointer_is_named_inside_a_folder_or_gzip(tmp_path):
    save(tmp_path, "texts/a.txt", POINTER.replace("\n", "\r\n"))
    packed = save(tmp_path, "a.gz", gzip.compress(POINTER.encode()))
    for name in (tmp_path / "texts", f"hf:{tmp_path}/texts", packed):
        with pytest.raises(UserError, match="Git LFS pointer"):
            read(name)


@pytest.mark.parametrize("name", ["rows.jsonl", "list.json", "rows.csv", "rows.parquet", "rows.xlsx"])
def test_line_ends_are_the_same_in_every_format(tmp_path, name):
    assert read(save(tmp_path, name, WAYS[name]([{"text": "a\r\nb\rc\nd"}])))[0].text == "a\nb\nc\nd"


def test_line_ends_are_the_same_from_python_and_in_stored_rows(tmp_path):
    row = {"text": "a\r\nb\rc"}
    stored = read_records(str(save(tmp_path, "sources.jsonl", json.dumps(row))), "utf-8")
    plain = records_of([row["text"]], load_config().data)
    assert stealthrl.read([row])[0]["text"] == plain[0].text == stored[0].text == "a\nb\nc"


def test_a_label_for_other_subfolders_leaves_the_human_one_human(tmp_path):
    for name in ("human/a.txt", "llama/a.txt"):
        save(tmp_path, name, "Words.")
    assert [each.label for each in read(tmp_path, "label=ai")] == ["human", "ai"]


def test_data_files_must_name_files_that_are_read(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "more/b.txt"):
        save(tmp_path, name, "Words.")
    assert read("a.txt", "files={more/../a.txt: {label: ai}}")[0].label == "ai"
    with pytest.raises(UserError, match="data.files names c.txt, and there is no such file"):
        read("a.txt", "files={c.txt: {label: ai}}")
    assert read("a.txt", "files={c.txt: {label: ai}}", "files={c.txt: null}")[0].label is None
    data = load_config(None, ["data.files={more/b.txt: {label: ai}}"]).data
    name_unused_keys(["a.txt", "more/b.txt"], data)
    assert not caplog.text
    name_unused_keys(["a.txt", "more"], data)
    assert "names more/b.txt, which this command does not read" in caplog.text


@pytest.mark.parametrize(
    ("key", "value", "without_effect", "with_effect"),
    [
        ("sheet", "Part 1", "rows.csv", "rows.xlsx"),
        ("quotes", "false", "rows.xlsx", "rows.csv"),
        ("decimal", "comma", "rows.jsonl", "rows.xlsx"),
        ("encoding", "cp1252", "rows.parquet", "rows.jsonl"),
        ("format", "json", "rows.parquet", "lines.txt"),
        ("text_per", "line", "lines.txt", "essay.txt"),
    ],
)
def test_a_key_must_apply_to_one_of_the_files(tmp_path, key, value, without_effect, with_effect, caplog):
    ways = WAYS | {"essay.txt": lambda rows: "Words."}
    useless, useful = (str(save(tmp_path, name, ways[name]([{"text": "a"}]))) for name in (without_effect, with_effect))
    data = load_config(None, [f"data.{key}={value}"]).data
    name_unused_keys([useless, useful], data)
    for count, source in enumerate((useless, Rows("texts", []))):
        assert caplog.text.count(f"data.{key} has no effect") == count
        name_unused_keys([source], data)
    assert caplog.text.count(f"data.{key} has no effect") == 2
    with pytest.raises(UserError, match=f"data.{key} has no effect on .*{without_effect}"):
        read(useless, f"files={{{useless}: {{{key}: {value}}}}}")


def test_the_data_command_names_a_key_without_effect(tmp_path):
    command = light("data", save(tmp_path, "a.csv", "text\nOne.\n"), settings=["data.sheet=Essays"]).finish()
    assert "data.sheet has no effect" in command.stderr


def test_a_mapping_that_matches_nothing_is_named(tmp_path, caplog):
    path = save(tmp_path, "a.csv", "text,l1\nOne.,Thai\n")
    read(path, "groups={thai: esl}", "columns.group=l1")
    assert not caplog.text
    read(path, "groups={thai: esl}")
    assert "data.groups matches no group here" in caplog.text


def test_stray_quotes_are_found_though_a_space_follows_each_label(tmp_path):
    content = 'label,text\nhuman,"Hello he said\nai, Second essay by a machine\nhuman, third ends so"\nai, Fourth\n'
    with pytest.raises(UserError, match="line 2: a quoted cell reaches to line 4"):
        stealthrl.read(save(tmp_path, "stray.csv", content))
