"""The options of the commands that end at the gate."""

from typing import Annotated

import typer

from pipeline.cli.options import count_option

BUDGET_HELP = "The most episodes that a side plays at the gate. It stops early. Default: 5,000."

Name = Annotated[
    str | None, typer.Option(help="The name to serve it under. Default: its environment's.")
]
Rivals = Annotated[
    list[str] | None,
    typer.Option(
        "--against",
        metavar="NAME|MODEL_DIR|module:function",
        help="It must also be no worse than this served name, model or rule.",
    ),
]
MinScore = Annotated[
    float | None, typer.Option(metavar="X", help="It must also be shown to score at least this.")
]
Workers = Annotated[int | None, count_option("Processes that play. Default: one for each core.")]
