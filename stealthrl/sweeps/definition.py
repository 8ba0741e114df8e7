"""Reads a sweep's file and `--vary`, and expands them into arms: the variants to compare, each with its config."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import yaml
from pydantic import Field, NonNegativeInt, ValidationError

from stealthrl.config import READING_KEYS, Config, DataConfig, load_config, parse_yaml
from stealthrl.config.detectors import OneOrMore
from stealthrl.config.loading import (
    DEFAULT_PRESET,
    MAX_CONFIG_BYTES,
    PRESETS,
    flattened,
    keys_in_overrides,
    preset_names,
)
from stealthrl.config.section import Section
from stealthrl.config.yaml_text import parse_value
from stealthrl.errors import UserError, brief, suggest
from stealthrl.files import read_text
from stealthrl.paths import locate
from stealthrl.training.plan import check_same_config

FORMAT = 1
MAX_RUNS = 100
SHIPPED = PRESETS / "sweeps"
_MAX_LABEL_CHARACTERS = 60


class Definition(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    about: str = ""
    extends: str | None = None
    base: dict[str, Any] = {}
    validation_sources: NonNegativeInt = 32  # Used if the config sets none, as arms are compared on validation.
    arms: dict[Annotated[str, Field(pattern=r"\S", max_length=100)], dict[str, Any] | None] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1), OneOrMore]] = {}
    seeds: Annotated[list[Annotated[NonNegativeInt, Field(lt=2**63)]], OneOrMore] = []


def sweep_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def is_sweep(name: str) -> bool:
    """Whether the value of `--config` names a sweep, rather than a preset or a config file."""
    if name in preset_names() or not locate(name).is_file():
        return name in sweep_names()
    values = parse_yaml(read_text(name, MAX_CONFIG_BYTES), name)
    return isinstance(values, dict) and any(key in values for key in ("arms", "grid", "seeds"))


def read_definition(name: str) -> Definition:
    if name in sweep_names():
        name = str(SHIPPED / f"{name}.yaml")
    elif name in preset_names():
        raise UserError(f"'{name}' is a preset, so it goes after --config. The sweeps are {', '.join(sweep_names())}.")
    elif not locate(name).exists():
        raise UserError(f"No sweep file or shipped sweep is called '{name}'. {suggest(name, sweep_names())}")
    values = parse_yaml(read_text(name, MAX_CONFIG_BYTES), name)
    if not isinstance(values, dict):
        raise UserError(f"{name} must hold `arms`, `grid` or `seeds`, such as 'seeds: [0, 1, 2]'.")
    return _validate(values, name)


def varied(definition: Definition, variations: Sequence[str]) -> Definition:
    """Adds each `--vary KEY=A,B` to the grid."""
    grid: dict[str, list[Any]] = {}
    for variation in variations:
        key, _, text = (part.strip() for part in variation.partition("="))
        if not key or not text:
            raise UserError(f"--vary takes KEY=A,B or KEY=[A, B], not '{variation}'.")
        tried = parse_value(text if text.startswith("[") else f"[{text}]", f"--vary {key}")
        grid[key] = [*grid.get(key, []), *tried]
    return _validate(dict(definition) | {"grid": definition.grid | grid}, "--vary")


def check_size(definition: Definition, seeds: int) -> None:
    runs = max(1, len(definition.arms)) * math.prod(map(len, definition.grid.values())) * max(1, seeds)
    if runs > MAX_RUNS:
        raise UserError(f"This sweep has {runs} runs, and the limit is {MAX_RUNS}. Split it, or try fewer values.")


def _validate(values: dict[str, Any], origin: str) -> Definition:
    if isinstance(grid := values.get("grid"), dict) and "seed" in grid:  # Seeds repeat an arm, rather than add one.
        values = values | {"grid": {key: tried for key, tried in grid.items() if key != "seed"}, "seeds": grid["seed"]}
    try:
        definition = Definition.model_validate(values)
    except ValidationError as error:
        mistake = error.errors()[0]
        key = ".".join(str(part) for part in mistake["loc"] if part != "[key]")
        if mistake["type"] == "extra_forbidden":
            hint = f"{suggest(key, Definition.model_fields)} Config keys go under `base`, `arms` or `grid`."
            raise UserError(f"{origin}: a sweep has no key '{key}'. {hint}") from None
        trouble = "it must hold keys with values" if mistake["type"] == "dict_type" else mistake["msg"]
        raise UserError(f"{origin}: '{key}' cannot be {brief(mistake['input'])}: {trouble}.") from None
    if len(set(definition.seeds)) < len(definition.seeds):
        raise UserError(f"{origin}: a seed is named twice.")
    if "extends" in definition.base:
        raise UserError(f"{origin}: `extends` goes beside `base`, not in it.")
    own_presets = [arm.get("extends") for arm in definition.arms.values() if arm]
    for preset in [definition.extends, *own_presets, *definition.grid.get("extends", [])]:
        if preset is not None and preset not in preset_names():
            raise UserError(f"{origin} extends an unknown preset. {suggest(brief(preset), preset_names())}")
    check_size(definition, len(definition.seeds))
    return definition


class Arm(Section):
    name: str
    seeds: list[int]
    config: Config


class Sweep(Section):
    name: str
    definition: Definition
    arms: list[Arm]

    def reading_settings(self) -> DataConfig:
        first, *others = (arm.config.data for arm in self.arms)
        if key := next((key for key in READING_KEYS for o in others if getattr(o, key) != getattr(first, key)), None):
            raise UserError(f"The arms differ in data.{key}, but a sweep reads its files once, for all of them.")
        return first


def load_sweep(
    name: str | None,
    variations: Sequence[str] = (),
    config_name: str | None = None,
    overrides: Sequence[str] = (),
    stored: Sweep | None = None,
) -> Sweep:
    """Builds a sweep's arms. With `stored`, they are that sweep's, overridden by what the command gives."""
    if config_name and is_sweep(config_name):
        if name:
            raise UserError(f"'{name}' and --config {config_name} are both sweeps. Give --config a base config.")
        name, config_name = config_name, None
    named = read_definition(name) if name else stored.definition if stored else Definition()
    definition = varied(named, variations)
    if not (definition.arms or definition.grid or definition.seeds):
        raise UserError(
            f"There is nothing to vary. Give --vary KEY=A,B, a file with `arms`, `grid` or `seeds`, or a shipped sweep."
            f"\n{suggest('', sweep_names())}"
        )

    settings = dict(_settings_by_arm(definition))
    if stored is None:
        arms = [_new_arm(arm, own, definition, config_name, overrides) for arm, own in settings.items()]
        return Sweep(name=name or ", ".join(definition.grid) or "seeds", definition=definition, arms=arms)

    if odd := set(settings) ^ {arm.name for arm in stored.arms}:
        raise UserError(f"Cannot resume with other arms: '{min(odd)}' is in only one of the two sweeps.")
    # The layers below `--set` are applied again only if they are new: they would undo a `--set` that is not repeated.
    is_changed = definition.model_dump(exclude={"seeds"}) != stored.definition.model_dump(exclude={"seeds"})
    arms = []
    for arm in stored.arms:
        with errors_of_arm(arm.name):
            values = arm.config.model_dump()
            if config_name or is_changed:
                values = _lower_layers(values, settings[arm.name], definition, config_name)
            config = load_config(None, [*overrides, *_as_overrides(settings[arm.name])], base=values)
            check_same_config(arm.config, config)
        arms.append(Arm(name=arm.name, seeds=list(dict.fromkeys([*arm.seeds, *definition.seeds])), config=config))
    check_size(definition, max(len(arm.seeds) for arm in arms))
    return Sweep(name=stored.name, definition=definition, arms=arms)


@contextmanager
def errors_of_arm(arm: str) -> Iterator[None]:
    """Puts the arm's name in front of any UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Arm '{arm}': {error}") from None


