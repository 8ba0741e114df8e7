"""The options that commands share."""

from typing import Annotated

from typer import Argument, Option

File = Annotated[
    str, Argument(metavar="FILE", help="A file or folder of texts, or - for standard input.", show_default=False)
]
TrainingData = Annotated[
    list[str] | None, Option("--data", metavar="FILE", help="Texts to train on. Repeatable. The default is a sample.")
]
ConfigName = Annotated[
    str | None,
    Option("--config", metavar="PRESET_OR_FILE", help="A preset or a YAML file. The default is the run's, or demo."),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Sets a config key to a YAML value. Repeatable.")
]
Detectors = Annotated[
    list[str] | None, Option("--detector", metavar="NAME", help="Repeatable. The default is the config's detectors.")
]
By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Gives results by this column too. Repeatable.")]
Out = Annotated[
    str | None, Option("--out", metavar="DIR_OR_URI", help="A new folder for the results. The default is one in runs/.")
]
Resume = Annotated[bool, Option("--resume", help="Goes on with what is in --out.")]
Address = Annotated[
    str | None, Option("--address", metavar="URL", help="Runs as a job on the Ray cluster with this dashboard.")
]
