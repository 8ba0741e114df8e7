"""What every part of the config has in common."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, field_validator

_WITH_EXPONENT = re.compile(r"\d+(\.\d+)?[eE]\+?\d+")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _whole_numbers_may_have_an_exponent(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            if isinstance(value, str) and _WITH_EXPONENT.fullmatch(value):
                return validate(float(value))
            raise
