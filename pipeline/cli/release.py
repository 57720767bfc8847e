from dataclasses import asdict
from typing import Annotated

import typer

from dqn_core.files import home_dir
from pipeline.cli import output
from pipeline.cli.options import Home, Json
from serving.registry import Registry


def command(
    name: Annotated[str, typer.Argument(help="The name that a rollback holds.")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Let new models go live again after a rollback."""
    change = Registry(home_dir(home)).release(name)
    output.show(asdict(change), as_json, str(change))
