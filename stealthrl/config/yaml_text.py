"""Parses the YAML of config files and of `--set`. Scalars stay text, for the schema to type."""

from typing import Any

import yaml

from stealthrl.errors import UserError

_MAX_ALIASED_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Types only nulls, so that `1e-4` can be a number and `no` a word. Refuses repeated keys and alias bombs."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node, int] = {}  # The values in each finished node, with its aliases expanded.
        self._written = self._aliased = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._written + self._aliased
        node: Any = super().compose_node(parent, index)
        if is_alias:
            self._aliased += self._sizes.get(node, _MAX_ALIASED_VALUES + 1)  # An unfinished node holds itself.
            if self._aliased > _MAX_ALIASED_VALUES:
                problem = f"its aliases expand to over {_MAX_ALIASED_VALUES:,} values"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        else:
            self._written += 1
            self._sizes[node] = self._written + self._aliased - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        has_odd_space = "\t" in text or "\xa0" in text
        hint = " It holds a tab or a no-break space, where YAML needs plain spaces." if has_odd_space else ""
        raise UserError(f"{origin}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.") from None


def parse_value(text: str, origin: str) -> Any:
    """A value from the command line. It is YAML, but unquoted text stays whole, with any `#` and line breaks."""
    typed = text.strip().encode(errors="surrogateescape").decode(errors="replace")  # As an ASCII locale leaves accents.
    value = typed if typed.startswith("#") else parse_yaml(typed, origin)
    if not isinstance(value, str) or typed.startswith(("|", ">")):
        return value
    if not typed.startswith(('"', "'")):
        return typed.removesuffix("\n...")  # PyYAML ends a lone value so.
    if not typed.endswith(typed[0]):
        raise UserError(f"{origin} has text after its closing quote. Put quotes around the whole value.")
    return value
