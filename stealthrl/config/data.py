"""The config keys that say how the user's files are read, and which of their rows are used."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_serializer, field_validator, model_validator

from stealthrl.config.section import Section

Label = Literal["human", "ai"]
Role = Literal[
    "text", "label", "group", "id", "document", "domain", "generator", "method", "source", "score", "detector"
]


class FileConfig(Section):
    encoding: str | None = None
    """The encoding of the data files. Null detects it"""
    format: Literal["auto", "json", "table", "text"] = "auto"
    """The format of a text file. `auto` detects it from the name and the first lines"""
    text_per: Literal["file", "paragraph", "line"] = "file"
    """How much of a plain text file is one text"""
    sheet: str | None = None
    """The sheet to read, in a workbook that has several"""
    quotes: bool | Literal["auto"] = "auto"
    """With false, a quotation mark in a table is a character like any other. `auto` is true, but refuses a quoted cell
    that seems to hold several rows"""
    decimal: Literal["auto", "comma", "point"] = "auto"
    """The decimal mark of a table's numbers"""
    columns: dict[Role, str | None] = {}
    """The column for each role, such as `{text: Answer}`. Null says that there is none"""
    labels: dict[str, Label] = {}
    """What the values of the label column mean, such as `{0: human, 1: ai}`"""
    groups: dict[str, str] = {}
    """What the values of the group column mean, such as `{L1: native, L2: esl}`"""
    label: Label | None = None
    """The label of every row that has none"""
    group: str | None = None
    """The group of every row that has none"""
    skip_bad_rows: bool = False
    """Skips bad rows and empty texts with a warning"""

    def given(self) -> dict[str, Any]:
        """The keys that the user set. If all are listed, as in a stored config, those that differ from the default."""
        lists_all = self.model_fields_set == set(FileConfig.model_fields)
        return self.model_dump(exclude_unset=True, exclude_defaults=lists_all)


class DataConfig(FileConfig):
    files: dict[str, FileConfig] = {}
    """Overrides of the keys above for single files, by their names in the command. Null removes a file's"""
    human_sources: bool = True
    """Trains on human rows that have a group"""
    allow_sample: bool = True
    """Uses the bundled passages when there is no `--data`"""
    flagged_only: bool = False
    """Trains and validates only on texts that a detector flags before rewriting, and on human sources"""
    max_sources: PositiveInt | None = None
    """Trains on at most this many sources, counted after chunking, and drawn from each group in proportion"""

    @field_validator("files", mode="before")
    @classmethod
    def _without_removed(cls, files: Any) -> Any:
        return {name: own for name, own in files.items() if own is not None} if isinstance(files, dict) else files

    @field_serializer("files")
    def _as_given(self, files: dict[str, FileConfig]) -> dict[str, dict[str, Any]]:
        return {name: own.given() for name, own in files.items()}


READING_KEYS = (*FileConfig.model_fields, "files")  # They describe the files, not the experiment.


class PrepareConfig(Section):
    min_words: PositiveInt = 60
    """The fewest words of a passage"""
    max_words: PositiveInt = 120
    """The most words of a passage"""
    passages_per_text: PositiveInt = 6
    """The most passages from one text, so that no single writer dominates a result"""
    skip_words: Annotated[int, Field(ge=0)] = 0
    """Leaves out the sentences that hold a text's first words, for AI texts that continue a human opening"""
    calibration_share: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The share of the documents for calibration. Only their human passages are written"""
    test_share: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The share of the documents for testing. The rest are for training"""
    match_lengths: bool = True
    """Keeps as many passages of each length for both labels, and for every writer group"""

    @property
    def training_share(self) -> float:
        return round(1 - self.test_share - self.calibration_share, 9)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words must not be above max_words")
        if self.training_share < 0:
            raise ValueError("test_share and calibration_share must not add up to more than 1")
        return self
