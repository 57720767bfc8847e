"""One attempt at a run: restore it, learn with checkpoints on the way, and export."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from dqn_core.errors import DqnError, Stopped
from dqn_core.progress import Progress, log
from dqn_core.resources import cores
from serving.contract import Manifest, Training
from trainer import envs
from trainer.dqn.loop import Loop
from trainer.export import export
from trainer.networks.q_network import QNetwork
from trainer.runs.checkpoint import Checkpoints, Saved, newest_whole
from trainer.runs.folder import Run
from trainer.runs.metrics import Metrics, curve
from trainer.runs.plan import Plan
from trainer.settings import config
from trainer.states import StateLayout

SECONDS_BETWEEN_PROGRESS = 1.0


def learn(plan: Plan, progress: Progress) -> float:
    """Bring the run's newest checkpoint to its last step. Returns the seconds in the loop."""
    run, settings = plan.run, plan.settings
    loop = Loop(plan.layout, settings)
    checkpoints = Checkpoints(run, loop)
    source = _restore(plan, loop, checkpoints)
    metrics = Metrics(run, loop, source)
    counters, first_step, saved_step = loop.counters, loop.counters.step, run.state().steps
    last_step = run.state().target_steps

    def save() -> None:
        nonlocal saved_step
        metrics.write()
        if counters.step != saved_step:
            checkpoints.save()
            saved_step = run.record(steps=counters.step).steps

    # Emulators on every core would hold up the update that runs beside them.
    threads = max(cores() - 1, 1)
    games = envs.make_environments(plan.interface, settings.conditions, settings.emulators, threads)
    with games, _deferred_signals() as signals:
        started = saved_at = shown_at = time.monotonic()
        try:
            save()  # a continued run no longer needs its parent
            for step in loop.run(games, last_step):
                if signals:
                    break
                if metrics.due:
                    metrics.write()
                now = time.monotonic()
                if now - shown_at > SECONDS_BETWEEN_PROGRESS:
                    speed = (step - first_step) / (now - started)
                    progress(step, last_step, _detail(speed, metrics.recent_score))
                    shown_at = now
                if now - saved_at > settings.checkpoint.seconds:
                    save()
                    saved_at = time.monotonic()
            save()
        except FloatingPointError as error:
            raise DqnError(
                f"Training diverged at step {counters.step:,}: {error}. {_kept(saved_step)} "
                "Try a lower optimizer.learning_rate."
            ) from None
        except OSError as error:
            raise DqnError(
                f"Could not write to {run.dir} at step {counters.step:,}: {error.strerror}. "
                f"{_kept(saved_step)} The same command continues."
            ) from error
    if signals:
        raise Stopped(
            f"Stopped at step {counters.step:,}, which is saved. The same command continues.",
            signals[0],
        )
    return time.monotonic() - started


def export_checkpoint(run: Run) -> Manifest:
    """Export the run's newest whole checkpoint to its `model` folder."""
    settings = config.load(run.config)
    interface = envs.describe(settings.env, settings.full_action_space)
    network = QNetwork(StateLayout(interface, settings.network.downsample), settings.network)

    def read(saved: Saved, arrays: Mapping[str, np.ndarray]) -> int:
        for index, variable in enumerate(network.parameters):
            variable.assign(arrays[f"average.{index}"])
        return saved.counters.step

    steps = newest_whole(run, read)
    return export(
        run.model,
        lambda observations: network.q_values(network.to_states(observations)),
        network.parameters,
        architecture=settings.network.model_dump(exclude_defaults=True),
        interface=interface,
        conditions=settings.conditions,
        training=Training(
            steps=steps,
            discount=settings.learning.discount,
            clip_rewards=settings.learning.clip_rewards,
            life_loss_ends_return=settings.learning.life_loss_ends_return,
        ),
        settings=settings.model_dump(mode="json"),
        curve=curve(run, steps),
    )


def _restore(plan: Plan, loop: Loop, checkpoints: Checkpoints) -> Run:
    """Set the loop to where the run stands. Returns the run whose history it has."""
    run, parent = plan.run, plan.parent
    if run.state().steps or checkpoints.exist():
        checkpoints.restore(run)
        run.record(steps=loop.counters.step)
        log.info(f"Resuming {run.id} at step {loop.counters.step:,}.")
        return run
    if not parent:
        return run
    with parent.locked():
        checkpoints.restore(parent)
    step = loop.counters.step
    run.record(first_step=step, target_steps=step + plan.settings.steps)
    log.info(f"Continuing from {parent.id} at step {step:,}.")
    return parent


def _detail(speed: float, score: float | None) -> str:
    return f"{speed:,.0f} a second" + ("" if score is None else f", recent score {score:,.1f}")


def _kept(step: int) -> str:
    return f"The checkpoint at step {step:,} is kept." if step else "No checkpoint was saved yet."


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note SIGINT and SIGTERM in a list, so that the loop stops where it can be saved."""
    received: list[int] = []
    handled = (signal.SIGINT, signal.SIGTERM) * (
        threading.current_thread() is threading.main_thread()
    )
    before = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in handled
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
