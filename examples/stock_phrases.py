"""A detector of your own. From the checkout's root:

stealthrl score stealthrl/data/sample.jsonl --detector python:examples.stock_phrases:detect
"""

import re

_STOCK_PHRASE = re.compile(r"\b(additionally|crucial|furthermore|however|in conclusion|moreover|overall)\b", re.I)


def detect(texts: list[str]) -> list[float]:
    """Each text's log-odds of AI. This one adds 2 for every stock phrase in a hundred words."""
    return [2 * 100 * len(_STOCK_PHRASE.findall(text)) / len(text.split()) - 1 for text in texts]
