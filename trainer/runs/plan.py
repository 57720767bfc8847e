"""Which run a request means, and with which settings. Quick, and changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dqn_core.errors import BadInput, Damaged
from dqn_core.files import home_dir
from dqn_core.progress import log
from dqn_core.records import digest, nest
from dqn_core.user_code import user_function
from serving.contract import Interface, env_slug
from trainer import envs
from trainer.networks import TORSOS
from trainer.runs.capacity import check_memory
from trainer.runs.folder import Run, heads
from trainer.settings import config
from trainer.settings.schema import REVISION, Settings
from trainer.states import StateLayout

if TYPE_CHECKING:
    from trainer.experience.logs import Log

LATEST = "latest"


@dataclass(frozen=True)
class Plan:
    run: Run
    settings: Settings
    interface: Interface
    parent: Run | None = None
    """The run whose last checkpoint this one starts from."""
    log: Log | None = None
    # Where the environments step, which changes nothing that is learnt.
    actors: int | None = None
    cluster: str | None = None

    @cached_property
    def layout(self) -> StateLayout:
        return StateLayout(self.interface, self.settings.network.downsample)

    @property
    def data(self) -> Path | None:
        return Path(self.settings.data.path) if self.log else None

    @property
    def simulated(self) -> bool:
        return self.settings.simulated

    @property
    def logged_slots(self) -> int:
        """What the log takes of the replay, at most."""
        return len(self.log) + len(self.log.starts) if self.log else 0


def plan(
    config_file: Path | str | None = None,
    *,
    home: Path | str | None = None,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    data: Path | str | None = None,
    preset: str | None = None,
    steps: int | float | None = None,
    target_score: float | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    continue_from: str | None = None,
    actors: int | None = None,
    cluster: str | None = None,
) -> Plan:
    """Settings come from the preset, then the file, then the other arguments.

    Without a file, an environment or a preset, those of the run that is named or continued apply.
    """
    home = home_dir(home)
    given = config.changes(overrides or {})
    options: config.Changes = {"env": env, "preset": preset, "steps": steps, "seed": seed}
    options |= {"target_score": target_score, "data.path": data and str(data)}
    options |= {f"{config.ENV_ARGS}.{name}": value for name, value in (env_args or {}).items()}
    for key, value in options.items():
        if value is not None and given.setdefault(key, value) != value:
            raise BadInput(f"The setting {key} is given twice: as {value} and as {given[key]}.")
    inherits = not (config_file or {"env", "preset", "data.path"} & given.keys())
    if config_file:
        given = config.read(Path(config_file).expanduser()) | given

    named = None if run_id is None else Run(home, run_id)
    parent = None if continue_from in (None, LATEST) else Run.find(home, str(continue_from))
    revision_is_given = "revision" in given
    candidates = heads(home) if continue_from == LATEST else []
    for source in filter(None, [named, parent, *candidates]):
        if inherits and source.exists():
            given = _inherited(source.settings(), given) | given
            break

    logged = _read_log(given)
    settings = config.resolve(given, logged.interface if logged else None)
    if "revision" not in given:
        earlier = _earlier_revisions(given, logged)
        settings = _of_stored_revision(home, settings, earlier, named, parent, candidates)
    if settings.revision < REVISION and not revision_is_given:
        log.info(
            f"Going on with revision {settings.revision} of the preset {settings.preset}, as "
            f"stored. To start anew with the current one, add --set revision={REVISION}."
        )
    if continue_from == LATEST and not (named and named.exists()):
        parent = _latest(candidates, settings)
        if not parent:
            log.info(
                "No earlier run has this environment, network and optimiser, "
                "so this one starts from scratch."
            )
        elif not named and _is_retry(parent, settings):
            named, parent = parent, None
    run = named or Run(home, _default_id(settings, parent))
    if run.exists():
        parent = _stored_parent(home, run, parent)

    interface = logged.interface if logged else describe(settings)
    planned = Plan(run, settings, interface, parent, logged, actors, cluster)
    check(planned)
    check_memory(planned)
    envs.check_actors(actors, cluster)
    if settings.network.torso not in TORSOS:
        user_function(settings.network.torso, "A torso")
    return planned


def describe(settings: Settings) -> Interface:
    env_args = settings.conditions.env_args
    return envs.describe(
        settings.env, settings.full_action_space, env_args, masks=settings.revision > 1
    )


def check(planned: Plan) -> None:
    """Refuse settings that contradict what is stored."""
    run, settings, parent = planned.run, planned.settings, planned.parent
    if run.exists():
        _check_same_run(planned)
    if not parent and settings.replay.warmup_steps > settings.steps:
        raise BadInput(
            f"replay.warmup_steps ({settings.replay.warmup_steps:,}) is more than "
            f"steps ({settings.steps:,}), so nothing would be learnt."
        )
    if parent and not (run.exists() and run.state().steps):
        if not (parent.exists() and parent.state().steps):
            raise BadInput(f"The run {parent.id} has no checkpoint to continue from.")
        if misfits := settings.misfits(parent.settings()) or _conflicts(planned, parent):
            raise BadInput(
                f"These settings cannot continue {parent.id} (asked for vs stored): "
                f"{'; '.join(misfits)}."
            )


def _check_same_run(planned: Plan) -> None:
    run, settings = planned.run, planned.settings
    state, stored = run.state(), run.settings()
    differences = settings.recipe().differences(stored.recipe()) or _conflicts(planned, run)
    if settings.data.digest != stored.data.digest:
        differences.append("the log has other content")
    if differences:
        raise BadInput(
            f"The run {run.id} has other settings (asked for vs stored): "
            f"{'; '.join(differences)}. Choose another --run-id."
        )
    if settings.steps < (done := state.steps - state.first_step):
        raise BadInput(
            f"The run {run.id} has trained for {done:,} steps, more than steps "
            f"({settings.steps:,}). Ask for as many or more, or choose another --run-id."
        )


def _conflicts(planned: Plan, stored: Run) -> list[str]:
    """How the observations or actions differ from those that the run's network was made for."""
    state = stored.state()
    if not (state.interface and state.steps):
        return []
    return planned.interface.conflicts(state.interface)


