"""A reward term of your own. From the checkout's root:

stealthrl train --set reward.custom=examples.keep_length:reward --set trainer.max_steps=1
"""


def reward(sources: list[str], rewrites: list[str]) -> list[float]:
    """What is added to each rewrite's reward: 0 if it has as many words as its source, and down to -0.5."""
    lengths = [(len(source.split()), len(rewrite.split())) for source, rewrite in zip(sources, rewrites, strict=True)]
    return [-0.5 * min(abs(new - old) / old, 1) for old, new in lengths]
