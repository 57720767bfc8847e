"""Training as a stage: what is finished is skipped, and only real work loads TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput
from dqn_core.files import home_dir, remove, write_whole
from dqn_core.progress import Progress, log, silent
from dqn_core.records import NewerFormat
from serving.contract import Manifest
from trainer.runs.folder import Run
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
    config_file: Path | str | None = None, *, progress: Progress = silent, **options: Any
) -> Trained:
    """Train a DQN and export it, or continue doing so. The options are those of `plan`."""
    planned = plan(config_file, **options)
    with opened(planned):
        trained = train_and_export(planned, progress)
        planned.run.record(outcome="trained")
    return trained


def export_run(run_id: str, *, home: Path | str | None = None) -> Trained:
    """Export a run's newest checkpoint, also while the run goes on."""
    run = Run.find(home_dir(home), run_id)
    run.state()  # refuses a newer format
    from trainer.runs.session import export_checkpoint

    return Trained(run.id, run.model, export_checkpoint(run).training.steps, 0.0)


@contextmanager
def opened(planned: Plan) -> Iterator[None]:
    """Lock the run and mark it as running. The caller records how it finished."""
    run, settings = planned.run, planned.settings
    with run.locked():
        check(planned)  # another process may have come between the plan and the lock
        write_whole(run.config, config.dump(settings))
        run.record(
            env=settings.env,
            recipe=settings.recipe_hash(),
            continued_from=planned.parent and planned.parent.id,
            target_steps=settings.steps + (run.state().first_step if run.exists() else 0),
            outcome="running",
            detail="",
        )
        with run.attempt():
            yield


def train_and_export(planned: Plan, progress: Progress) -> Trained:
    """The run must be `opened`."""
    run, seconds = planned.run, 0.0
    if run.state().steps == run.state().target_steps == _exported_steps(run):
        log.info(f"{run.id} is trained already.")
    else:
        from trainer.runs import session

        seconds = session.learn(planned, progress)
        session.export_checkpoint(run)
    if not planned.settings.checkpoint.keep_replay:
        remove(run.replay)
    return Trained(run.id, run.model, run.state().steps, seconds)


def _exported_steps(run: Run) -> int | None:
    try:
        return Manifest.read(run.model).training.steps
    except NewerFormat:
        raise
    except BadInput:
        return None
