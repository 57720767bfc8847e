"""From a log and a policy's actions to an estimate, its interval, or the reasons to give none."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from dqn_core.progress import Progress, silent
from pipeline.estimation.doubly_robust import (
    FEWEST_EFFECTIVE,
    corrections,
    effective_size,
    importance,
)
from pipeline.estimation.fitted_q import FittedQ, Horizon, horizon_of
from pipeline.estimation.neighbours import MOST_DIMENSIONS, dimensions
from pipeline.estimation.results import ActionUse, LogEstimate
from pipeline.report.pages import percent
from trainer.experience.logs import Log

FITTED_Q, DOUBLY_ROBUST = "fitted Q evaluation", "doubly robust"
# What an estimate needs, to be trusted.
FEWEST_EPISODES, FEWEST_EFFECTIVE_STEPS, LEAST_COVERAGE = 20, 100, 0.9
FEWEST_OTHER_SCORES, MOST_UNFINISHED = 10, 0.1
# For its standard error the fit is repeated, with random halves of the episodes weighted 1 + TILT
# and 1 - TILT (Fay's method). Dropping a half would open gaps that the log does not have.
SPLITS, TILT = 6, 0.7
# Of a larger log, a random sample of the episodes is used.
MOST_ROWS, MOST_NUMBERS, MOST_BACKUPS = 100_000, 800_000, 30_000_000


class _Mean(NamedTuple):
    value: float
    error: float
    """Its standard error."""
    freedom: float

    @property
    def margin(self) -> float:
        """Half the width of its 95% interval."""
        return float(stdtrit(self.freedom, 0.975) * self.error)

    @property
    def ci95(self) -> np.ndarray:
        return self.value + self.margin * np.array([-1, 1])


def estimate_policy(
    log: Log,
    act: Callable[[np.ndarray], np.ndarray],
    *,
    held_out: bool = False,
    time_limit: int | None = None,
    progress: Progress = silent,
) -> LogEstimate:
    """`act` gives the greedy policy's actions for a batch. `time_limit` is in steps."""
    horizon = horizon_of(log, time_limit)
    sample = _sample(log.held_out() if held_out else log, horizon.steps)
    scores = log.scores[(log.terminated | log.truncated)[log.last]]
    facts: dict[str, Any] = {
        "env": log.interface.env,
        "log": log.digest,
        "held_out": held_out,
        "episodes": len(sample.starts),
        "steps": len(sample),
        "horizon": horizon.steps,
        "horizon_known": horizon.known,
        "logged_episodes": len(scores),
        "logged_mean": scores.mean() if len(scores) else None,
    }
    if len(scores) > 1:
        logged = _mean_of(scores)
        facts["logged_ci95"] = logged.ci95
    if doubts := _doubts_about_log(log, sample, len(scores)):
        return LogEstimate(**facts, doubts=doubts)

    batches = (sample.observations[start : start + 1024] for start in range(0, len(sample), 1024))
    chosen = np.concatenate([act(batch) for batch in batches])
    fit = _Fit(sample, chosen, horizon)
    facts |= {"coverage": fit.coverage, "effective_steps": fit.effective_steps}
    facts |= {"actions": fit.action_use(), "method": fit.method}
    if not fit.importance.whole and (doubts := _doubts_about_fit(fit)):
        return LogEstimate(**facts, doubts=doubts)

    fitted, ours = fit.estimates(progress)
    # Episodes that agree may all have missed a rare outcome: up to 3 in n, at 95%.
    rare = 1.5 * (np.ptp(np.append(scores, ours.value)) or abs(ours.value)) / len(sample.starts)
    ours = ours._replace(error=math.hypot(ours.error, rare))
    per_step = np.array([log.rewards.min(initial=0), log.rewards.max(initial=0)], np.float64)
    possible = len(horizon.going_on) * per_step
    later = np.sort([0, fit.after_horizon])
    mean = np.clip(ours.value, *possible)
    return LogEstimate(
        **facts,
        mean=mean,
        ci95=np.clip(ours.ci95 + later, *possible),
        fitted_q=fitted,
        doubly_robust=mean if fit.importance.steps else None,
        lower_bound=mean + later[0] - logged.value - math.hypot(ours.margin, logged.margin),
    )


