"""Detectors and rewards as a user would write them."""

import math


def length(texts):
    print("Users print things.")
    return [len(text) / 100 for text in texts]


def certain(texts):
    return [1.0 if "AI" in text else 0.25 for text in texts]


def touchy(texts):
    if any("raise" in text for text in texts):
        raise RuntimeError("touched")
    return [math.nan if "nan" in text else 1.0 for text in texts]


def too_few(texts):
    return []


def share_of_e(sources, texts):
    return [text.count("e") / max(1, len(text)) for text in texts]


def broken(sources, texts):
    raise RuntimeError("always")


def broken_device(texts):
    import torch

    raise torch.AcceleratorError("device-side assert triggered")


def batch_size_and_length(texts):
    return [100 * len(texts) + len(text) for text in texts]


def last_number(texts):
    """A text's last word is its score, if that is a number."""
    return [float(word) if (word := (text.split() or [""])[-1]).isdecimal() else -1.0 for text in texts]


SERVER = {}


def served_yes_or_no(texts):
    return [text.count("e") > SERVER["shift"] for text in texts]


def served(texts):
    SERVER["asked"] += len(texts)
    return [SERVER["weight"] * text.count("e") + SERVER["shift"] for text in texts]


def exits(texts):
    raise SystemExit("the licence is missing")
