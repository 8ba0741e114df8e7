"""Counts in messages."""


def counted(count: int, one: str, many: str | None = None) -> str:
    """As in "1 row" and "1,200 rows". Give `many` for another ending, or with a verb: "row is", "rows are"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"
