"""One attempt at a run: restore it, and learn with evaluations and checkpoints on the way."""

import time
from contextlib import suppress

from dqn_core.errors import DqnError, Stopped
from dqn_core.progress import Progress, log
from dqn_core.signals import deferred_signals
from trainer.envs import ActorLost, EnvironmentFault
from trainer.experience.exploration import epsilon
from trainer.experience.sizes import slot_bytes
from trainer.experience.source import Source
from trainer.runs import metrics
from trainer.runs.checkpoint import Checkpoints, forget_chunks, newest_whole
from trainer.runs.metrics import Callback, Metrics
from trainer.runs.parts import Parts
from trainer.runs.plan import Plan

SECONDS_BETWEEN_PROGRESS = 1.0


class Session:
    def __init__(self, plan: Plan, progress: Progress, callback: Callback | None) -> None:
        self._run, self._settings = plan.run, plan.settings
        self._progress, self._callback = progress, callback
        self._parts = Parts(plan)
        self._restore(plan)

    def learn(self) -> float:
        """Bring the run's newest checkpoint to its last step. Returns the seconds in the loop."""
        run = self._run
        signals: list[int] = []
        run.record(checksums={})
        try:
            with self._parts.source() as source, deferred_signals(self._parts.hurry) as signals:
                started = time.monotonic()
                self._save()  # a continued run no longer needs its parent
                self._loop(source, signals)
                self._save()
                seconds = time.monotonic() - started
        except EnvironmentFault as fault:
            with suppress(OSError):  # a full disk must not hide the fault
                self._save()  # what it did wrong was never stored
            message = f"{fault} {self._kept()} The same command continues."
            if signals:
                raise Stopped(message, signals[0]) from fault
            kind = ActorLost if isinstance(fault, ActorLost) else EnvironmentFault  # never BadInput
            raise kind(message) from fault
        except FloatingPointError as error:
            raise DqnError(
                f"Training diverged at step {self._step:,}: {error}. {self._kept()} "
                "Try a lower optimizer.learning_rate."
            ) from None
        except OSError as error:
            raise DqnError(
                f"Could not write to {run.dir} at step {self._step:,}: {error.strerror or error}. "
                f"{self._kept()} The same command continues."
            ) from error
        finally:
            with suppress(OSError):
                run.record(checksums=metrics.checksums(run))
        if signals:
            message = f"Stopped at step {self._step:,}, which is saved. The same command continues."
            raise Stopped(message, signals[0])
        return seconds

    @property
    def _step(self) -> int:
        return self._parts.loop.counters.step

    def _restore(self, plan: Plan) -> None:
        run, parts, state = plan.run, self._parts, plan.run.state()
        history, first_step, chunks = run, state.first_step, []
        if state.steps or run.checkpoint_folders():
            stored = newest_whole(run)
            if parts.restore(run, stored):
                chunks = list(stored.saved.chunks)
            else:  # they were dropped on purpose, and must not count as damage
                forget_chunks(run.checkpoints / f"{self._step:012d}")
            log.info(f"Resuming {run.id} at step {self._step:,}.")
        elif plan.parent:
            with plan.parent.locked():
                parts.restore(plan.parent, newest_whole(plan.parent))
            history, first_step = plan.parent, self._step
            log.info(f"Continuing from {plan.parent.id} at step {self._step:,}.")
        else:
            parts.fill_from_log()
        self._saved_step = self._step if history is run else 0
        self._last_step = first_step + plan.settings.steps
        run.record(steps=self._saved_step, first_step=first_step, target_steps=self._last_step)
        self._checkpoints = Checkpoints(run, slot_bytes(plan.layout), chunks)
        self._checkpoints.sweep(self._step)  # what an interrupted save left may fill the disk
        self._metrics = Metrics(run, self._step, history)

    def _loop(self, source: Source, signals: list[int]) -> None:
        validator, first_step = self._parts.validator, self._step
        started = saved_at = shown_at = time.monotonic()
        for counters, episodes, losses in self._parts.loop.run(source, self._last_step):
            step = counters.step
            self._metrics.add(episodes, losses)
            validator.observe(episodes)
            if counters.updates and validator.due(step, is_last=step == self._last_step):
                self._validate(signals)
            elif self._metrics.due(step):
                self._write_row()
            if signals:
                return
            if validator.reached_target:
                log.info(f"The target score is shown at step {step:,}.")
                return
            now = time.monotonic()
            if now - shown_at > SECONDS_BETWEEN_PROGRESS:
                self._show(speed=(step - first_step) / (now - started))
                shown_at = now
            if now - saved_at > self._settings.checkpoint.seconds:
                self._save()
                saved_at = time.monotonic()

    def _validate(self, signals: list[int]) -> None:
        started, weights = time.monotonic(), self._parts.learner.weights_to_export()
        score = self._parts.validator.evaluate(weights, self._step, stopped=lambda: bool(signals))
        self._metrics.evaluation_seconds += time.monotonic() - started
        self._write_row(evaluation=score)

    def _write_row(self, evaluation: float | None = None) -> None:
        counters = self._parts.loop.counters
        exploring = epsilon(self._settings, counters.step - counters.exploration_delay)
        values = counters.model_dump(exclude={"learn_from", "exploration_delay"}) | {
            "epsilon": float(exploring) if self._settings.simulated else None,
            "mean_max_q": self._parts.learner.mean_max_q(),
            "evaluation": evaluation,
        }
        row = self._metrics.write(self._step, values)
        if row and self._callback:
            self._callback(row)

    def _save(self) -> None:
        self._write_row()
        if self._step == self._saved_step:
            return
        self._parts.save(self._checkpoints)
        validator, self._saved_step = self._parts.validator, self._step
        score = (
            validator.best.mean
            if validator.best and validator.best.scores
            else self._metrics.recent_score
        )
        self._run.record(steps=self._step, score=score, shown_score=validator.shown_score)

    def _show(self, speed: float) -> None:
        detail, score = f"{speed:,.0f} a second", self._metrics.recent_score
        if score is not None:
            detail += f", recent score {score:,.1f}"
        self._progress(self._step, self._last_step, detail)

    def _kept(self) -> str:
        step = self._saved_step
        return (
            f"The checkpoint at step {step:,} is kept." if step else "No checkpoint was saved yet."
        )
