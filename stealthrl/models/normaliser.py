"""Undoes cheap disguises before a detector reads a text: invisible and look-alike characters, spacing and typography.

It is built from the parts of the `tokenizers` library, so that it can be saved inside a tokenizer.
"""

import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers

_INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cc}&&[^\s]]"
_TYPOGRAPHY = {
    "[\u2018-\u201b\u02bc\u2032]": "'",
    "[\u201c-\u201f]": '"',
    "[\u2014\u2015]": "--",
    "[\u2010-\u2013\u2212]": "-",
    "[\\s\u2800]+": " ",
}
_OWN_LETTER_SHARE = 0.1  # A letter that so many of the human texts have belongs to their language, and is no disguise.


def normaliser_for(human_texts: Iterable[str]) -> normalizers.Normalizer:
    """The normaliser for a detector of such texts. It spares their own letters, such as Russian's or Turkish's."""
    letters = [set(text.lower()) for text in human_texts]
    own = {letter for letter, count in Counter(chain(*letters)).items() if count >= _OWN_LETTER_SHARE * len(letters)}
    twins = {plain: [each for each in others if each.lower() not in own] for plain, others in _look_alikes().items()}
    return normalizers.Sequence(
        [
            _replace(_INVISIBLE, ""),
            _replace("\u00b4", "'"),  # It is typed for an apostrophe, and NFKC would make it a space with an accent.
            *(_replace(f"[{''.join(others)}]", plain) for plain, others in twins.items() if others),
            normalizers.NFKC(),
            *(_replace(pattern, plain) for pattern, plain in _TYPOGRAPHY.items()),
            normalizers.Strip(),
        ]
    )


def with_normaliser(tokenizer: Any, normaliser: normalizers.Normalizer) -> Any:
    """A copy of a transformers tokenizer that normalises first, also once it is saved and loaded again.

    It has the generic class, since one such as RoBERTa's rebuilds itself from its vocabulary and drops the normaliser.
    """
    from transformers import PreTrainedTokenizerFast

    if not tokenizer.is_fast:
        return tokenizer
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.normalizer = normalizers.Sequence([normaliser, *([backend.normalizer] if backend.normalizer else [])])
    kept = {key: getattr(tokenizer, key) for key in ("model_max_length", "model_input_names", "padding_side")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **kept, **tokenizer.special_tokens_map)


def normalises(tokenizer: Any) -> bool:
    return tokenizer.encode("\u201cit\u201d  i\u200bs") == tokenizer.encode('"it" is')


def _look_alikes() -> dict[str, list[str]]:
    """For each ASCII letter, the other letters that Unicode lists as confusable with it."""
    from confusable_homoglyphs.confusables import confusables_data  # It parses a large table, which few commands need.

    found = defaultdict(list)
    for plain in string.ascii_letters:
        for other in (each["c"] for each in confusables_data.get(plain, ())):
            # NFKC knows better what a styled letter is.
            if len(other) == 1 and other.isalpha() and not unicodedata.normalize("NFKC", other).isascii():
                found["I" if plain == "l" and other.isupper() else plain].append(other)  # Unicode lists I under l.
    return found


def _replace(pattern: str, plain: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), plain)
