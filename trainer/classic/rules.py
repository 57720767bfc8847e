"""The update rules. Each is written once, and serves v and q, linear or not."""
# ruff: noqa: RUF002 (the formulas use Greek letters)

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from dqn_core.errors import BadInput, unknown
from trainer.classic import checks
from trainer.classic.approximators import Approximator, Linear
from trainer.classic.checks import Schedule
from trainer.classic.experience import returns
from trainer.classic.sparse import Trace, add, dot

# Values this many times the largest reward or initial weight have diverged.
RUNAWAY = 1e8

Traces = Literal["accumulating", "replacing"]
TRACES: tuple[Traces, ...] = get_args(Traces)


@dataclass(slots=True)
class Step:
    """One transition, with its states encoded. For v, both actions are 0."""

    x: np.ndarray
    action: int
    reward: float
    discount: float
    """0 when the episode really ended, and not when it was only cut off."""
    next_x: np.ndarray
    next_action: int
    ratio: float = 1.0
    """The importance ratio of the action taken."""


class Diverged(Exception):
    """Stops a loop, which reports it in its result."""


class Rule(ABC):
    """How weights change with experience. `step_size` may be a function of the steps taken.

    With `offline`, an episode's changes are summed, and applied when it ends.
    """

    greedy = False
    """Whether it learns the values of the greedy policy, whichever policy acts."""
    lam = 0.0

    def __init__(self, step_size: Schedule, offline: bool = False) -> None:
        self.step_size, self.offline = checks.schedule("step_size", step_size), offline

    def start(self, v: Approximator, discount: float) -> None:
        """Begin a run, remembering nothing of another."""
        self.v, self.discount, self.steps = v, checks.number("discount", discount, 1), 0
        v.support = None
        self.changes = np.zeros_like(v.weights) if self.offline else v.weights
        self.scale = max(1.0, float(np.abs(v.weights).max()))

    def observe(self, step: Step) -> None:
        if abs(step.reward) > self.scale:
            self.scale = abs(step.reward)
        self.update(step, self.step_size(self.steps))
        self.steps += 1

    @abstractmethod
    def update(self, step: Step, alpha: float) -> None: ...

    def end_episode(self) -> None:
        if self.offline:
            self.v.weights[:] += self.changes
            self.changes[:] = 0

    def value(self, x: np.ndarray, action: int) -> float:
        value = self.v.value(x, action)
        if not abs(value) < RUNAWAY * self.scale:
            raise Diverged
        return value

    def next_value(self, step: Step) -> float:
        return self.value(step.next_x, step.next_action) if step.discount else 0.0

    def td_error(self, step: Step) -> float:
        """δ = R + γ v(S') - v(S)"""
        return step.reward + step.discount * self.next_value(step) - self.value(step.x, step.action)

    def importance(self, step: Step) -> float:
        """q(S, A) is conditioned on the action taken, so only v has to correct for it."""
        return 1.0 if self.v.actions else step.ratio


class TD(Rule):
    """Backward-view TD(λ), which on action values is Sarsa(λ). `lam=0` is TD(0)."""

    def __init__(
        self,
        step_size: Schedule,
        lam: float = 0.0,
        traces: Traces = "accumulating",
        offline: bool = False,
    ) -> None:
        super().__init__(step_size, offline)
        if traces not in TRACES:
            raise unknown("kind of traces", str(traces), TRACES)
        self.lam, self.replacing = checks.number("lam", lam, 1), traces == "replacing"

    def start(self, v: Approximator, discount: float) -> None:
        if self.replacing and not (isinstance(v, Linear) and v.features.binary):
            raise BadInput("Replacing traces need Linear over Table, Aggregation or TileCoding.")
        super().start(v, discount)
        self.trace = Trace(v.weights.size, self.replacing)

    def update(self, step: Step, alpha: float) -> None:
        """E = ρ (γλE + ∇v(S));  Δw = αδE"""
        delta = self.td_error(step)
        gradient = self.v.gradient(step.x, step.action)
        decay = step.ratio * self.discount * self.lam
        trace = self.trace.advance(decay, self.importance(step), gradient)
        add(self.changes, alpha * delta, *trace)

    def end_episode(self) -> None:
        self.trace.clear()
        super().end_episode()


