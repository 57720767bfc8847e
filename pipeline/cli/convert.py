"""`dqn convert`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json


def command(
    model_dir: Annotated[Path, typer.Argument(help="An exported model's folder.")],
    out: Annotated[Path, typer.Option(help="The file to write: FILE.onnx or FILE.tflite.")],
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX or TFLite, after checking that it answers alike."""
    from pipeline.convert import convert

    converted = convert(model_dir, out)
    output.show(asdict(converted), as_json, str(converted))
