"""What an evaluation settles before it loads anything."""

import gzip
import math

import pytest

from stealthrl.attacks.edits import EDITS
from stealthrl.cache import ResultCache
from stealthrl.config import DataConfig, DetectorConfig, load_config
from stealthrl.data.documents import overlapping
from stealthrl.data.reader import HELD_OUT_SAMPLE, SAMPLE, read_records
from stealthrl.errors import UserError
from stealthrl.evaluation.inputs import inputs_of, read_inputs
from stealthrl.evaluation.plan import EvaluationPlan
from stealthrl.evaluation.thresholds import parse_thresholds, takes_probability
from stealthrl.models.hub import pin
from stealthrl.records import Record
from stealthrl.rewriting import Policy
from stealthrl.scoring.specs import judge_spec, reward_scorers
from stealthrl.stages import Stage
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.api.arguments import run_folders
from stealthrl_jobs.runtime.plan import make_plan
from stealthrl_jobs.runtime.prepare import Runtime
from stealthrl_jobs.runtime.ray_backend import services_of
from tests import tiny
from tests.score_files import write


@pytest.fixture
def new_run(tmp_path, policy):
    def make(name, *overrides):
        folder, config = RunFolder(tmp_path / name), tiny.config(policy, *overrides)
        folder.adapter.mkdir(parents=True)
        folder.write_inputs(pin(config, Stage(config, scorers=reward_scorers(config)).models), [])
        for file in ("adapter_config.json", "adapter_model.safetensors"):
            (folder.adapter / file).write_text(name)
        return str(folder.path)

    return make


def plan_of(made_elsewhere=(), runs=(), methods=(), config=None, overrides=(), detectors=()):
    plan = EvaluationPlan(run_folders(runs), config, overrides, detectors)
    source = Record("1", "A", "ai", columns={"id": 1})
    plan.choose_methods(methods, inputs_of([source], [], None, [(name, source) for name in made_elsewhere]))
    return plan


def pin_models(plan):
    plan.pin(lambda config: pin(config, Stage(config, scorers=plan.scorers()).models))


def test_own_detectors_take_resources_and_the_judge_has_its_own_deadline(classifier):
    chosen, other = f"hf:{classifier}", "python:tests.user_functions:length"
    resources = f"resources={{'{chosen}': {{replicas: 2}}, '{other}': {{replicas: 3}}}}"
    made = plan_of(detectors=[chosen], overrides=[resources, f"evaluation.detectors=['{other}']"])
    Runtime(made.stages(), "ray").check()
    specs = [*made.detector_specs(), judge_spec(made.config)]
    services = services_of(make_plan(Stage(made.config, scorers=specs), "embedded"), specs)
    assert [(each.allocation.replicas, each.deadline_s) for each in services] == [(2, 300), (1, 3600)]


def test_methods(new_run):
    one, two, other = (
        new_run("one"),
        new_run("two", "rollout.group_size=2"),
        new_run("other", "rollout.prompt=A {text}"),
    )
    assert plan_of().methods == ["none", "untrained", "best-of-n", *EDITS]
    assert plan_of(methods=["edits"]).methods == ["none", *EDITS] and not plan_of(methods=["edits"]).judged
    assert plan_of(["mine"], runs=[one]).methods == ["none", "untrained", "policy", "best-of-n", *EDITS, "mine"]
    several = plan_of(runs=[one, two, other], methods=["policy", "untrained"])
    assert several.methods == ["none", "untrained", "untrained:other", "policy:one", "policy:two", "policy:other"]
    assert plan_of(runs=[one, two], methods=["policy:two"]).methods == ["none", "policy:two"]
    assert [spec.name for spec in plan_of(methods=["none"], detectors=["lrr"]).scorers()] == ["lrr"]
    with pytest.raises(UserError, match="It needs --run"):
        plan_of(methods=["policy"])


def test_a_detector_is_trained_against_related_or_held_out(new_run, classifier):
    runs = [
        new_run("a", "reward.detectors=[roberta-base-openai-detector]"),
        new_run("b", f"reward.detectors=['hf:{classifier}']", "reward.quality_weight=0"),
    ]
    names = ["hf:openai-community/roberta-base-openai-detector", "lrr", f"hf:{classifier}/", "python:os:getcwd"]
    # What the command sets does not change what a run was trained against.
    found = plan_of(runs=runs, detectors=names, methods=["policy"], overrides=["reward.detectors=[lrr]"])
    pin_models(found)
    relations = [found.relations(spec) for spec in found.detector_specs()]
    assert [(each["policy:a"], each["policy:b"], each["none"]) for each in relations] == [
        ("trained against", "held out", "trained against"),
        ("related", "held out", "related"),
        ("held out", "trained against", "trained against"),
        ("held out", "held out", "held out"),
    ]


def test_best_of_n_is_chosen_by_the_training_detectors_only(new_run):
    found = plan_of(
        runs=[new_run("a", "reward.detectors=[lrr]")], detectors=["entropy"], overrides=["reward.detectors=[entropy]"]
    )
    assert [spec.name for spec in found.chooser_specs()] == ["lrr"]


