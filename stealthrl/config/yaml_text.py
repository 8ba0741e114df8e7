"""YAML as people type it."""

from typing import Any

import yaml

from stealthrl.errors import UserError


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so that `1e-4` can be a number and `no` a word."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = (
            " It holds a tab or a no-break space, where YAML needs plain spaces." if set(text) & set("\t\xa0") else ""
        )
        raise UserError(f"{origin}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.") from None
