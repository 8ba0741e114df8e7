"""Loads a config from YAML. A file overrides the preset that it extends, and `--set` overrides both."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stealthrl.config.detectors import DetectorConfig
from stealthrl.config.schema import FORMAT, Config
from stealthrl.config.scoring import COMPOSITE_KEYS, CustomTerm
from stealthrl.config.section import Section
from stealthrl.config.yaml_text import parse_value, parse_yaml
from stealthrl.errors import UserError, brief, suggest
from stealthrl.files import read_text
from stealthrl.paths import locate
from stealthrl.records import Row

# A name, a function from texts to scores, or a detector's settings with its `name` or `function`.
DetectorLike = str | Callable[[list[str]], Any] | Mapping[str, Any]

DEFAULT_PRESET = "demo"
MAX_CONFIG_BYTES = 2**20

_POLICY_SECTIONS = {"extends", "model", "rollout", "trainer"}
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the presets inside the package; a checkout has them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_MEMBERS = ("constrained-", "list[", "literal[", "[")
_DISPLAY_NAME = re.compile(r"(?!hf:|python:)\s*(?P<display_name>[^=]*[^=\s])\s*=\s*(?P<name>.+)")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_config(
    preset_or_file: str | None = None, overrides: Sequence[str] = (), base: Row | None = None, kept: Sequence[str] = ()
) -> Config:
    """Reads and validates a config. `base` takes the place of the default preset, and all else overrides it.

    No preset overrides the dotted keys in `kept`.
    """
    values = base or {}
    if preset_or_file or not base:
        values = _merge(values, _read_layers(preset_or_file or DEFAULT_PRESET, kept))
    for override in overrides:
        values = _merge(values, _parse_override(override))
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(_explain(_most_useful(error.errors()))) from None


def named_detectors(given: Iterable[DetectorLike], known: Iterable[DetectorConfig]) -> list[DetectorConfig]:
    """Builds the settings of each given detector. A name inherits those of the last known detector called so."""
    by_name = {detector.name: detector.model_dump() for detector in known}
    chosen: dict[str, DetectorConfig] = {}
    for each in given:
        settings: dict[str, Any]
        settings = dict(each) if isinstance(each, Mapping) else {"function" if callable(each) else "name": each}
        if isinstance(each, str) and (named := _DISPLAY_NAME.fullmatch(each)):
            settings = named.groupdict()
        if (function := settings.pop("function", None)) is not None:
            settings["name"] = function_name(function, settings.get("name"), chosen)
        try:
            detector = DetectorConfig.model_validate(by_name.get(str(settings.get("name")), {}) | settings)
        except ValidationError as error:
            mistake = error.errors()[0]
            if mistake["loc"] == ("name",) and mistake["type"] == "value_error":
                raise UserError(f"'{mistake['input']}' is an {mistake['msg'].removeprefix('Value error, ')}") from None
            raise UserError(f"A detector is a name, a callable or a dict of settings. {_explain(mistake)}") from None
        if chosen.get(detector.name, detector) != detector:
            raise UserError(f"The detector '{detector.name}' is given twice, with different settings.")
        chosen[detector.name] = detector if function is None else detector.calling(function)
    if len({each.shown_as for each in chosen.values()}) < len(chosen):
        raise UserError("Two detectors have the same display name.")
    return list(chosen.values())


def function_name(function: Any, wanted: str | None, taken: Collection[str]) -> str:
    if not callable(function):
        raise UserError(f"A detector's 'function' must be callable, and {brief(function)} is not.")
    own = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
    name = f"callable:{(wanted or own).removeprefix('callable:')}"
    return next(each for each in (name, *(f"{name}-{n + 2}" for n in range(len(taken)))) if each not in taken)


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=120)


def keys_in_overrides(overrides: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(key for override in overrides for key, _ in flattened(_parse_override(override))))


def keys_in_file(preset_or_file: str | None) -> list[str]:
    """The keys that the user's own file sets. A preset has none, and a stored config none that holds its default."""
    if preset_or_file is None or preset_or_file in preset_names():
        return []
    values = _read_file(preset_or_file)
    if values.keys() >= Config.model_fields.keys():
        values = load_config(preset_or_file).model_dump(exclude_defaults=True)
    return [key for key, _ in flattened(values) if key != "extends"]


