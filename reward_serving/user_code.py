"""Finds the user's own `module:callable`."""

import importlib
import importlib.util
import modulefinder
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stealthrl.errors import UserError, one_line


def load_callable(target: str) -> Callable[..., Any]:
    module, _, attribute = target.partition(":")
    _search_working_folder()
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UserError(f"Cannot load '{target}'. {one_line(error)}") from None
    if not callable(found):
        raise UserError(f"'{target}' is not callable.")
    return found


def source_files(target: str) -> dict[Path, Path]:
    """The module, or its whole package, and what it imports from beside it: each file by its path on `sys.path`."""
    module = target.partition(":")[0]
    top = module.partition(".")[0]
    _search_working_folder()
    spec = importlib.util.find_spec(top) if top else None
    if spec is None:
        raise UserError(f"Cannot load '{target}': no module '{top}' is in the working folder or installed.")
    location = Path(next(iter(spec.submodule_search_locations or []), spec.origin or ""))
    root = location.parent
    files = {path for path in (location, *location.rglob("*")) if path.is_file()}
    if not is_installed(location):
        finder = modulefinder.ModuleFinder(path=[str(root)])
        for file in [path for path in files if path.suffix == ".py"]:
            try:
                finder.run_script(str(file))
            except SyntaxError as error:
                raise UserError(f"Cannot load '{target}'. {one_line(error)}") from None
            except (ImportError, AttributeError):
                continue  # It cannot follow a script's relative imports or a namespace package.
        files |= {Path(name) for found in finder.modules.values() if (name := vars(found)["__file__"])}
    relative = {path.relative_to(root): path for path in files}
    return {name: path for name, path in relative.items() if not any(map(_is_litter, name.parts))}


def is_installed(path: Path) -> bool:
    return any(path.is_relative_to(sysconfig.get_path(kind)) for kind in ("purelib", "platlib", "stdlib"))


def _is_litter(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".")


def _search_working_folder() -> None:
    # Python does this for `python -m`, but not for an installed command.
    if sys.path[0] != str(Path.cwd()):
        sys.path.insert(0, str(Path.cwd()))
