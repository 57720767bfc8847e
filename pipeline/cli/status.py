from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.table import Table

from pipeline.cli import output, remote
from pipeline.cli.options import Home, Json, count_option
from pipeline.release.status import (
    MAX_AGE_HOURS,
    MAX_REFUSALS,
    ModelStatus,
    RunStatus,
    Status,
    status,
)
from trainer.runs.folder import UNFINISHED

MARKS = ("forced", "estimated", "withdrawn", "pruned", "lost")


def command(
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Also ask what this server has loaded.")
    ] = None,
    tls: remote.UseTls = False,
    ca_file: Annotated[
        Path | None,
        typer.Option(
            "--ca-file", "--tls-ca", help="Use TLS, and trust the authority in this PEM file."
        ),
    ] = None,
    tls_cert: remote.TlsCert = None,
    tls_key: remote.TlsKey = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Verify every file, and exit with 1 if there is a problem."),
    ] = False,
    max_age: Annotated[
        float, typer.Option(metavar="HOURS", help="No successful run in this long is a problem.")
    ] = MAX_AGE_HOURS,
    max_refusals: Annotated[
        int, count_option("This many refusals in a row are a problem.")
    ] = MAX_REFUSALS,
    last: Annotated[int, count_option("The rows of each table. --json has them all.")] = 10,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show the runs, what is live and why, and the history."""
    found = status(
        home,
        server=server,
        tls=ca_file or tls,
        certificate=remote.certificate(tls_cert, tls_key),
        verify=check,
        max_age_hours=max_age,
        max_refusals=max_refusals,
    )
    output.show(vars(found), as_json, *_describe(found, max(last, 1)))
    if check and found.problems:
        raise typer.Exit(1)


def _describe(found: Status, last: int) -> Iterator[RenderableType]:
    yield f"Home: {found.home}"
    if found.serving_root != str(found.home / "models"):
        yield f"TF Serving is told to look in {found.serving_root}. `dqn init` can change that."
    if not (found.models or found.damage):
        yield "Nothing has been published."
    for model in found.models:
        yield f"\n{model.name}: {_headline(model)}\n{model.reason}"
        yield from _table(
            ("version", "published (UTC)", "score", "episodes", "model", "notes"),
            _version_rows(model, last),
        )
    yield from _table(
        ("run", "updated (UTC)", "steps", "score", "outcome"),
        [
            (run.run_id, run.updated, run.steps, _score(run), _outcome(run))
            for run in found.runs[-last:]
        ],
    )
    yield from _table(
        ("history (UTC)", "name", "action", "version", "reason"),
        [(e.time, e.name, e.action, e.version, e.reason) for e in found.history[-last:]],
    )
    for problem in found.problems:
        yield f"\nProblem: {problem}"
    if found.damage:
        yield f"\nTo mend the damage: {output.command_line('repair', '--home', found.home)}"


def _headline(model: ModelStatus) -> str:
    parts = [f"version {model.version} is live" if model.version else "no version is live"]
    if model.server_states is not None:
        parts.append(f"the server has loaded {model.loaded or 'none'}")
    if model.held:
        parts.append(f"held until `dqn release {model.name}`")
    return "; ".join(parts)


def _score(run: RunStatus) -> str:
    if run.score_from == "evaluation":
        return _cell(run.score)
    if run.estimate is not None:
        return f"none; estimated {_cell(run.estimate)}"
    return "" if run.score is None else f"{_cell(run.score)} in training"


def _outcome(run: RunStatus) -> str:
    """The gate's reasons are in the history already."""
    said = run.detail and run.outcome in UNFINISHED
    return f"{run.outcome}: {run.detail}" if said else run.outcome


def _version_rows(model: ModelStatus, last: int) -> list[tuple[object, ...]]:
    roles = {"live": model.version, "reference": model.reference, "next rollback": model.previous}
    shown = {*roles.values(), *(each.version for each in model.versions[-last:])}
    rows: list[tuple[object, ...]] = []
    for each in model.versions:
        if each.version in shown:
            notes = [role for role, version in roles.items() if version == each.version]
            notes += [mark for mark in MARKS if getattr(each, mark)]
            rows.append(
                (
                    each.version,
                    each.published,
                    each.score,
                    each.games,
                    each.model_id,
                    ", ".join(notes),
                )
            )
    return rows


def _table(headers: Sequence[str], rows: list[tuple[object, ...]]) -> Iterator[RenderableType]:
    if rows:
        table = Table(box=None, pad_edge=False)
        for header in headers:
            table.add_column(header, overflow="fold", no_wrap=header != headers[-1])
        for row in rows:
            table.add_row(*map(_cell, row))
        yield from ("", table)


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
        case float():
            return f"{value:,.2f}"
    return str(value)
