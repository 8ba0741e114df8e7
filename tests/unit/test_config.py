import pytest

from stealthrl.config import dump_config, load_config
from stealthrl.config.loading import preset_names
from stealthrl.errors import UserError


def from_text(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
    return load_config(str(tmp_path / "my.yaml"), overrides)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("stealthrl_small", (0.90, 0.80, 0.001, 0.2)),
        ("conservative", (0.95, 0.85, 0.005, 0.2)),
        ("aggressive", (0.85, 0.75, 0.0005, 0.2)),
        ("fairness_first", (0.90, 0.80, 0.001, 0.5)),
    ],
)
def test_the_methods_presets(preset, expected):
    config = load_config(preset)
    reward = config.reward
    assert (reward.semantic_min, reward.quality_min, config.trainer.kl_beta, reward.fairness_weight) == expected
    assert (config.model.name, config.lora.rank, config.lora.alpha) == ("Qwen/Qwen2.5-1.5B-Instruct", 16, 32)
    assert {detector.name for detector in reward.detectors} == {"fast-detectgpt", "roberta-base-openai-detector"}
    assert (reward.mode, reward.detector_weight, reward.semantic_weight, reward.quality_weight) == (
        "composite",
        1,
        1,
        0.5,
    )


@pytest.mark.parametrize("preset", preset_names())
def test_a_dumped_config_loads_as_itself(tmp_path, preset):
    config = load_config(preset, ["rollout.system_prompt='null'", "trainer.kl_beta=[[0, 0], [10, 1e-5]]"])
    assert from_text(tmp_path, dump_config(config)) == config


def test_a_file_lies_over_the_defaults_or_the_preset_it_extends(tmp_path):
    alone = from_text(tmp_path, "reward: {semantic_min: 0.5}")
    assert (alone.reward.semantic_min, alone.trainer.max_steps, load_config().trainer.max_steps) == (0.5, 100, 20)
    extended = from_text(tmp_path, "extends: aggressive\nreward: {semantic_min: 0.5}\nseed: 1", "seed=2")
    assert (extended.reward.semantic_min, extended.reward.quality_min, extended.seed) == (0.5, 0.75, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_as_people_type_and_save_it(tmp_path, encoding):
    text = (
        "trainer: {learning_rate: 1e-4}\r\nreward: {detector_zscore: no}\r\nrollout:\r\n  system_prompt: no\r\n"
        "  prompt: Reword the café’s “naïve” note, {text}\r\n"
    )
    config = from_text(tmp_path, text, encoding=encoding)
    assert (config.trainer.learning_rate, config.reward.detector_zscore, config.rollout.system_prompt) == (
        1e-4,
        False,
        "no",
    )
    assert config.rollout.prompt == "Reword the café’s “naïve” note, {text}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainer: {max_step: 3}", r"Unknown config key 'trainer.max_step'. Did you mean 'trainer.max_steps'\?"),
        ("trainer.max_steps: 3", "put 'max_steps' under 'trainer:'"),
        ("kl_beta: 3", r"Did you mean 'trainer.kl_beta'\?"),
        ("reward: {detectors: [{name: fast-detectgpt, wieght: 2}]}", r"detectors.\*.weight'\?"),
        ("reward: {detectors: [fastdetectgpt]}", r"Did you mean 'fast-detectgpt'\?"),
        ("reward: {detectors: [fast-detectgpt, fast-detectgpt]}", "twice"),
        ("reward: {detectors: [{name: fast-detectgpt, scale: probability}]}", "'scale' does not apply"),
        ("trainer: {max_steps: 0}", "'trainer.max_steps' cannot be '0'"),
        ("trainer: {max_steps: 2.5}", "integer"),
        ("trainer: {max_steps: true}", "integer"),
        ("trainer: {learning_rate: nan}", "'trainer.learning_rate' .* finite"),
        ("trainer: {learning_rate: [[5, 1], [9, 0]]}", "rise from 0"),
        ("reward: {floor: [[0, 0], [9, -1]]}", "'reward.floor.1.1' cannot be '-1'"),
        ("trainer: {scale_advantages: group}", "'trainer.scale_advantages' .* true, false or 'step'"),
        ("trainer: 3", "must hold keys"),
        ("rollout: {prompt: Reword it}", "must hold {text}"),
        ("rollout: {prompt: {text}}", "needs quotes"),
        ("quality: {perplexity_min: 90}", "perplexity_min must be below"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is repeated"),
        ("seed: 1\n\tmodel: a", "line 2: .* a tab"),
        ("seed:\xa01\nmodel: a", "no-break space"),
        ("extends: DEMO", "Did you mean 'demo'"),
        ("seed: !!python/object/apply:os.getcwd []", "line 1"),
        ("extends: agressive", r"Did you mean 'aggressive'\?"),
        ("format: 2", "reads formats up to 1"),
        ("- seed", "must hold keys"),
        ("# nothing", "is empty"),
        ("[" * 5000, "nested too deeply"),
        ("#" * (2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_names_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        from_text(tmp_path, text)


def test_a_whole_number_may_have_an_exponent_and_a_section_may_be_empty(tmp_path):
    config = from_text(
        tmp_path, "extends: cpu\ndata:\n  # max_sources: 9\ntrainer: {max_steps: 1e3}\nmodel: {name: 1e3}"
    )
    assert (config.trainer.max_steps, config.data.max_sources, config.model.name) == (1000, 300, "1e3")
    with pytest.raises(UserError, match="max_steps"):
        load_config(None, ["trainer.max_steps=1.55e1"])
