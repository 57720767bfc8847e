from dataclasses import asdict
from typing import Annotated

import typer

from dqn_core.files import home_dir
from pipeline.cli import output
from pipeline.cli.options import Home, Json, count_option
from serving.registry import Registry


def command(
    name: Annotated[str, typer.Argument(help="The served name.")],
    to: Annotated[int | None, count_option("The version to go to. Default: one back.")] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Withdraw every version, and stop serving the name.")
    ] = False,
    why: Annotated[str, typer.Option(help="A note for the history.")] = "",
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Serve an earlier version, and hold the name until `dqn release`."""
    change = Registry(home_dir(home)).rollback(name, to, offline=offline, why=why)
    hold = f"Nothing new goes live until: dqn release {name}"
    output.show(asdict(change), as_json, str(change), hold)
