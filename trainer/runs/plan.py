"""Which run a request means, and with which settings. Quick, and changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.files import home_dir
from dqn_core.progress import log
from serving.contract import Interface, env_slug
from trainer import envs
from trainer.runs.capacity import check_memory
from trainer.runs.folder import Run, heads
from trainer.settings import config
from trainer.settings.schema import Settings, digest
from trainer.states import StateLayout

LATEST = "latest"


@dataclass(frozen=True)
class Plan:
    run: Run
    settings: Settings
    interface: Interface
    parent: Run | None
    """The run whose last checkpoint this one starts from."""

    @property
    def layout(self) -> StateLayout:
        return StateLayout(self.interface, self.settings.network.downsample)


def plan(
    config_file: Path | str | None = None,
    *,
    home: Path | str | None = None,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    preset: str | None = None,
    steps: int | float | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    continue_from: str | None = None,
) -> Plan:
    """Settings come from the preset, then the file, then the other arguments.

    Without a file, a game or a preset, those of the run that is named or continued apply.
    """
    home = home_dir(home)
    given = config.changes(overrides or {}) | {
        f"{config.ENV_ARGS}.{name}": value for name, value in (env_args or {}).items()
    }
    for key, value in {"env": env, "preset": preset, "steps": steps, "seed": seed}.items():
        if value is not None and given.setdefault(key, value) != value:
            raise BadInput(f"The setting {key} is given twice: as {value} and as {given[key]}.")
    inherits = not (config_file or {"env", "preset"} & given.keys())
    if config_file:
        given = config.read(Path(config_file).expanduser()) | given

    named = None if run_id is None else Run(home, run_id)
    parent = None if continue_from in (None, LATEST) else Run.find(home, str(continue_from))
    sources = [named, parent, *(heads(home) if continue_from == LATEST else [])]
    source = next((run for run in sources if inherits and run and run.exists()), None)
    inherited = config.changes(config.load(source.config).model_dump()) if source else {}
    settings = config.resolve(inherited | given)

    if continue_from == LATEST and not (named and named.exists()):
        parent = _latest(home, settings)
        if parent and not named and _is_retry(parent, settings):
            named, parent = parent, None
    run = named or Run(home, _default_id(settings, parent))
    if run.exists():
        parent = _stored_parent(home, run, parent)
    interface = envs.describe(settings.env, settings.full_action_space)
    planned = Plan(run, settings, interface, parent)
    check(planned)
    check_memory(planned.layout, settings)
    return planned


def check(planned: Plan) -> None:
    """Refuse settings that contradict what is stored."""
    run, settings, parent = planned.run, planned.settings, planned.parent
    done = 0
    if run.exists():
        if differences := settings.recipe().differences(config.load(run.config).recipe()):
            raise BadInput(
                f"The run {run.id} has other settings (asked for vs stored): "
                f"{'; '.join(differences)}. Choose another --run-id."
            )
        state = run.state()
        done = state.steps - state.first_step
    if settings.steps < done:
        raise BadInput(
            f"The run {run.id} has trained for {done:,} steps, more than steps "
            f"({settings.steps:,}). Ask for as many or more, or choose another --run-id."
        )
    if not parent and settings.replay.warmup_steps > settings.steps:
        raise BadInput(
            f"replay.warmup_steps ({settings.replay.warmup_steps:,}) is more than "
            f"steps ({settings.steps:,}), so nothing would be learnt."
        )
    if parent and not (run.exists() and run.state().steps):
        if not (parent.exists() and parent.state().steps):
            raise BadInput(f"The run {parent.id} has no checkpoint to continue from.")
        if misfits := settings.misfits(config.load(parent.config)):
            raise BadInput(
                f"These settings cannot continue {parent.id} (asked for vs stored): "
                f"{'; '.join(misfits)}."
            )


def _latest(home: Path, settings: Settings) -> Run | None:
    """The furthest run of this recipe, or else the most recent that these settings can continue."""
    fitting = [run for run in heads(home) if not settings.misfits(config.load(run.config))]
    same = [run for run in fitting if run.state().recipe == settings.recipe_hash()]
    if not fitting:
        log.info("No earlier run has this game and network, so this one starts from scratch.")
    return next(iter(same + fitting), None)


def _is_retry(latest: Run, settings: Settings) -> bool:
    state = latest.state()
    return not state.finished and state.recipe == settings.recipe_hash()


def _default_id(settings: Settings, parent: Run | None) -> str:
    recipe = settings.recipe_hash()
    unique = digest([recipe, parent.id]) if parent else recipe
    return f"{env_slug(settings.env)}-{settings.preset}-{unique}"


def _stored_parent(home: Path, run: Run, asked_for: Run | None) -> Run | None:
    stored = run.state().continued_from
    if asked_for and asked_for.id != stored:
        raise BadInput(
            f"The run {run.id} exists and does not continue {asked_for.id}. "
            "Choose another --run-id."
        )
    return Run(home, stored) if stored else None
