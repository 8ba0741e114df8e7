"""A module that the user's detector imports from beside it."""


def share_of(letter, text):
    return text.count(letter) / len(text)
