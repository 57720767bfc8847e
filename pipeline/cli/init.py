from typing import Annotated

import typer

from dqn_core.files import home_dir
from pipeline.cli import output
from pipeline.cli.options import Home, Json
from serving.registry import Registry


def command(
    serving_root: Annotated[
        str | None, typer.Option(help="HOME/models as TF Serving sees it. It is remembered.")
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write models.config from the history: for a new home, a moved one or a lost file."""
    registry = Registry(home_dir(home))
    root = registry.init(serving_root)
    result = {"config": registry.config_file, "serving_root": root, "live": registry.pins()}
    output.show(result, as_json, f"Wrote {registry.config_file}, for a server that sees {root}.")