def differing_settings(arms: Sequence[Arm]) -> dict[str, dict[str, Any]]:
    """For each arm, its values of the config keys on which the arms do not all agree."""
    flat = {
        arm.name: dict(flattened(arm.config.model_dump(mode="json", exclude={"revisions", "seed"}))) for arm in arms
    }
    keys = dict.fromkeys(key for values in flat.values() for key in values)
    first = flat[arms[0].name]
    differing = [key for key in keys if any(values.get(key) != first.get(key) for values in flat.values())]
    return {name: {key: values.get(key) for key in differing} for name, values in flat.items()}


def setup_warnings(sweep: Sweep, overrides: Sequence[str]) -> Iterator[str]:
    for one, other in itertools.combinations(sweep.arms, 2):
        if (one.config, one.seeds) == (other.config, other.seeds):
            yield f"Arms '{one.name}' and '{other.name}' have the same config."
    definition = sweep.definition
    set_by_arms = [dict(flattened(own)) for _, own in _settings_by_arm(definition)]
    for key in keys_in_overrides(overrides):
        if all(key in own for own in set_by_arms) or (key == "seed" and definition.seeds):
            yield f"--set {key} has no effect, as the sweep varies that key. --vary {key}=A,B tries other values."
    if not all(arm.config.validates for arm in sweep.arms):
        yield "Not every arm validates, so the report has only training figures to compare them by."


