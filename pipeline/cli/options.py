"""Options that several commands take."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from dqn_core.errors import BadInput
from dqn_core.records import whole_number


def count_option(description: str, *names: str) -> Any:
    """An option for a whole number, which may be typed as `1e6`, `1_000_000` or `200k`."""

    def parse(text: str) -> int:
        try:
            return whole_number(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(*names, help=description, parser=parse, metavar="N")


def assigned(assignments: list[str] | None, option: str = "--set") -> dict[str, Any]:
    """The values of `--set KEY=VALUE`, each of which is TOML or a bare word."""
    values = {}
    for text in assignments or []:
        key, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"{option} takes KEY=VALUE, not {text!r}.")
        if key in values:
            raise BadInput(f"{option} {key} is given twice.")
        try:
            values[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = value.strip()
    return values


Home = Annotated[
    Path | None,
    typer.Option(help="Where runs and models are kept. Default: $DQN_HOME, else ./artifacts."),
]
EnvArgs = Annotated[
    list[str] | None,
    typer.Option(
        "--env-arg", metavar="KEY=VALUE", help="An argument for the environment's constructor."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")]
