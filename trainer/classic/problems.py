"""The reference problems: small environments whose true values can be computed."""

import cmath
from bisect import bisect
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from trainer.classic import checks
from trainer.classic.approximators import Approximator, Linear
from trainer.classic.experience import Policy, Transitions, chances, seeded
from trainer.classic.features import Custom
from trainer.classic.sparse import Vector

LEFT, RIGHT = 0, 1


class FiniteMDP(gymnasium.Env[Any, Any]):
    """`moves[s, a, s']` are probabilities and `rewards[s, a, s']` what each move pays.

    A state with no moves is terminal. Each step also ends the episode with chance `ending`.
    """

    def __init__(
        self,
        moves: np.ndarray,
        rewards: ArrayLike,
        discount: float,
        start: int | None = None,
        ending: float = 0.0,
    ) -> None:
        self.moves, self.rewards = moves, np.broadcast_to(rewards, moves.shape)
        self.discount, self.start, self.ending = discount, start, ending
        self.size, self.actions = moves.shape[:2]
        self.observation_space = gymnasium.spaces.Discrete(self.size)
        self.action_space = gymnasium.spaces.Discrete(self.actions)
        self._terminal = moves.sum(axis=(1, 2)) == 0
        self.states = np.flatnonzero(~self._terminal)
        self._edges = moves.cumsum(axis=2)

    def episodic(self) -> Self:
        """The problem with the same values, in which a chance of ending replaces the discount."""
        return type(self)(self.moves, self.rewards, 1.0, self.start, 1 - self.discount)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        anywhere = int(self.states[int(self.np_random.random() * len(self.states))])
        self._state = anywhere if self.start is None else self.start
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        left = self._state
        self._state, ended = self._move(left, action, self.np_random)
        return self._state, float(self.rewards[left, action, self._state]), ended, False, {}

    def _move(self, state: int, action: int, rng: np.random.Generator) -> tuple[int, bool]:
        edges = self._edges[state, action]
        reached = bisect(edges, rng.random() * edges[-1])
        return reached, bool(
            self._terminal[reached] or (self.ending and rng.random() < self.ending)
        )

    def sample(self, count: int, seed: int = 0) -> Transitions:
        """Unconnected transitions that cover all states and actions evenly."""
        rng, pairs = seeded(seed)[0], np.arange(checks.count("count", count))
        states, actions = (
            self.states[pairs // self.actions % len(self.states)],
            pairs % self.actions,
        )
        moves = [self._move(*pair, rng) for pair in zip(states, actions, strict=True)]
        reached, ended = map(np.array, zip(*moves, strict=True))
        rewards, odds = (
            self.rewards[states, actions, reached],
            np.full(len(pairs), 1 / self.actions),
        )
        return Transitions(states, actions, rewards, reached, ended, ~ended, odds)

    def backup(self, values: np.ndarray) -> np.ndarray:
        """The action values `[states, actions]` one step before these state values."""
        onward = self.discount * (1 - self.ending) * values * ~self._terminal
        return (self.moves * self.rewards).sum(axis=2) + self.moves @ onward

    def values(self, policy: Policy | None = None) -> np.ndarray:
        """The true values of a policy, by default the uniform one."""
        odds = self._table(policy)
        onward = np.einsum("sa,sat->st", odds, self.moves) * self.discount * (1 - self.ending)
        paid = (odds * self.backup(np.zeros(self.size))).sum(axis=1)
        return np.linalg.solve(np.eye(self.size) - onward, paid)

    def optimal_q(self) -> np.ndarray:
        """The best action values, by policy iteration."""
        q, before = self.backup(self.values()), None
        while before is None or not np.allclose(q, before, rtol=1e-12):
            q, before = self.backup(self.values(np.eye(self.actions)[q.argmax(axis=1)])), q
        return q

    def projected_error(self, v: Linear, policy: Policy | None = None) -> float:
        """The root mean square projected Bellman error, with all states weighted alike."""
        values, x = v(np.arange(self.size)), v.features(self.states)
        errors = ((self._table(policy) * self.backup(values)).sum(axis=1) - values)[self.states]
        return rms(x @ np.linalg.lstsq(x, errors)[0])

    def _table(self, policy: Policy | None) -> np.ndarray:
        uniform = np.full(self.actions, 1 / self.actions)
        return chances(uniform if policy is None else policy, np.arange(self.size), self.actions)


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def random_walk(states: int = 19, jump: int = 1) -> FiniteMDP:
    """States 1 to `states`. A move goes 1 to `jump` states; the ends pay -1 and +1."""
    states, jump = checks.count("states", states), checks.count("jump", jump)
    checks.within_limit("states", states, 5000, "Use a shorter walk.")
    moves, inner = np.zeros((states + 2, 2, states + 2)), np.arange(1, states + 1)
    for length in range(1, jump + 1):
        moves[inner, LEFT, np.maximum(inner - length, 0)] += 1 / jump
        moves[inner, RIGHT, np.minimum(inner + length, states + 1)] += 1 / jump
    return FiniteMDP(moves, np.r_[-1, np.zeros(states), 1], 1.0, start=(states + 1) // 2)


def boyan_chain() -> FiniteMDP:
    """From state 12 down to 0, one or two states at a time. A move costs 3, or 2 from state 1."""
    moves, rewards = np.zeros((13, 2, 13)), np.full((13, 1, 1), -3.0)
    for state in range(1, 13):
        moves[state, 0, state - 1] = moves[state, 1, max(state - 2, 0)] = 1
    rewards[1] = -2
    return FiniteMDP(moves, rewards, 1.0, start=12)


def boyan_features() -> Custom:
    """Four features that interpolate between states 12, 8, 4 and 0."""
    table = np.maximum(1 - abs(np.arange(13)[:, None] - [12, 8, 4, 0]) / 4, 0)
    return Custom(table.__getitem__, 4)


BAIRD_BEHAVIOUR, BAIRD_TARGET = (6 / 7, 1 / 7), (0.0, 1.0)
BAIRD_WEIGHTS = (1, 1, 1, 1, 1, 1, 10, 1)


def baird() -> FiniteMDP:
    """Baird's counterexample. Action 0 goes to any of states 0 to 5, and action 1 to state 6."""
    moves = np.zeros((7, 2, 7))
    moves[:, 0, :6], moves[:, 1, 6] = 1 / 6, 1
    return FiniteMDP(moves, 0.0, 0.99)


def baird_features() -> Custom:
    table = np.c_[np.diag([2] * 6 + [1]), [1] * 6 + [2]]
    return Custom(table.__getitem__, 8)


def chain(states: int = 20, rewarded: ArrayLike = (1, 20)) -> FiniteMDP:
    """Lagoudakis and Parr's chain. One move in ten goes the wrong way.

    A step from a `rewarded` state pays 1. They are counted from 1, and observations from 0.
    """
    checks.within_limit("states", checks.count("states", states), 5000, "Use a shorter chain.")
    moves, here = np.zeros((states, 2, states)), np.arange(states)
    for action, way in (LEFT, -1), (RIGHT, 1):
        moves[here, action, np.clip(here + way, 0, states - 1)] += 0.9
        moves[here, action, np.clip(here - way, 0, states - 1)] += 0.1
    return FiniteMDP(moves, np.isin(here + 1, rewarded)[:, None, None] * 1.0, 0.9)


def corridor() -> FiniteMDP:
    """Three states before a goal, at a cost of 1 a step. In the second the actions are swapped."""
    moves = np.zeros((4, 2, 4))
    for state, ahead in enumerate([RIGHT, LEFT, RIGHT]):
        moves[state, ahead, state + 1] = moves[state, 1 - ahead, max(state - 1, 0)] = 1
    return FiniteMDP(moves, -1.0, 0.9, start=0)


def ring(actions: int = 2) -> FiniteMDP:
    """Tsitsiklis and Van Roy's three states, with no rewards.

    Two actions stay and move on. A single action does either with equal chance.
    """
    moves = np.stack([np.eye(3), np.roll(np.eye(3), -1, axis=1)], axis=1)
    return FiniteMDP(moves if actions == 2 else moves.mean(axis=1, keepdims=True), 0.0, 0.9)


class Spiral(Approximator):
    """Values for `ring` from one weight. They spiral out from the true ones, 0, as it grows."""

    TWIST = 0.05 + 0.866j
    PLACE = np.zeros(1, int)

    def __init__(self, actions: int | None = None) -> None:
        super().__init__([0.0], actions)

    def _derivative(self, state: Any, order: int) -> float:
        exponent = self.TWIST * self.weights.item() - 2j * cmath.pi * int(state) / 3
        return (self.TWIST**order * cmath.exp(exponent)).real if exponent.real < 700 else cmath.inf

    def value(self, x: np.ndarray, action: int) -> float:
        return self._derivative(x, 0)

    def values(self, xs: np.ndarray) -> np.ndarray:
        return np.array([[self.value(x, 0)] for x in xs])

    def gradient(self, x: np.ndarray, action: int) -> Vector:
        return self.PLACE, np.array([self._derivative(x, 1)])

    def curvature(self, x: np.ndarray, action: int, direction: np.ndarray) -> Vector:
        return self.PLACE, self._derivative(x, 2) * direction


def mountain_car() -> gymnasium.Env:
    """Gymnasium's Mountain Car, with 5,000 steps to an episode in place of 200."""
    return gymnasium.make("MountainCar-v0", max_episode_steps=5000, disable_env_checker=True)