class _Fit:
    """One policy on one sample of episodes. How well it is covered is known before any values."""

    def __init__(self, log: Log, chosen: np.ndarray, horizon: Horizon) -> None:
        self.log, self._chosen = log, chosen
        self.importance = importance(log, chosen)
        self._fitted_q = FittedQ(log, chosen, horizon)
        self.coverage, uses, rewards = self._fitted_q.follow()
        self.effective_steps = effective_size(uses)
        self._averaged = float(rewards[: horizon.steps].sum())
        self.after_horizon = 0.0 if self.importance.whole else float(rewards[horizon.steps :].sum())

    @property
    def method(self) -> str:
        if self.importance.whole:
            return DOUBLY_ROBUST
        if steps := self.importance.steps:
            first = f"{steps:,} steps" if steps > 1 else "step"
            return f"{FITTED_Q}, {DOUBLY_ROBUST} for an episode's first {first}"
        return FITTED_Q

    def action_use(self) -> list[ActionUse]:
        covered = self._fitted_q.covered
        return [
            ActionUse(
                name=name,
                logged=np.mean(self.log.actions == action),
                chosen=chosen.mean(),
                covered=covered[chosen].mean() if chosen.any() else None,
            )
            for action, name in enumerate(self.log.interface.actions)
            for chosen in [self._chosen == action]
        ]

    def estimates(self, progress: Progress) -> tuple[float, _Mean]:
        """That of fitted Q evaluation alone, and the best."""
        log, rng = self.log, np.random.default_rng(0)
        sides = [rng.permutation(len(log.starts)) % 2 * 2 - 1 for _ in range(SPLITS)]
        fitted = self._weighted_fit(np.ones(len(log.starts)))
        correction = _Mean(0, 0, 0)
        if self.importance.steps:
            half = np.repeat(sides[0] > 0, log.lengths)
            crossed = np.where(half, self._fitted_q.values(~half), self._fitted_q.values(half))
            corrected = corrections(log, self.importance.weights, crossed)
            correction = _mean_of(corrected)
        if self.importance.whole:
            robust = _mean_of(crossed[log.starts] + corrected)
            return fitted, robust._replace(freedom=min(robust.freedom, FEWEST_EFFECTIVE))

        refits: list[float] = []
        for side in sides:
            progress(len(refits), 2 * SPLITS, "")
            refits += [self._weighted_fit(1 + TILT * side), self._weighted_fit(1 - TILT * side)]
        sampling = np.sqrt(np.mean(np.square(np.array(refits) - fitted))) / TILT
        # The two regressions part where they must extrapolate.
        error = math.hypot(sampling, (self._averaged - fitted) / 2, correction.error)
        return fitted, _Mean(fitted + correction.value, error, SPLITS)

    def _weighted_fit(self, emphasis: np.ndarray) -> float:
        """The estimate, given a weight for each episode."""
        values = self._fitted_q.values(np.repeat(emphasis, self.log.lengths))
        return float(np.average(values[self.log.starts], weights=emphasis))


def _sample(log: Log, horizon: int) -> Log:
    width = dimensions(log) if dimensions(log) <= MOST_DIMENSIONS else MOST_DIMENSIONS // 2
    rows = min(MOST_ROWS, MOST_NUMBERS // width, MOST_BACKUPS // horizon)
    if len(log) <= rows:
        return log
    # Episodes are in the order of a hash.
    return log.episodes((log.starts < rows) | (np.arange(len(log.starts)) < FEWEST_EPISODES))


def _mean_of(values: np.ndarray) -> _Mean:
    return _Mean(values.mean(), values.std(ddof=1) / math.sqrt(len(values)), len(values) - 1)


def _doubts_about_log(log: Log, sample: Log, finished: int) -> list[str]:
    doubts = []
    if len(sample.starts) < FEWEST_EPISODES:
        doubts.append(
            f"An estimate needs {FEWEST_EPISODES} episodes that the model did not train on, and "
            f"the log has {len(sample.starts)}."
        )
    elif not np.any(sample.terminated | ~sample.last):
        doubts.append("No step of the log terminates its episode or is followed by another.")
    if (unfinished := len(log.starts) - finished) > MOST_UNFINISHED * len(log.starts):
        doubts.append(
            f"{unfinished:,} of the log's {len(log.starts):,} episodes are neither terminated nor "
            "truncated, so what the logged policy scores is unknown."
        )
    return doubts


def _doubts_about_fit(fit: _Fit) -> list[str]:
    doubts, scores = [], fit.log.scores
    if fit.coverage < LEAST_COVERAGE:
        doubts.append(
            f"The log covers {percent(fit.coverage)} of the policy's actions, and must cover "
            f"{percent(LEAST_COVERAGE)}. Log more episodes, with some random actions."
        )
        if dimensions(fit.log) > MOST_DIMENSIONS:
            doubts.append(
                f"An observation of over {MOST_DIMENSIONS} numbers is covered only by itself."
            )
    if fit.effective_steps < FEWEST_EFFECTIVE_STEPS:
        doubts.append(
            f"The estimate would rest on about {fit.effective_steps:.0f} of the log's steps, and "
            f"needs {FEWEST_EFFECTIVE_STEPS}."
        )
    others = len(scores) - np.unique(scores, return_counts=True)[1].max()
    if others < FEWEST_OTHER_SCORES:
        doubts.append(
            f"{len(scores) - others:,} of {len(scores):,} episodes have the same score, "
            "so the log hardly shows what leads to another."
        )
    return doubts
