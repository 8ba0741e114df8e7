"""What a sweep file, --vary, --config and --set make together."""

import pytest

from stealthrl.config import load_config
from stealthrl.errors import UserError
from stealthrl.sweeps.definition import differing_settings, load_sweep, setup_warnings, sweep_names
from stealthrl.sweeps.folder import SweepFolder


@pytest.fixture
def file(tmp_path):
    def write(text, name="sweep.yaml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


def configs(*arguments, **options):
    return {arm.name: arm.config for arm in load_sweep(*arguments, **options).arms}


@pytest.mark.parametrize("name", sweep_names())
def test_a_shipped_sweep_validates_and_repeats_no_arm(name):
    assert list(setup_warnings(load_sweep(name), [])) == []


def test_the_shipped_values():
    assert [config.trainer.kl_beta for config in configs("kl").values()] == [0.0001, 0.001, 0.01]
    assert [len(arm.seeds) for arm in load_sweep("seeds").arms] == [5]
    minimums = load_sweep("minimums", overrides=["reward={mode: faithful, normalize_terms: false}"]).arms
    assert {(arm.config.reward.mode, arm.config.reward.normalize_terms) for arm in minimums} == {("composite", True)}
    assert list(differing_settings(minimums)["semantic_min=0.90, quality_min=0.8"].values()) == [0.9, 0.8]


def test_the_rewards_sweep_changes_one_factor_at_a_time():
    original, *singles, refined, faithful = differing_settings(load_sweep("rewards").arms).values()
    assert original == {
        "trainer.kl_beta": 0,
        "reward.normalize_terms": False,
        "reward.mode": "composite",
        "reward.fairness_mode": "global_gap",
    }
    changes = [dict(single.items() - original.items()) for single in singles]
    assert [len(change) for change in changes] == [1, 1, 1]
    assert original | changes[0] | changes[1] | changes[2] == refined
    assert faithful["reward.mode"] == "faithful"


def test_a_preset_arm_is_that_preset_and_still_takes_set():
    overrides = ["model.name=small", "validation.sources=5"]
    for name, config in configs("presets", overrides=overrides).items():
        assert config == load_config(name, overrides)


def test_the_order_of_the_layers(file):
    below = file("lora: {rank: 1, alpha: 1}\ntrainer: {max_steps: 1, save_steps: 1, gamma: 0.5}", "below.yaml")
    sweep = file(
        "base: {lora.alpha: 3, trainer: {max_steps: 3, save_steps: 3}}\n"
        "arms: {plain: , own: {extends: conservative, trainer.save_steps: 5}}"
    )
    arms = configs(sweep, [], below, ["trainer={max_steps: 4, save_steps: 4}"])
    assert {
        name: (c.trainer.gamma, c.lora.rank, c.lora.alpha, c.trainer.max_steps, c.trainer.save_steps)
        for name, c in arms.items()
    } == {"plain": (0.5, 1, 3, 4, 4), "own": (0.5, 16, 3, 4, 5)}


def test_validation_is_turned_on_only_where_the_user_has_not_chosen(file):
    def held_back(*arguments):
        return load_sweep("seeds", [], *arguments).arms[0].config.validation.sources

    assert held_back("stealthrl_small") == 32
    assert held_back(file("validation: {sources: 200}")) == 200
    assert held_back("stealthrl_small", ["validation.sources=0"]) == 0


def test_vary_crosses_with_the_arms_and_takes_seeds_apart(file):
    sweep = load_sweep(file("arms: {a: {lora.rank: 9}, b: }"), ["lora.rank=2,4", "seed=[7, 8]"])
    assert [(arm.name, arm.config.lora.rank, arm.seeds) for arm in sweep.arms] == [
        (f"{name}, rank={rank}", rank, [7, 8]) for name in "ab" for rank in (2, 4)
    ]
    schedules = configs(None, ["trainer.kl_beta=[0, [[0, 0.1], [9, 0]]]"])
    assert [config.trainer.kl_beta for config in schedules.values()] == [0, [(0, 0.1), (9, 0)]]


def test_config_may_name_a_sweep(file):
    assert load_sweep(None, config_name="kl") == load_sweep("kl")
    assert load_sweep(None, config_name=file("seeds: [3, 4]")).arms[0].seeds == [3, 4]


def test_what_would_waste_runs_is_warned_of():
    overrides = ["trainer.kl_beta=1", "validation.sources=0"]
    same, ignored, unjudged = setup_warnings(load_sweep(None, ["trainer.kl_beta=0.1,1e-1"], None, overrides), overrides)
    assert "same config" in same and "no effect" in ignored and "validates" in unjudged


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold `arms`"),
        ("about: nothing", "nothing to vary"),
        ("seed: [1, 2]", "no key 'seed'. Did you mean 'seeds'"),
        ("arms: [a, b]", "'arms' cannot be .*keys with values"),
        ("arms: {' ': }", "cannot be ' '"),
        ("arms: {a: , b: {trainer.kl_bet: 1}}", "Arm 'b': Unknown .*trainer.kl_beta"),
        ("arms: {a: {extends: agressive}}", "Did you mean 'aggressive'"),
        ("arms: {a: &a {lora: *a}}", "aliases expand"),
        ("grid: {reward.semantic_min: [0.5, 1]}", "Arm 'semantic_min=1': .*less than 1"),
        ("grid: {lora.rank: []}", "at least 1 item"),
        ("grid: {lora.rank: [1, 1]}", "Two arms would be called 'rank=1'"),
        ("seeds: [1, 1]", "named twice"),
        ("seeds: [-1]", "'seeds.0' cannot be"),
        ("format: 2\nseeds: [1]", "'format' cannot be"),
        (f"grid: {{lora.rank: {[*range(1, 52)]}}}\nseeds: [0, 1]", "102 runs, and the limit is 100"),
    ],
)
def test_a_mistake_in_a_file_is_named(file, text, message):
    with pytest.raises(UserError, match=message) as error:
        load_sweep(file(text))
    assert len(str(error.value).splitlines()) <= 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reward"], "Did you mean 'rewards'"),
        (["demo"], "goes after --config"),
        (["kl", [], "seeds"], "both sweeps"),
        ([None, ["seed"]], "--vary takes KEY=A,B"),
    ],
)
def test_a_mistake_in_the_command_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        load_sweep(*arguments)


