"""Writes the references of config keys and commands from the source. `make docs` runs it."""

import ast
import inspect
import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer

from stealthrl.config import Config, DetectorConfig, ResourceConfig
from stealthrl.config.scoring import CustomTerm
from stealthrl.config.section import Section
from stealthrl_jobs.cli import app

_OPENING = """# Config keys

`make docs` writes this page from [the schema](../stealthrl/config/schema.py).
[Configuration](tutorial.md#configuration)
says how the keys are set. These are the schema's defaults, and a preset sets some of its own.
"""
_TYPES = {"string": "text", "array": "list", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def keys() -> str:
    fields = Config.model_fields.items()
    parts: dict[str, type[Section]] = {"At the top": Config}
    parts |= {f"`{name}`": type(field.default) for name, field in fields if isinstance(field.default, Section)}
    parts |= {"A detector's settings": DetectorConfig, "A custom term's settings": CustomTerm}
    parts |= {"A process's resources": ResourceConfig}
    return _OPENING + "".join(f"\n## {title}\n\n{''.join(_table(section))}" for title, section in parts.items())


def _table(section: type[Section]) -> Iterator[str]:
    meanings, properties = _meanings(section), section.model_json_schema()["properties"]
    yield "| Key | Takes | Default | Meaning |\n| --- | --- | --- | --- |\n"
    for name, field in section.model_fields.items():
        if not isinstance(field.default, Section):
            default = "" if field.is_required() else f"`{json.dumps(field.default, default=lambda each: each.name)}`"
            yield f"| `{name}` | {_takes(properties[name])} | {default} | {meanings[name]} |\n"


def _meanings(section: type[Section]) -> dict[str, str]:
    """Pydantic can read these too, but would then parse the source at every start."""
    meanings = {}
    for owner in (each for each in section.__mro__ if issubclass(each, Section)):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for key, below in pairwise(ast.iter_child_nodes(definition)):
            if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr):
                meanings[ast.unparse(key.target)] = " ".join(ast.literal_eval(below.value).split())
    return meanings


def _takes(schema: Mapping[str, Any]) -> str:
    if members := schema.get("anyOf", schema.get("oneOf")):
        return " or ".join(map(_takes, members))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    bounds = (f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_TYPES.get(schema['type'], schema['type'])} {', '.join(bounds)}".strip()


def commands() -> str:
    found = dict(typer.main.get_command(app).commands)
    found |= {f"serve {name}": command for name, command in found.pop("serve").commands.items()}
    opening = "# Commands\n\n`make docs` writes this page from the command line's own help.\n"
    return opening + "".join(f"\n## `stealthrl {name}`\n\n{''.join(_command(each))}" for name, each in found.items())


def _command(command: Any) -> Iterator[str]:
    about, _, example = inspect.cleandoc(command.help).partition("Example: ")
    yield f"{about}```sh\n{example}\n```\n\n| Option | Meaning |\n| --- | --- |\n"
    for each in command.params:
        flag = each.opts[0] if each.param_type_name == "option" else ""
        usage = f"{flag} {each.metavar or ''}".strip()
        yield f"| `{usage}` | {each.help} |\n"


PAGES = {"keys.md": keys, "commands.md": commands}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