class Forward(Rule):
    """Waits for the episode's end, then moves each of its values towards a return."""

    def start(self, v: Approximator, discount: float) -> None:
        super().start(v, discount)
        self.episode: list[Step] = []
        self.alphas: list[float] = []

    @abstractmethod
    def targets(self) -> list[float]: ...

    def update(self, step: Step, alpha: float) -> None:
        self.episode.append(step)
        self.alphas.append(alpha)

    def end_episode(self) -> None:
        """Δw = α (G - v(S)) ∇v(S)"""
        if not self.episode:
            return
        for step, alpha, target in zip(self.episode, self.alphas, self.targets(), strict=True):
            error = target - self.value(step.x, step.action)
            gradient = self.v.gradient(step.x, step.action)
            add(self.changes, alpha * self.importance(step) * error, *gradient)
        self.episode, self.alphas = [], []
        super().end_episode()


class MonteCarlo(Forward):
    """Every-visit Monte Carlo. An episode that was cut off is completed by its last value."""

    def targets(self) -> list[float]:
        rewards, discounts, ratios = np.array(
            [(step.reward, step.discount, step.ratio) for step in self.episode]
        ).T.copy()
        rewards[-1] += discounts[-1] * self.next_value(self.episode[-1])
        return returns(rewards, discounts, ratios).tolist()


class ForwardTD(Forward):
    """Forward-view TD(λ), which on action values is forward-view Sarsa(λ)."""

    def __init__(self, step_size: Schedule, lam: float, offline: bool = False) -> None:
        super().__init__(step_size, offline)
        self.lam = checks.number("lam", lam, 1)

    def targets(self) -> list[float]:
        """G = R + γ (v(S') + λρ' (G' - v(S')))"""
        targets, surprise = [], 0.0
        for step in reversed(self.episode):
            target = step.reward + step.discount * (self.next_value(step) + self.lam * surprise)
            surprise = step.ratio * (target - self.value(step.x, step.action))
            targets.append(target)
        return targets[::-1]


class GradientTD(Rule):
    """Descends the projected Bellman error. Second weights u estimate δ from the gradient.

    `second_step_size` is theirs, and by default ten times `step_size`.
    """

    def __init__(self, step_size: Schedule, second_step_size: Schedule | None = None) -> None:
        super().__init__(step_size)
        self.second_step_size = checks.schedule(
            "second_step_size",
            (lambda t: 10 * self.step_size(t)) if second_step_size is None else second_step_size,
        )

    def start(self, v: Approximator, discount: float) -> None:
        super().start(v, discount)
        self.u = np.zeros_like(v.weights)

    @abstractmethod
    def pull(self, delta: float, expected: float) -> float:
        """How far the value of the state left is moved."""

    def update(self, step: Step, alpha: float) -> None:
        """Δw = αρ (pull ∇v - γ (u·∇v) ∇v' - (δ - u·∇v) ∇²v u);  Δu = βρ (δ - u·∇v) ∇v"""
        if not (rho := self.importance(step)):
            return
        delta, beta = self.td_error(step), self.second_step_size(self.steps)
        gradient = self.v.gradient(step.x, step.action)
        next_gradient = self.v.gradient(step.next_x, step.next_action)
        curvature = self.v.curvature(step.x, step.action, self.u)
        expected = dot(self.u, *gradient, 0)
        add(self.changes, alpha * rho * self.pull(delta, expected), *gradient)
        add(self.changes, -alpha * rho * step.discount * expected, *next_gradient)
        if curvature:
            add(self.changes, -alpha * rho * (delta - expected), *curvature)
        add(self.u, beta * rho * (delta - expected), *gradient)


class GTD2(GradientTD):
    """Gradient TD that moves by the expected TD error."""

    def pull(self, delta: float, expected: float) -> float:
        return expected


class TDC(GradientTD):
    """TD(0) with a gradient correction."""

    def pull(self, delta: float, expected: float) -> float:
        return delta


class Sarsa(TD):
    """`TD`, by the name that it has on action values."""


class ForwardSarsa(ForwardTD):
    """`ForwardTD`, by the name that it has on action values."""


class QLearning(TD):
    """TD(0) towards the best next action."""

    greedy = True

    def __init__(self, step_size: Schedule) -> None:
        super().__init__(step_size)


class GradientQ(TDC):
    """TDC towards the best next action: Greedy-GQ."""

    greedy = True
