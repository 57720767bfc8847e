"""Transitions, the policies that make them, and the returns that follow them."""

import itertools
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from trainer.classic import checks
from trainer.classic.approximators import Approximator
from trainer.classic.sparse import compiled
from trainer.envs.instance import mask_finder

# The chance of each action: a function of the state, a table [states, actions], or one row for all.
Policy = Callable[[Any], ArrayLike] | ArrayLike

# An episode is cut off here, so that a policy that never finishes cannot hang a run.
MAX_EPISODE_STEPS = 100_000


class Transitions:
    """Logged steps, one a row, in the order they happened. Actions are numbered from 0.

    An episode also counts as cut off where the next row does not start from `next_states`.
    `probabilities` is the chance that the logging policy gave each action taken.
    `masks` and `next_masks` are `[N, actions]`, and true for each legal action of their state.
    """

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        masks: ArrayLike | None = None,
        next_masks: ArrayLike | None = None,
    ) -> None:
        try:
            self.states, self.next_states = np.asarray(states), np.asarray(next_states)
        except ValueError:
            raise BadInput("The states must all have one shape.") from None
        if self.states.shape != self.next_states.shape or not self.states.shape or not len(self):
            raise BadInput(
                "states and next_states need the same shape and at least one row, "
                f"not {self.states.shape} and {self.next_states.shape}."
            )
        self.actions = self._column("actions", actions, "a whole number from 0", _index).astype(int)
        self.rewards = self._column("rewards", rewards, "a finite number", np.isfinite)
        self.terminated = self._column("terminated", terminated, "true or false", _flag) > 0
        self.probabilities = None
        if probabilities is not None:
            self.probabilities = self._column(
                "probabilities", probabilities, "in (0, 1]", lambda p: (p > 0) & (p <= 1)
            )
        cut = np.append(_differ(self.next_states[:-1], self.states[1:]), True)
        if truncated is not None:
            cut |= self._column("truncated", truncated, "true or false", _flag) > 0
        self.truncated = cut & ~self.terminated
        self.ends = cut | self.terminated
        self.masks = self._masks("masks", masks)
        self.next_masks = self._masks("next_masks", next_masks)
        if self.masks is not None:
            for row in np.flatnonzero(~self.masks[np.arange(len(self)), self.actions])[:1]:
                raise BadInput(f"actions[{row}] is {self.actions[row]}, which its mask forbids.")
            if self.next_masks is None:
                self.next_masks = np.roll(self.masks, -1, axis=0) | self.ends[:, None]

    def _masks(self, name: str, given: ArrayLike | None) -> np.ndarray | None:
        """A row that allows nothing, as at an episode's end, counts as allowing everything."""
        if given is None:
            return None
        with suppress(TypeError, ValueError):
            masks = np.array(given, float)
            if masks.ndim == 2 and len(masks) == len(self) and _flag(masks).all():
                self._check_actions(masks.shape[1], name)
                return (masks > 0) | ~masks.any(axis=1, keepdims=True)
        raise BadInput(f"{name} needs a row of 0 and 1 for each of {len(self)} states.")

    def _column(self, name: str, given: ArrayLike, wanted: str, valid: Callable) -> np.ndarray:
        try:
            column = np.array(given, float).reshape(len(self))
        except TypeError, ValueError:
            raise BadInput(f"{name} needs one number for each of {len(self)} states.") from None
        for row in np.flatnonzero(~valid(column))[:1]:
            raise BadInput(f"{name}[{row}] is {column[row]}, and must be {wanted}.")
        return column

    @classmethod
    def from_pairs(
        cls, states: ArrayLike, values: ArrayLike, actions: ArrayLike | None = None
    ) -> Self:
        """(state, value) pairs, as episodes of one step whose reward is the value."""
        ended = np.ones(np.shape(states)[:1], bool)
        return cls(states, ~ended if actions is None else actions, values, states, ended)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        columns = self.states, self.actions, self.rewards, self.next_states, self.terminated
        optional = self.truncated, self.probabilities, self.masks, self.next_masks
        picked: Any = [None if one is None else one[rows] for one in (*columns, *optional)]
        return type(self)(*picked)

    def outputs(self, approximator: Approximator) -> np.ndarray:
        """Which of the approximator's values each row is about."""
        if not approximator.actions:
            return np.zeros_like(self.actions)
        self._check_actions(approximator.actions, "approximator")
        if self.next_masks is not None and self.next_masks.shape[1] != approximator.actions:
            raise BadInput(
                f"The masks have {self.next_masks.shape[1]} actions, "
                f"and the approximator has {approximator.actions}."
            )
        return self.actions

    def ratios(self, target: Policy | None) -> np.ndarray:
        """The importance ratios π(A|S) / b(A|S). Without a target they are 1."""
        if target is None:
            return np.ones(len(self))
        if self.probabilities is None:
            raise BadInput("Off-policy learning needs the transitions' probabilities.")
        table = chances(target, self.states, masks=self.masks)
        self._check_actions(table.shape[1], "target policy")
        return table[np.arange(len(self)), self.actions] / self.probabilities

    def next_actions(self) -> np.ndarray:
        """The action taken next. It is -1 where an episode was cut off, since none was."""
        if self.truncated.all():
            raise BadInput("No transition is followed by another, so q needs a target policy.")
        return np.where(self.truncated, -1, np.roll(self.actions, -1))

    def next_chances(self, target: Policy, actions: int) -> np.ndarray:
        """A policy's probabilities in the next states. It is not asked about a terminal one."""
        table = np.full((len(self), actions), 1 / actions)
        if (going := ~self.terminated).any():
            masks = None if self.next_masks is None else self.next_masks[going]
            table[going] = chances(target, self.next_states[going], actions, masks)
        return table

    def returns(self, discount: float, ratios: np.ndarray) -> np.ndarray:
        """The return after each row's action, in episodes that all reached their end."""
        if self.truncated.any():
            raise BadInput(
                f"{self.truncated.sum():,} episodes were cut off, so their returns are unknown. "
                "Use whole episodes, or a method that bootstraps, such as lstd with lam=1."
            )
        return returns(self.rewards, discount * ~self.ends, ratios)

    def _check_actions(self, actions: int, whose: str) -> None:
        if self.actions.max() >= actions:
            raise BadInput(
                f"The transitions have action {self.actions.max()}, "
                f"and the {whose} has {actions}, numbered from 0."
            )


