"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from serving.contract import whole_number


def count_option(description: str, *names: str) -> Any:
    """An option for a whole number, which may be typed as `1e6`, `1_000_000` or `200k`."""

    def parse(text: str) -> int:
        try:
            return whole_number(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(*names, help=description, parser=parse, metavar="N")


Home = Annotated[
    Path | None,
    typer.Option(help="Where runs and models are kept. Default: $DQN_HOME, else ./artifacts."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")]
