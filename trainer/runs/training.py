"""Training as a stage: what is finished is skipped, and only real work loads TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.files import first_whole, home_dir, remove, write_whole
from dqn_core.progress import Progress, log, silent
from dqn_core.records import NewerFormat
from serving.contract import verify_model
from trainer.dqn import require_tf_agents
from trainer.runs.folder import Run
from trainer.runs.metrics import Callback
from trainer.runs.plan import Plan, check, plan
from trainer.settings import config


@dataclass(frozen=True)
class Trained:
    run_id: str
    model_dir: Path
    steps: int
    """All that the model has trained for, in continued runs too."""
    train_seconds: float
    """The time in this call's training loop."""


def train(
    config_file: Path | str | None = None,
    *,
    progress: Progress = silent,
    callback: Callback | None = None,
    **options: Any,
) -> Trained:
    """Train a DQN and export it, or continue doing so. The options are those of `plan`.

    `callback` gets each row of metrics.
    """
    planned = plan(config_file, **options)
    with opened(planned):
        trained = train_and_export(planned, progress, callback)
        planned.run.record(outcome="trained")
    return trained


def export_run(run_id: str, *, home: Path | str | None = None) -> Trained:
    """Export a run's newest checkpoint, also while the run goes on."""
    run = Run.find(home_dir(home), run_id)
    run.state()  # refuses a newer format
    from trainer.runs.exporting import export_checkpoint

    return Trained(run.id, run.model, export_checkpoint(run).training.steps, 0.0)


@contextmanager
def opened(planned: Plan) -> Iterator[None]:
    """Lock the run and mark it as running. The caller records how it finished."""
    run, settings = planned.run, planned.settings
    if not run.exists():  # a refusal must not leave a failed run behind
        require_tf_agents()
    with run.locked():
        check(planned)  # another process may have come between the plan and the lock
        text = config.dump(settings)
        run.record(
            config=text,
            interface=planned.interface,
            env=settings.env,
            recipe=settings.recipe_hash(),
            continued_from=planned.parent and planned.parent.id,
            target_steps=settings.steps + (run.state().first_step if run.exists() else 0),
            outcome="running",
            detail="",
        )
        write_whole(run.config, text)
        with run.attempt():
            yield


def train_and_export(
    planned: Plan, progress: Progress, callback: Callback | None = None
) -> Trained:
    """The run must be `opened`."""
    run, target, seconds = planned.run, planned.settings.target_score, 0.0
    state = run.state()
    reached = state.shows(target)
    learnt = reached or state.steps == state.target_steps
    if learnt and _exported_steps(run) == state.steps:
        log.info(f"{run.id} is trained already.")
    else:
        from trainer.runs.exporting import export_checkpoint
        from trainer.runs.session import Session

        if not reached:
            seconds = Session(planned, progress, callback).learn()
        export_checkpoint(run)
    state = run.record(exported=True)
    if target is not None and not state.shows(target):
        log.warning(f"The target score of {target:g} was not shown in {state.steps:,} steps.")
    if not planned.settings.checkpoint.keep_replay:
        remove(run.replay)
    return Trained(run.id, run.model, state.steps, seconds)


def _exported_steps(run: Run) -> int | None:
    try:
        return first_whole([run.model], verify_model).training.steps
    except NewerFormat:
        raise
    except BadInput:
        return None