def as_text(value: Any) -> str:
    """A value as one would type it after `--set KEY=`."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.strip()[1:-1]


def _new_arm(
    name: str, own: Mapping[str, Any], definition: Definition, config_name: str | None, overrides: Sequence[str]
) -> Arm:
    if not (config_name or definition.extends or own.get("extends")):
        config_name = DEFAULT_PRESET
    values = _lower_layers({}, own, definition, config_name)
    with errors_of_arm(name):
        config = load_config(None, [*overrides, *_as_overrides(own)], base=values)
    return Arm(name=name, seeds=definition.seeds or [config.seed], config=config)


def _lower_layers(
    values: dict[str, Any], own: Mapping[str, Any], definition: Definition, config_name: str | None
) -> dict[str, Any]:
    """Applies the layers that `--set` overrides: the presets or config file, then the sweep's `base`."""
    config = Config.model_validate(values)
    for layer in filter(None, [config_name or definition.extends, own.get("extends")]):
        config = load_config(layer, base=config.model_dump())
    held_out = f"validation.sources={config.validation.sources or definition.validation_sources}"
    return load_config(None, [held_out, *_as_overrides(definition.base)], base=config.model_dump()).model_dump()


def _settings_by_arm(definition: Definition) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each arm's name and own settings. There is one for every named arm at every point of the grid."""
    last_parts = [key.rpartition(".")[2] for key in definition.grid]
    labels = last_parts if len(set(last_parts)) == len(last_parts) else list(definition.grid)
    seen = set()
    for arm, own in (definition.arms or {"": None}).items():
        for point in itertools.product(*definition.grid.values()):
            choices = zip(labels, point, definition.grid.values(), strict=True)
            parts = [f"{label}={_label(value)}" for label, value, tried in choices if len(tried) > 1]
            name = ", ".join(filter(None, [arm, *parts])) or "base"
            if name in seen:
                raise UserError(f"Two arms would be called '{name}'. Take out the repeat, or name them under `arms`.")
            seen.add(name)
            from_grid = dict(zip(definition.grid, point, strict=True))
            yield name, {key: value for key, value in (own or {}).items() if key not in from_grid} | from_grid


def _label(value: Any) -> str:
    text = value if isinstance(value, str) else as_text(value).replace("'", "")
    half = _MAX_LABEL_CHARACTERS // 2
    return text if len(text) <= _MAX_LABEL_CHARACTERS else f"{text[:half]}...{text[-half:]}"


def _as_overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_text(value)}" for key, value in settings.items() if key != "extends"]
