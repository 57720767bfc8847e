"""dqn report"""

from typing import Annotated

import typer

from pipeline.cli import output
from pipeline.cli.options import Home, Json


def command(
    context: typer.Context,
    evaluations: Annotated[
        list[str],
        typer.Argument(
            metavar="EVALUATION_DIR...",
            help="Folders or URLs that `dqn evaluate` wrote. The first is the baseline.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    videos: Annotated[bool, typer.Option(help="Film one model's best and worst episode.")] = True,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write the HTML report of one evaluation, or compare several."""
    from pipeline.report import write_report

    report = write_report(evaluations, out, videos, beam_args=context.obj)
    lines = []
    for pair in report.summary.pairs if len(report.summary.pairs) <= 10 else ():
        ends = pair.difference.ci95
        interval = "95% interval {:+,.2f} to {:+,.2f}".format(*ends) if ends else "no interval"
        lines.append(
            f"{pair.model} against {pair.baseline}: {pair.difference.value:+,.2f} ({interval})"
        )
    files = {"report": report.html, "summary": report.summary_file, "csv": report.csv}
    result = report.summary.model_dump(exclude={"format_version"}) | files
    output.show(result, as_json, *lines, *report.remarks, f"Report: {report.html}")