def test_any_names_give_folders_of_their_own_inside_the_sweep(file, tmp_path):
    names = ["../../up", "..", "/etc", "A", "a", "a-5", "名前", "007", "no", "x" * 99 + "y", "x" * 100]
    sweep = load_sweep(file("arms:\n" + "".join(f"  {name}:\n" for name in names)))
    runs = SweepFolder(tmp_path).runs(sweep)
    assert [run.arm for run in runs] == names
    assert {run.folder.path.resolve().parents[1] for run in runs} == {tmp_path / "runs"}
    assert len({str(run.folder.path).lower() for run in runs}) == len(names)


class TestResuming:
    @pytest.fixture
    def stored(self, tmp_path):
        sweep = load_sweep("presets", ["seed=0,1"], None, ["model.name=small", "trainer.max_steps=3"])
        SweepFolder(tmp_path).write_inputs(sweep, [])
        assert SweepFolder(tmp_path).read_sweep() == sweep
        return SweepFolder(tmp_path).read_sweep()

    @pytest.mark.parametrize("name", [None, "presets"])
    def test_nothing_has_to_be_repeated(self, stored, name):
        assert load_sweep(name, stored=stored).arms == stored.arms

    def test_steps_and_seeds_can_be_added(self, stored):
        resumed = load_sweep(None, ["seed=2"], None, ["trainer.max_steps=9"], stored)
        assert [(arm.seeds, arm.config.trainer.max_steps) for arm in resumed.arms] == [([0, 1, 2], 9)] * 4

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["kl", [], None, []], "other arms"),
            ([None, ["lora.rank=1,2"], None, []], "other arms"),
            ([None, [], None, ["lora.rank=1"]], "lora.rank was 16 and is now 1"),
        ],
    )
    def test_it_stays_the_same_experiment(self, stored, arguments, message):
        with pytest.raises(UserError, match=message):
            load_sweep(*arguments, stored)

    def test_an_edited_file_is_noticed(self, file):
        stored = load_sweep(file("base: {lora.rank: 2}\nseeds: [0]"))
        with pytest.raises(UserError, match="lora.rank was 2 and is now 3"):
            load_sweep(file("base: {lora.rank: 3}\nseeds: [0]"), stored=stored)
