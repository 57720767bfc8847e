"""The three ways to feed a rule: act in an environment, read a log in order, or replay it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from typing import Any

import gymnasium
import numpy as np

from dqn_core.errors import BadInput
from trainer.classic import checks, experience
from trainer.classic.approximators import Approximator
from trainer.classic.checks import Schedule
from trainer.classic.experience import Policy, Transitions
from trainer.classic.result import Result
from trainer.classic.rules import RUNAWAY, Diverged, MonteCarlo, Rule, Step

# Called after each episode, with the number that have ended.
Watch = Callable[[int], object]


def control(
    env: gymnasium.Env,
    q: Approximator,
    rule: Rule,
    *,
    discount: float,
    episodes: int | None = None,
    steps: int | None = None,
    epsilon: Schedule = 0.1,
    max_steps: int = experience.MAX_EPISODE_STEPS,
    seed: int = 0,
    watch: Watch | None = None,
) -> Result:
    """Act ε-greedily on q while learning it, until `episodes` or `steps` have passed.

    `epsilon` may be a function of the episode.
    """
    actions = experience.discrete_actions(env)
    if experience.action_count(q) != len(actions):
        raise BadInput(f"The environment has {len(actions)} actions, and q has {q.actions}.")
    episodes, steps = checks.budget(episodes, steps)
    max_steps = checks.count("max_steps", max_steps)
    exploration = checks.schedule("epsilon", epsilon, 1)
    rng, env_seed = experience.seeded(seed)
    scores, lengths = [], []
    every_action, mask_of = list(range(len(actions))), experience.mask_reader(env)

    def choose(xs: np.ndarray, mask: np.ndarray | None, epsilon: float) -> int:
        legal = every_action if mask is None else np.flatnonzero(mask).tolist()
        if epsilon and rng.random() < epsilon:
            return legal[int(rng.random() * len(legal))]
        values = q.values(xs).tolist()[0]
        if mask is not None:
            values = [values[action] for action in legal]
        best = max(values)
        if values.count(best) == 1:  # also a NaN, which the rule then reports
            return legal[values.index(best)]
        ties = [action for action, value in zip(legal, values, strict=True) if value == best]
        return ties[int(rng.random() * len(ties))]

    run = _Run(q, rule, discount)
    with run.guarded():
        for episode in range(episodes):
            if not (allowed := min(max_steps, steps - rule.steps)):
                break
            explore, score, length, ended = exploration(episode), 0.0, 0, False
            state, info = env.reset(seed=None if episode else env_seed)
            xs = q.encode([state])
            action = choose(xs, mask_of(state, info, False), explore)
            while not ended:
                state, reward, terminated, truncated, info = env.step(actions[action])
                if not math.isfinite(reward := float(reward)):
                    raise BadInput(f"The environment gave the reward {reward}.")
                next_xs, mask = q.encode([state]), mask_of(state, info, terminated or truncated)
                next_action = choose(next_xs, mask, 0.0 if rule.greedy else explore)
                gamma = 0.0 if terminated else rule.discount
                rule.observe(Step(xs[0], action, reward, gamma, next_xs[0], next_action))
                xs, action = next_xs, choose(next_xs, mask, explore) if rule.greedy else next_action
                score, length = score + reward, length + 1
                ended = terminated or truncated or length == allowed
            rule.end_episode()
            scores.append(score)
            lengths.append(length)
            if watch:
                watch(episode + 1)
    return run.result(scores=np.array(scores), lengths=np.array(lengths, int))


def learn(
    data: Transitions,
    v: Approximator,
    rule: Rule,
    *,
    discount: float,
    target: Policy | None = None,
    passes: int = 1,
    seed: int = 0,
    watch: Watch | None = None,
) -> Result:
    """Learn v or q from transitions in their order: of `target`, else of the policy that acted."""
    passes, episodes = checks.count("passes", passes), 0
    run = _Run(v, rule, discount)
    log = _Log(data, rule, target, experience.seeded(seed)[0])
    with run.guarded():
        for _ in range(passes):
            for rows in v.blocks(len(data)):
                for step, ends in zip(log.steps(rows), data.ends[rows].tolist(), strict=True):
                    if step.next_action >= 0:
                        rule.observe(step)
                    if ends:
                        rule.end_episode()
                        episodes += 1
                        if watch:
                            watch(episodes)
    return run.result()


def replay(
    data: Transitions,
    v: Approximator,
    rule: Rule,
    *,
    updates: int,
    discount: float,
    target: Policy | None = None,
    seed: int = 0,
) -> Result:
    """SGD with experience replay: learn from transitions drawn at random.

    `MonteCarlo` draws (state, return) pairs and approaches `lsmc`; `TD` approaches `lstd`.
    """
    if rule.lam:
        raise BadInput("Replay draws single steps, so lam must be 0. For traces, use learn.")
    updates, rng = checks.count("updates", updates), experience.seeded(seed)[0]
    run = _Run(v, rule, discount)
    if isinstance(rule, MonteCarlo):
        gains, ended = data.returns(rule.discount, data.ratios(target)), np.ones(len(data))
        data = Transitions(
            data.states,
            data.actions,
            gains,
            data.states,
            ended,
            None,
            data.probabilities,
            data.masks,
        )
    log = _Log(data, rule, target, rng)
    usable = np.flatnonzero(log.next_actions >= 0)
    with run.guarded():
        for block in v.blocks(updates):
            for step in log.steps(rng.choice(usable, block.stop - block.start)):
                rule.observe(step)
                rule.end_episode()
    return run.result()


class _Log:
    """Transitions as the steps that a rule needs."""

    def __init__(
        self, data: Transitions, rule: Rule, target: Policy | None, rng: np.random.Generator
    ) -> None:
        self.data, self.rule, self.rng = data, rule, rng
        self.actions = data.outputs(rule.v)
        if rule.greedy and experience.action_count(rule.v) and target is not None:
            raise BadInput(f"{type(rule).__name__} learns the greedy policy, and takes no target.")
        # One step of q starts from the action taken, so nothing needs correcting.
        uncorrected = rule.v.actions and not rule.lam and not isinstance(rule, MonteCarlo)
        self.ratios = data.ratios(None if uncorrected else target)
        self.next_actions = np.zeros_like(self.actions)
        self.next_chances = None
        if rule.v.actions and target is not None:
            self.next_chances = data.next_chances(target, rule.v.actions)
        elif rule.v.actions and not rule.greedy:
            self.next_actions = data.next_actions()

    def steps(self, rows: slice | np.ndarray) -> Iterator[Step]:
        data, v = self.data, self.rule.v
        next_actions = self.next_actions[rows]
        if self.next_chances is not None:
            edges = self.next_chances[rows].cumsum(axis=1)
            next_actions = (self.rng.random((len(edges), 1)) * edges[:, -1:] >= edges).sum(axis=1)
        steps = map(
            Step,
            v.encode(data.states[rows]),
            self.actions[rows].tolist(),
            data.rewards[rows].tolist(),
            (self.rule.discount * ~data.terminated[rows]).tolist(),
            v.encode(data.next_states[rows]),
            next_actions.tolist(),
            self.ratios[rows].tolist(),
            strict=True,
        )
        if not self.rule.greedy:
            return steps
        # Lazily, so that the best action is the best under the newest weights.
        masks = repeat(None) if data.next_masks is None else data.next_masks[rows]
        return (
            replace(step, next_action=int(v.best(step.next_x[None], mask)[0]))
            for step, mask in zip(steps, masks, strict=False)
        )


class _Run:
    """One run of a rule, which ends with finite weights whatever happens to the values."""

    def __init__(self, v: Approximator, rule: Rule, discount: float) -> None:
        rule.start(v, discount)
        self.v, self.rule, self.diverged = v, rule, False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        before = self.v.weights.copy()
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                yield
        except Diverged:
            self.diverged = True
        largest = np.abs(self.v.weights).max()
        self.diverged |= not largest < RUNAWAY * self.rule.scale
        if not np.isfinite(largest):
            self.v.weights = before

    def result(self, **more: Any) -> Result:
        rule, method = self.rule, type(self.rule).__name__
        note = (
            f"{method} diverged by step {rule.steps:,}. Lower the step size; off-policy or with "
            "a network, use a gradient method."
        )
        note = note if self.diverged else ""
        return Result(self.v, method, rule.discount, rule.steps, self.diverged, note, **more)
