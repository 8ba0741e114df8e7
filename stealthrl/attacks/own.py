"""The user's own attack: a function from texts to texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from stealthrl.attacks.edits import Effect
from stealthrl.errors import RunError, UserError, brief, one_line
from stealthrl.limits import MAX_TEXT_CHARACTERS
from stealthrl.messages import counted
from stealthrl.scoring.user_code import is_reordered, load_callable, was_shuffled

Rewriter = Callable[[list[str]], Any]


@dataclass(frozen=True)
class OwnAttack:
    name: str
    given: Rewriter | None = None  # Without it, the name says what to import.

    @classmethod
    def named(cls, name: str) -> Self:
        if name.count(":") != 2:
            raise UserError(f"'{name}' must have the form python:module:callable.")
        return cls(name)

    @property
    def target(self) -> str | None:
        return None if self.given else self.name.removeprefix("python:")

    @cached_property
    def _function(self) -> Rewriter:
        return self.given or load_callable(str(self.target))

    def effect(self) -> Effect | None:
        """What the function declares with its attribute `keeps_meaning`, if it has one."""
        declared = getattr(self._function, "keeps_meaning", None)
        if not isinstance(declared, bool | None):
            raise UserError(f"The keeps_meaning of '{self.name}' must be True or False, not {brief(declared)}.")
        return None if declared is None else Effect.BLEMISHED if declared else Effect.ALTERED

    def __call__(self, texts: Sequence[str]) -> list[str]:
        function, handed = self._function, list(texts)
        try:
            returned = function(handed)
            is_sequence = hasattr(returned, "__iter__") and not isinstance(returned, str | bytes | dict | set)
            rewrites: list[Any] = list(returned) if is_sequence and getattr(returned, "ndim", 1) == 1 else [None]
        except (Exception, SystemExit) as error:
            raise RunError(f"The method '{self.name}' failed. {one_line(error)}") from error
        if not all(isinstance(each, str) for each in rewrites):
            raise RunError(f"The method '{self.name}' must return a list of texts, and returned {brief(returned)}.")
        if len(rewrites) != len(texts):
            raise RunError(f"The method '{self.name}' returned {counted(len(rewrites), 'text')} for {len(texts):,}.")
        if is_reordered(returned) or was_shuffled(handed, texts):
            raise RunError(f"The method '{self.name}' reordered its texts, so no rewrite can be matched to its source.")
        if max(map(len, rewrites), default=0) > MAX_TEXT_CHARACTERS:
            raise RunError(f"The method '{self.name}' returned a text of over {MAX_TEXT_CHARACTERS:,} characters.")
        return [str(each).encode(errors="replace").decode() for each in rewrites]  # A lone surrogate cannot be stored.
