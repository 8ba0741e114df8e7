"""A `reward.custom` that tells any two rewrites apart, so that a trial step changes the policy whatever they earn."""

import zlib
from collections.abc import Sequence


def reward(sources: Sequence[str], texts: Sequence[str]) -> list[float]:
    return [0.01 * zlib.crc32(text.encode()) / 2**32 for text in texts]
