"""Common names for columns and labels. Names are compared without case, spaces or punctuation."""

import re
import unicodedata
from typing import get_args

from stealthrl.config.data import Label, Role

TEXT = ("essay", "content", "generation", "fulltext", "essaytext", "passage", "body")

# Yes/no columns, and the label or group that a yes stands for.
LABEL_FLAGS: dict[str, Label] = {
    **dict.fromkeys(("isai", "ai", "generated", "isgenerated", "aigenerated", "isaigenerated"), "ai"),
    **dict.fromkeys(("machine", "ismachine", "machinegenerated"), "ai"),
    **dict.fromkeys(("ishuman", "human", "humanwritten"), "human"),
}
GROUP_FLAGS = {
    **dict.fromkeys(("isesl", "esl", "ell", "isell", "ellstatus", "nonnative", "isnonnative"), "esl"),
    **dict.fromkeys(("native", "isnative", "nativespeaker"), "native"),
}
GROUP_WORDS = {"esl": "esl", "nonnative": "esl", "native": "native"}
LABEL_WORDS: dict[str, Label] = {
    **dict.fromkeys(("human", "humanwritten", "humangenerated"), "human"),
    **dict.fromkeys(("ai", "machine", "generated", "llm", "aigenerated", "aiwritten", "machinegenerated"), "ai"),
}

# The columns of the public sets that hold a human text and the AI texts for the same prompt in one row.
PAIRED = ("human_answers", "chatgpt_answers", "human_text", "machine_text", "ai_text", "original", "sampled")

ROLES: tuple[str, ...] = get_args(Role)
ONLY_ONCE = {*ROLES, "faithful", "strict"} - {"source", "generator"}  # Columns that a row must not repeat.

_NOT_A_LETTER = re.compile(r"[\W_]+")


def compact(name: str) -> str:
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name)).lower()


# A table's header has a main column, and usually some of the others, whose names are rare as cell values.
MAIN_COLUMNS = {"text", "score", *TEXT, *map(compact, PAIRED)}
OTHER_COLUMNS = {*ROLES, "isai", "ishuman", "isesl"} - MAIN_COLUMNS