def test_the_judge_is_not_a_model_of_the_reward(new_run, judge):
    found = plan_of(runs=[new_run("a", f"semantic.model={judge}")], overrides=[f"evaluation.judge={judge}"])
    with pytest.raises(UserError, match="was part of the reward"):
        pin_models(found)


def test_a_classifiers_threshold_is_a_probability():
    detectors = [DetectorConfig(name=name) for name in ("radar", "hf:a=b", "lrr", "python:a:b")]
    detectors.append(DetectorConfig(name="python:a:c", scale="probability"))
    scales = {detector.name: takes_probability(detector) for detector in detectors}
    parsed = parse_thresholds([f"{name}=0.9" for name in scales], scales)
    assert list(parsed.values()) == pytest.approx([math.log(9), math.log(9), 0.9, 0.9, math.log(9)])
    with pytest.raises(UserError, match="a probability between 0 and 1, not '2'"):
        parse_thresholds(["radar=2"], scales)


def test_overlap_is_found_by_text_run_of_words_or_document():
    words = tiny.TEXTS[0].split()
    trained = [Record("1", tiny.TEXTS[0]), Record("2", "Brief one."), Record("3", "Other.", columns={"document": "d"})]
    tested = [
        Record("a", "BRIEF  one"),
        Record("b", f"It says: {' '.join(words[:12])}"),
        Record("c", "Unlike it.", columns={"document": "d"}),
        Record("1", " ".join(words[:11])),
    ]
    assert overlapping(tested, trained) == {0, 1, 2}
    assert overlapping(read_records(HELD_OUT_SAMPLE), read_records(SAMPLE)) == set()


DATA = [
    {"id": 1, "text": "First.", "label": "ai"},
    {"id": 1, "text": "By a person.", "label": "human"},
    {"id": 2, "text": "Second.", "label": "ai"},
]


def inputs(tmp_path, data=DATA, rewrites=None, calibration=None):
    files = [write(tmp_path / "theirs.jsonl", rewrites)] if rewrites else []
    calibration = [write(tmp_path / "calibration.jsonl", calibration)] if calibration else []
    return read_inputs([write(tmp_path / "data.jsonl", data)], calibration, files, [], DataConfig())


def test_rewrites_from_elsewhere_find_their_sources(tmp_path):
    rewrites = [{"id": "1", "text": "A"}, {"source": "Second.", "text": "B"}, {"id": 2, "text": "C", "method": "m"}]
    found = inputs(tmp_path, [*DATA, {"id": 1, "text": "D", "method": "inline"}], rewrites)
    assert found.rewrites == {"inline": {0: "D"}, "theirs": {0: "A", 2: "B"}, "m": {2: "C"}}
    packed = tmp_path / "packed.jsonl.gz"
    packed.write_bytes(gzip.compress(b'{"id": 1, "text": "A"}'))
    assert (
        list(read_inputs([str(tmp_path / "data.jsonl")], [], [str(packed)], [], DataConfig()).rewrites)[-1] == "packed"
    )
    of_a_corpus = [row | {"source": "reddit"} for row in (*DATA, {"id": 2, "text": "E", "method": "m"})]
    assert inputs(tmp_path, of_a_corpus).rewrites == {"m": {2: "E"}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"rewrites": [{"text": "A"}]}, "theirs.jsonl, line 1: this rewrite has neither"),
        ({"rewrites": [{"id": 2, "source": "Another text.", "text": "A"}]}, "line 1: its 'source' is not"),
        ({"rewrites": [{"id": 2, "text": "A"}] * 2}, "line 2: its source has a rewrite by 'theirs' already"),
        ({"data": [DATA[0], DATA[2] | {"id": 1}], "rewrites": [{"id": 1, "text": "A"}]}, "several AI texts"),
        ({"data": [{"text": "A"}]}, "line 1: to be evaluated it needs a 'label'"),
        ({"calibration": DATA[:1]}, "no original human row"),
        ({"calibration": [{"text": "by a  PERSON", "label": "human"}]}, "shares a document or a text"),
    ],
)
def test_a_mistake_in_the_texts_is_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        inputs(tmp_path, **files)


def test_a_text_that_stands_twice_is_one_document(tmp_path):
    documents = inputs(tmp_path, [*DATA, DATA[1] | {"id": 9}]).texts.documents.tolist()
    assert documents[0] == documents[1] == documents[3] != documents[2]


def test_kept_work_outlives_a_torn_line(tmp_path):
    path = tmp_path / "kept/work.jsonl"
    ResultCache(path).add({"a": None, "b": {"score": 1}})
    path.write_bytes(path.read_bytes()[:-4])
    ResultCache(path).add({"c": 2})
    assert ResultCache(path).values == {"a": None, "c": 2}


def test_where_a_text_is_cut_is_part_of_a_policy():
    settings = ([], ["rollout.max_prompt_tokens=200"], ["rollout.part_words=30"])
    configs = (load_config(None, ["model.name=m", "revisions.m=1", *each]) for each in settings)
    assert len({Policy(config, None).identity() for config in configs}) == 3
