"""What is live and why, what the runs did, and whether someone should look."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_core.errors import BadInput, Damaged, DqnError
from dqn_core.files import home_dir
from pipeline.release import results
from serving import upkeep
from serving.history import Event, History, Lineage
from serving.registry import Registry
from trainer.runs.folder import Run

if TYPE_CHECKING:
    from serving.client.line import Certificate, Tls
    from serving.client.replicas import States

MAX_AGE_HOURS = 72
MAX_REFUSALS = 3

# The state of each version of one name, at each address of a server.
ByAddress = dict[str, dict[int, str]]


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
    score: float | None = None
    score_from: str | None = None
    """`evaluation`, or `training` where the model has had no evaluation."""
    estimate: float | None = None
    """From logs, which is no score."""


@dataclass(frozen=True)
class VersionStatus:
    version: int
    model_id: str | None
    published: datetime
    forced: bool
    withdrawn: bool
    pruned: bool
    lost: bool
    estimated: bool
    score: float | None
    """The mean of its episodes at the gate, of which there were `games`."""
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
    """The version that answers at the server, if one was asked. Of several, one that lags."""
    server_states: dict[int, str] | None


@dataclass(frozen=True)
class Status:
    home: Path
    serving_root: str
    runs: list[RunStatus]
    models: list[ModelStatus]
    history: tuple[Event, ...]
    problems: list[str]
    damage: list[str]
    """Those of the `problems` that are for `dqn repair`."""


def status(
    home: Path | str | None = None,
    *,
    server: str | None = None,
    tls: Tls = False,
    certificate: Certificate | None = None,
    verify: bool = False,
    max_age_hours: float = MAX_AGE_HOURS,
    max_refusals: int = MAX_REFUSALS,
) -> Status:
    """Look at a home, and at the `server` (HOST:PORT) that should be serving it.

    `verify` reads every file for damage, and not only the registry and the live versions.
    """
    if not (0 < max_age_hours < 1e9 and max_refusals > 0):
        raise BadInput("The limits on a success's age and on refusals must be above 0.")
    home = home_dir(home)
    registry = Registry(home)
    history, pins = History(serving_root=str(registry.dir)), {}
    with suppress(Damaged, OSError):  # which is named below
        history = registry.read()
    lineages = dict(sorted(history.lineages().items()))
    try:
        pins = registry.pins()
    except Damaged, OSError:
        pins = {name: live for name, live in history.pins().items() if live}
    folders = Run.all(home)
    runs = sorted(map(_run_status, folders), key=lambda run: run.updated or datetime.now(UTC))
    problems = list(_stale(results.last_success(folders, history), max_age_hours))
    replicas: dict[str, States] = {}
    if server:
        replicas, silent = _ask(server, tls, certificate, list(lineages))
        problems += silent
    models = []
    for name, lineage in lineages.items():
        states = {address: answer[name] for address, answer in replicas.items()}
        models.append(_model_status(registry, lineage, pins.get(name), states))
        problems += _model_problems(lineage, pins.get(name), states, max_refusals)
    if verify:
        from pipeline.release import repair

        damage = repair.damage(home)
    else:
        damage = [run.detail for run in runs if run.outcome == "damaged"]
        damage += upkeep.damage(registry, every_version=False)
    problems += damage
    return Status(home, history.serving_root, runs, models, history.events, problems, damage)


def _run_status(run: Run) -> RunStatus:
    try:
        state = run.state()
    except (BadInput, OSError) as error:
        return RunStatus(run.id, "damaged", str(error))
    fields = state.model_dump(include=set(RunStatus.__dataclass_fields__))
    if state.outcome == "running" and not run.in_progress():
        fields["outcome"] = "killed"
    if (mean := results.evaluated_mean(run)) is not None:
        fields |= {"score": mean, "score_from": "evaluation"}
    elif state.score is not None:
        fields["score_from"] = "training"
    return RunStatus(run.id, **fields, estimate=results.estimated_mean(run))


def _model_status(
    registry: Registry, lineage: Lineage, pinned: int | None, states: ByAddress
) -> ModelStatus:
    scores, on_disk = lineage.latest_scores(), registry.on_disk(lineage.name)
    shown = min(states.values(), key=lambda one: _loaded(one) == pinned, default=None)
    versions = [
        VersionStatus(
            version,
            event.model_id,
            event.time,
            event.forced,
            version in lineage.withdrawn,
            version not in on_disk,
            version in lineage.lost,
            event.estimated,
            *scores.get(version, (None, 0)),
        )
        for version, event in lineage.published.items()
    ]
    previous = None
    with suppress(OSError):
        previous = registry.previous(lineage)
    return ModelStatus(
        name=lineage.name,
        version=pinned,
        reason=lineage.why_live,
        held=lineage.held,
        reference=next(iter(lineage.references(on_disk, lineage.simulator)), None),
        previous=previous,
        refusals=lineage.refusals,
        versions=versions,
        loaded=_loaded(shown or {}),
        server_states=shown,
    )


def _loaded(states: dict[int, str]) -> int | None:
    return max((version for version in states if states[version] == "AVAILABLE"), default=None)


def _stale(success: datetime | None, max_age_hours: float) -> Iterator[str]:
    if not success:
        yield "No run has succeeded yet."
    elif datetime.now(UTC) - success > timedelta(hours=max_age_hours):
        yield (
            f"No run has succeeded in {max_age_hours:g} hours. "
            f"The last did at {success:%Y-%m-%d %H:%M} UTC."
        )


def _model_problems(
    lineage: Lineage, pinned: int | None, states: ByAddress, max_refusals: int
) -> Iterator[str]:
    name, refusals = lineage.name, lineage.refusals
    if refusals >= max_refusals:
        last = next(event for event in reversed(lineage.events) if event.action == "refuse")
        yield f"The gate has refused {refusals} in a row for {name}. The last: {last.reason}"
    for address, known in states.items():
        if _loaded(known) != pinned:
            yield (
                f"The server at {address} answers for {name} with version "
                f"{_loaded(known) or 'none'}, but the live one is {pinned or 'none'} "
                f"({known.get(pinned or 0, 'unknown to it')})."
            )


def _ask(
    server: str, tls: Tls, certificate: Certificate | None, names: list[str]
) -> tuple[dict[str, States], list[str]]:
    """What each address of the server says of these names, and why the others say nothing."""
    from serving.client import states_by_address

    try:
        answers = states_by_address(server, names, tls=tls, certificate=certificate)
    except BadInput:
        raise
    except DqnError as error:
        return {}, [str(error)]
    silent = {address: one for address, one in answers.items() if isinstance(one, DqnError)}
    heard = {address: one for address, one in answers.items() if not isinstance(one, DqnError)}
    return heard, [f"{address}: {error}" for address, error in silent.items()]