def _inherited(stored: Settings, given: config.Changes) -> config.Changes:
    """A run's settings. Whoever asks for another revision gets only those that set the task."""
    if given.get("revision", stored.revision) == stored.revision:
        return config.changes(stored.model_dump())
    task = {"env", "preset", "seed", "full_action_space", "conditions", "evaluation", "data"}
    return config.changes(stored.model_dump(include=task))


def _read_log(given: config.Changes) -> Log | None:
    """The log that the settings name, if any. Its path and digest are entered in them."""
    if not given.get("data.path"):
        return None
    from trainer.experience import logs

    path = Path(str(given["data.path"])).expanduser().absolute()
    columns = nest(given)["data"].get("columns", {})
    simulator = (
        describe(config.resolve(given | {"data.path": ""}))
        if config.names_a_simulator(given)
        else None
    )
    found = logs.read(path, columns, simulator)
    found.training()  # refuses a log with nothing to train on
    given |= {"data.path": str(path), "data.digest": found.digest}
    return found


def _earlier_revisions(given: config.Changes, logged: Log | None) -> Iterator[Settings]:
    """What these changes make of each, the newest first."""
    for revision in reversed(range(1, REVISION)):
        with suppress(BadInput):  # they may not be valid in that revision
            yield config.resolve(
                given | {"revision": revision}, logged.interface if logged else None
            )


def _of_stored_revision(
    home: Path,
    settings: Settings,
    earlier: Iterator[Settings],
    named: Run | None,
    parent: Run | None,
    candidates: list[Run],
) -> Settings:
    """The settings as an earlier revision of the preset has them, if the run meant is of that."""

    def is_meant(one: Settings) -> bool:
        if source := (named if named and named.exists() else parent):
            return source.settings().revision == one.revision
        if candidates:
            latest = _latest(candidates, one)
            return latest is not None and latest.settings().revision == one.revision
        return not named and Run(home, _default_id(one, None)).exists()

    return next(filter(is_meant, chain([settings], earlier)), settings)


def _latest(candidates: list[Run], settings: Settings) -> Run | None:
    """The furthest run of this recipe, or else the most recent that these settings can continue."""
    fitting = []
    for run in candidates:
        try:
            if not settings.misfits(run.settings()):
                fitting.append(run)
        except Damaged as damage:
            if run.state().env == settings.env:
                raise BadInput(f"{damage} It may be the run to continue, so name one.") from None
    same = [run for run in fitting if run.state().recipe == settings.recipe_hash()]
    return next(iter(same + fitting), None)


def _is_retry(latest: Run, settings: Settings) -> bool:
    state = latest.state()
    same_log = latest.settings().data.digest == settings.data.digest
    return not state.finished and state.recipe == settings.recipe_hash() and same_log


def _default_id(settings: Settings, parent: Run | None) -> str:
    unique = settings.recipe_hash()
    for source in filter(None, [parent and parent.id, settings.data.digest]):
        unique = digest([unique, source])[:8]
    return f"{env_slug(settings.env)}-{settings.preset}-{unique}"


def _stored_parent(home: Path, run: Run, asked_for: Run | None) -> Run | None:
    stored = run.state().continued_from
    if asked_for and asked_for.id != stored:
        raise BadInput(
            f"The run {run.id} exists and does not continue {asked_for.id}. "
            "Choose another --run-id."
        )
    return Run(home, stored) if stored else None
