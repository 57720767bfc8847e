"""What is live and why, what the runs did, and whether someone should look."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import home_dir
from serving.history import Event, Lineage
from serving.registry import Registry
from trainer.runs.folder import Run

if TYPE_CHECKING:
    from serving.client import Tls

MAX_AGE_HOURS = 72
MAX_REFUSALS = 3


@dataclass(frozen=True)
class RunStatus:
    run_id: str
    outcome: str
    """A run's own outcome, or `killed`, or `damaged`."""
    detail: str
    updated: datetime | None = None
    env: str | None = None
    steps: int | None = None
    target_steps: int | None = None
    continued_from: str | None = None


@dataclass(frozen=True)
class VersionStatus:
    version: int
    model_id: str | None
    published: datetime
    forced: bool
    withdrawn: bool
    pruned: bool
    score: float | None
    """The mean of its `games` at the gate."""
    games: int


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: int | None
    """The one that `models.config` pins."""
    reason: str
    held: bool
    reference: int | None
    previous: int | None
    """The version that a rollback would go to."""
    refusals: int
    versions: list[VersionStatus]
    loaded: int | None
    """The version that answers at the server, if one was asked."""
    server_states: dict[int, str] | None


@dataclass(frozen=True)
class Status:
    home: Path
    serving_root: str
    runs: list[RunStatus]
    models: list[ModelStatus]
    history: tuple[Event, ...]
    problems: list[str]


def status(
    home: Path | str | None = None,
    *,
    server: str | None = None,
    tls: "Tls" = False,
    max_age_hours: float = MAX_AGE_HOURS,
    max_refusals: int = MAX_REFUSALS,
) -> Status:
    """Look at a home, and at the `server` (HOST:PORT) that should be serving it."""
    if not (0 < max_age_hours < 1e9 and max_refusals > 0):
        raise BadInput("The limits on a success's age and on refusals must be above 0.")
    home = home_dir(home)
    registry = Registry(home)
    ledger, pins = registry.read(), registry.pins()
    lineages = ledger.lineages()
    runs = sorted(map(_run_status, Run.all(home)), key=lambda run: run.updated or datetime.now(UTC))
    problems = list(_run_problems(runs, max_age_hours))
    states = {}
    if server:
        try:
            states = _ask(server, tls, list(lineages))
        except BadInput:
            raise
        except DqnError as error:
            problems.append(str(error))
    models = []
    for name, lineage in sorted(lineages.items()):
        models.append(_model_status(registry, lineage, pins.get(name), states.get(name)))
        problems += _model_problems(registry, lineage, models[-1], max_refusals)
    return Status(home, ledger.serving_root, runs, models, ledger.events, problems)


def _run_status(run: Run) -> RunStatus:
    try:
        state = run.state()
    except BadInput as error:
        return RunStatus(run.id, "damaged", str(error))
    fields = state.model_dump(include=set(RunStatus.__dataclass_fields__))
    if state.outcome == "running" and not run.in_progress():
        fields["outcome"] = "killed"
    return RunStatus(run.id, **fields)


def _model_status(
    registry: Registry, lineage: Lineage, pinned: int | None, states: dict[int, str] | None
) -> ModelStatus:
    scores, on_disk = lineage.scores(), registry.on_disk(lineage.name)
    versions = [
        VersionStatus(
            version,
            event.model_id,
            event.time,
            event.forced,
            version in lineage.withdrawn,
            version not in on_disk,
            *scores.get(version, (None, 0)),
        )
        for version, event in lineage.published.items()
    ]
    return ModelStatus(
        name=lineage.name,
        version=pinned,
        reason=lineage.why_live,
        held=lineage.held,
        reference=registry.best(lineage),
        previous=registry.previous(lineage),
        refusals=lineage.refusals,
        versions=versions,
        loaded=max(
            (v for v, state in (states or {}).items() if state == "AVAILABLE"), default=None
        ),
        server_states=states,
    )


def _run_problems(runs: list[RunStatus], max_age_hours: float) -> Iterator[str]:
    successes = [run.updated for run in runs if run.outcome == "succeeded" and run.updated]
    if not successes:
        yield "No run has succeeded yet."
    elif datetime.now(UTC) - max(successes) > timedelta(hours=max_age_hours):
        yield (
            f"No run has succeeded in {max_age_hours:g} hours. "
            f"The last did at {max(successes):%Y-%m-%d %H:%M} UTC."
        )


def _model_problems(
    registry: Registry, lineage: Lineage, model: ModelStatus, max_refusals: int
) -> Iterator[str]:
    name = model.name
    if model.refusals >= max_refusals:
        last = next(event for event in reversed(lineage.events) if event.action == "refuse")
        yield f"The gate has refused {model.refusals} in a row for {name}. The last: {last.reason}"
    if model.version != lineage.live:
        yield (
            f"models.config pins version {model.version} of {name}, but the history says "
            f"{lineage.live}. `dqn init` writes it again."
        )
    elif lineage.live and not registry.is_intact(lineage, lineage.live):
        yield f"The files of {name}'s live version {lineage.live} are missing or damaged."
    if model.server_states is not None and model.loaded != model.version:
        state = model.server_states.get(model.version or 0, "unknown to it")
        yield (
            f"The server answers for {name} with version {model.loaded or 'none'}, but the live "
            f"one is {model.version or 'none'} ({state})."
        )


def _ask(server: str, tls: "Tls", names: Sequence[str]) -> dict[str, dict[int, str]]:
    """The state of each version that the server knows, by name."""
    from serving.client import Client, ServerError

    states = {}
    # With nothing published, any name will show whether the server is there.
    for name in names or ["any"]:
        with Client(name, server, tls=tls, timeout=10) as client:
            try:
                states[name] = client.status()
            except ServerError as error:
                if error.code.name != "NOT_FOUND":
                    raise
                states[name] = {}
    return states