def _differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    if ours.dtype == object:  # such as dictionaries of arrays
        pairs = zip(ours, theirs, strict=True)
        return np.array([not data_equivalence(*pair, exact=True) for pair in pairs], bool)
    return (ours != theirs).any(axis=tuple(range(1, ours.ndim)))


def _index(column: np.ndarray) -> np.ndarray:
    return (column >= 0) & (column < 2**31) & (column == np.floor(column))


def _flag(column: np.ndarray) -> np.ndarray:
    return (column == 0) | (column == 1)


@compiled
def returns(rewards: np.ndarray, discounts: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """G[t] = R[t] + discount * ratio[t + 1] * G[t + 1]"""
    gains = rewards.copy()
    for t in range(len(gains) - 2, -1, -1):
        if discounts[t] and ratios[t + 1]:
            gains[t] += discounts[t] * ratios[t + 1] * gains[t + 1]
    return gains


def chances(
    policy: Policy, states: Any, actions: int | None = None, masks: np.ndarray | None = None
) -> np.ndarray:
    """A policy's probabilities `[N, actions]` in a batch of states, among the legal actions."""
    if masks is not None:
        actions = masks.shape[1]
    if isinstance(policy, _EpsilonGreedy) and masks is not None and policy.q.actions == actions:
        table = np.array(list(map(policy, states, masks, strict=True)))
    elif callable(policy):
        table = np.array([policy(state) for state in states], float)
    elif np.ndim(policy) == 1:
        table = np.tile(np.asarray(policy, float), (len(states), 1))
    else:
        rows, table = np.asarray(states), np.atleast_1d(np.asarray(policy, float))
        numbered = rows.ndim == 1 and rows.dtype.kind in "iu"
        if not (numbered and rows.min() >= 0 and rows.max() < len(table)):
            raise BadInput(f"A policy table of {len(table)} rows needs states from 0 below that.")
        table = table[rows]
    if (
        table.ndim != 2
        or actions not in (None, table.shape[1])
        or not ((table >= 0).all() and (abs(table.sum(axis=1) - 1) < 1e-5).all())
    ):
        raise BadInput(
            f"A policy must give a probability to each of the {actions or 'possible'} actions, "
            "and they must sum to 1."
        )
    if masks is None:
        return table
    table = table * masks
    table += masks * ~table.any(axis=1, keepdims=True)  # it wants none of them, so any will do
    return table / table.sum(axis=1, keepdims=True)


def epsilon_greedy(q: Approximator, epsilon: float = 0.0) -> Callable[..., np.ndarray]:
    """The policy that takes q's first best action, and a random one with chance `epsilon`.

    It takes a state, and an action mask if there is one.
    """
    return _EpsilonGreedy(q, epsilon)


class _EpsilonGreedy:
    def __init__(self, q: Approximator, epsilon: float) -> None:
        self.q, self._epsilon = q, checks.number("epsilon", epsilon, 1)
        self._every_action = np.ones(action_count(q), bool)

    def __call__(self, state: Any, mask: ArrayLike | None = None) -> np.ndarray:
        legal = self._every_action if mask is None else np.asarray(mask, bool)
        row = self._epsilon * legal / np.count_nonzero(legal)
        row[self.q.best(self.q.encode([state]), legal)] += 1 - self._epsilon
        return row


def action_count(q: Approximator) -> int:
    if not q.actions:
        raise BadInput("This needs action values. Make the approximator with actions=N.")
    return q.actions


def discrete_actions(env: gymnasium.Env) -> range:
    """An environment's actions, by index."""
    if not isinstance(env, gymnasium.Env):
        raise BadInput(f"Expected an environment, as gymnasium.make gives, not {env!r}.")
    if not isinstance(space := env.action_space, gymnasium.spaces.Discrete):
        raise BadInput(f"The environment has the actions {space}, and needs Discrete ones.")
    return range(space.start, space.start + space.n)


def mask_reader(env: gymnasium.Env) -> Callable[[Any, Any, bool], np.ndarray | None]:
    """From a state, its info and whether it is the last, to its legal actions, or None for all."""
    find, actions = mask_finder(env), len(discrete_actions(env))

    def read(state: Any, info: Any, last: bool) -> np.ndarray | None:
        if (given := find(state, info)) is None:
            return None
        mask = np.array(given, bool)
        if mask.shape != (actions,) or not (last or mask.any()):
            raise BadInput(f"An action mask must allow some of {actions} actions, and is {given}.")
        return mask if mask.any() else None

    return read


def seeded(seed: int) -> tuple[np.random.Generator, int]:
    """An agent's random numbers and an environment's seed, independent of each other."""
    rng = np.random.default_rng(checks.count("seed", seed, least=0))
    return rng, int(rng.integers(2**31))


def collect(
    env: gymnasium.Env,
    policy: Policy | None = None,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    max_steps: int = MAX_EPISODE_STEPS,
    seed: int = 0,
) -> Transitions:
    """Follow a policy, by default the uniform one, until `episodes` or `steps` are logged."""
    actions, max_steps = discrete_actions(env), checks.count("max_steps", max_steps)
    episodes_left, steps = checks.budget(episodes, steps)
    policy = np.full(len(actions), 1 / len(actions)) if policy is None else policy
    fixed = not callable(policy) and np.ndim(policy) == 1
    rng, env_seed = seeded(seed)
    mask_of, every_action = mask_reader(env), np.ones(len(actions), bool)

    def start(seed: int | None) -> tuple[Any, np.ndarray | None]:
        state, info = env.reset(seed=seed)
        return deepcopy(state), mask_of(state, info, False)  # some environments reuse the array

    rows: list[tuple] = []
    masks: list[tuple] = []
    (state, mask), length, masked = start(env_seed), 0, False
    for step in range(steps):
        masked = masked or mask is not None
        if masked or not (fixed and step):
            odds = chances(policy, [state], len(actions), None if mask is None else mask[None])[0]
            edges = list(itertools.accumulate(odds.tolist()))
        action = bisect(edges, rng.random() * edges[-1])
        seen, reward, terminated, truncated, info = env.step(actions[action])
        next_state, next_mask = deepcopy(seen), mask_of(seen, info, terminated or truncated)
        length += 1
        truncated = truncated or length == max_steps
        rows.append((state, action, reward, next_state, terminated, truncated, odds[action]))
        masks.append(tuple(every_action if one is None else one for one in (mask, next_mask)))
        state, mask = next_state, next_mask
        if terminated or truncated:
            if not (episodes_left := episodes_left - 1):
                break
            (state, mask), length = start(None), 0
    columns = [*zip(*rows, strict=True), *(zip(*masks, strict=True) if masked else ())]
    return Transitions(*map(_as_array, columns))


def _as_array(column: tuple) -> np.ndarray:
    try:
        return np.array(column)
    except ValueError:  # states that are tuples of arrays of different shapes
        return np.fromiter(column, object)
