"""Typing errors, to teach a detector that they do not make a text human, and to test whether it knows."""

import random

import regex

_WORD = regex.compile(r"\p{L}{4,}")


def with_typos(text: str, share: float, seed: int) -> str:
    """In that share of the longer words, and at least one, a letter is dropped, doubled or swapped with the next."""
    chance, found = random.Random(seed), list(_WORD.finditer(text))
    chosen = {word.start() for word in chance.sample(found, min(len(found), max(1, round(share * len(found)))))}

    def mistyped(word: str) -> str:
        at = chance.randrange(1, len(word) - 1)
        one, other = word[at], word[at + 1]
        slips = [other, one + one + other, *([other + one] if one != other else [])]
        return word[:at] + chance.choice(slips) + word[at + 2 :]

    return _WORD.sub(lambda word: mistyped(word[0]) if word.start() in chosen else word[0], text)