def sets_a_policy(preset_or_file: str | None) -> bool:
    """Whether it is a preset, or a file that extends one or says what to train."""
    return preset_or_file is not None and not _POLICY_SECTIONS.isdisjoint(_read_file(preset_or_file))


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read_layers(name: str, kept: Sequence[str]) -> Row:
    values = _with_terms_in_full(_read_file(name))
    if name in preset_names():
        values = _without(values, kept)
    if (parent := values.pop("extends", None)) is None:
        reward = values.get("reward")
        is_composite = isinstance(reward, dict) and any(key in reward for key in COMPOSITE_KEYS)
        return _merge({"reward": {"mode": "composite"}}, values) if is_composite else values
    if parent not in preset_names():
        raise UserError(f"{name} extends an unknown preset. {suggest(brief(parent), preset_names())}")
    return _merge(_read_layers(parent, kept), values)


def _read_file(name: str) -> Row:
    if name in preset_names():
        name = str(PRESETS / f"{name}.yaml")
    elif not locate(name).exists():
        raise UserError(f"No config file or preset is called '{name}'. {suggest(name, preset_names())}")
    values = parse_yaml(read_text(name, MAX_CONFIG_BYTES), name)
    if values is None:
        raise UserError(f"{name} is empty.")
    if not isinstance(values, dict):
        raise UserError(f"{name} must hold keys with values, such as 'seed: 1'.")
    # A section whose keys are all commented out parses as null, and is dropped.
    sections = [key for key, field in Config.model_fields.items() if isinstance(field.default, Section | dict)]
    return {key: value for key, value in values.items() if value is not None or key not in sections}


def _without(values: Row, keys: Sequence[str], prefix: str = "") -> Row:
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in values.items()
        if prefix + name not in keys
    }


def _parse_override(override: str) -> Row:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise UserError(f"--set takes KEY=VALUE, not '{override}'.")
    value = parse_value(text, f"--set {key}")
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return _with_terms_in_full(value)


def _with_terms_in_full(values: Row) -> Row:
    """A named term may be a function alone. Spelt out, it merges with the weight that another layer gives it."""
    reward = values.get("reward")
    if not (isinstance(reward, dict) and isinstance(terms := reward.get("custom"), dict)):
        return values
    in_full = {name: {"function": term} if isinstance(term, str) else term for name, term in terms.items()}
    return values | {"reward": reward | {"custom": in_full}}


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged


def _most_useful(errors: list[ErrorDetails]) -> ErrorDetails:
    """Picks the most useful error. A union reports one for each member, and the first may be beside the point."""
    first = errors[0]
    if first["loc"][-1:] == ("constrained-float",) and isinstance(first["input"], list):
        return errors[1]
    if first["loc"][-1:] == ("bool",) and first["type"] != "extra_forbidden":
        return errors[1] | {"msg": errors[1]["msg"].replace("should be", "should be true, false or")}
    return first


def _explain(error: ErrorDetails) -> str:
    # Pydantic also names the member of a union that it tried, as in `constrained-float`.
    parts = [str(part) for part in error["loc"] if not str(part).startswith(_MEMBERS)]
    key = ".".join(parts)
    if error["type"] == "extra_forbidden" and "." in parts[-1]:
        section, _, rest = parts[-1].partition(".")
        return f"Config key '{key}' has a dot, which only --set takes. In YAML, put '{rest}' under '{section}:'."
    if error["type"] == "extra_forbidden":
        return f"Unknown config key '{key}'. {_suggest_key(key, parts[-1])}"
    if error["type"] == "missing":
        return f"Config key '{key}' is missing."
    if key == "format":
        return f"This config has format {error['input']}; this version of StealthRL reads formats up to {FORMAT}."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "model_type":
        message = "it must hold keys with values"
    elif error["type"] == "string_type" and isinstance(error["input"], dict):
        message = "text that holds ': ' or starts with '{' needs quotes in YAML"
    ending = "" if message.endswith("?") else "."
    return f"Config key '{key}' cannot be {brief(error['input'])}: {message}{ending}"


def _suggest_key(key: str, last_part: str) -> str:
    known = list(_keys(Config))
    if key.startswith("reward.custom."):  # The user names these terms.
        known = list(_keys(CustomTerm, key.removesuffix(last_part)))
    misplaced = [name for name in known if name.endswith(f".{last_part}")]
    hint = suggest(key, misplaced or known)
    return hint if misplaced or hint.endswith("?") else "`stealthrl train --dry-run` prints every key."


def _keys(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _keys(kind, f"{prefix}{name}." if kind is field.annotation else f"{prefix}{name}.*.")
