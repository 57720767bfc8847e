"""Batch methods: the weights at which the updates of all the data sum to zero."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from scipy import sparse

from dqn_core.errors import BadInput, unknown
from trainer.classic import checks
from trainer.classic.approximators import Linear, blocks
from trainer.classic.experience import Policy, Transitions, action_count
from trainer.classic.result import Result
from trainer.classic.solvers import SOLVERS, dense
from trainer.classic.sparse import compiled
from trainer.classic.support import Support

MAX_WEIGHTS = 12_000
CACHED_BLOCKS = 16

SolverName = Literal["direct", "sherman-morrison"]
# For some rows and their encoded next states: how much of each next value is bootstrapped from.
Successors = Callable[[slice, np.ndarray], np.ndarray]


def lsmc(
    data: Transitions,
    v: Linear,
    *,
    discount: float,
    target: Policy | None = None,
    solver: SolverName = "direct",
    ridge: float = 0.0,
) -> Result:
    """Least-squares Monte Carlo: 0 = Σ x(S) (G - v(S))."""
    system, ratios = _System("LSMC", data, v, discount, solver, ridge), data.ratios(target)
    return system.solve(data.returns(system.discount, ratios), None, ratios)


def lstd(
    data: Transitions,
    v: Linear,
    *,
    discount: float,
    lam: float = 0.0,
    target: Policy | None = None,
    solver: SolverName = "direct",
    ridge: float = 0.0,
) -> Result:
    """LSTD(λ): 0 = Σ δE. It fits v or q: of `target`, else of the policy that acted."""
    lam = checks.number("lam", lam, 1)
    system = _System("LSTD", data, v, discount, solver, ridge, lam)
    # One step of q starts from the action taken, so nothing needs correcting.
    ratios = data.ratios(None if v.actions and not lam else target)
    if not v.actions:
        return system.solve(data.rewards, lambda rows, xs: np.ones((len(xs), 1)), ratios)
    if target is not None:
        chances = data.next_chances(target, v.actions)
        return system.solve(data.rewards, lambda rows, xs: chances[rows], ratios)
    following = data.next_actions()
    return system.solve(
        data.rewards, lambda rows, xs: system.one_hot(following[rows]), ratios, following >= 0
    )


def lstdq(
    data: Transitions,
    q: Linear,
    *,
    discount: float,
    target: Policy | None = None,
    solver: SolverName = "direct",
    ridge: float = 0.0,
) -> Result:
    """The action values of `target`, by default greedy on q, from the data of any policy."""
    action_count(q)
    if target is None:
        return _System("LSTDQ", data, q, discount, solver, ridge).evaluate_greedy()
    result = lstd(data, q, discount=discount, target=target, solver=solver, ridge=ridge)
    return replace(result, method="LSTDQ")


def lspi(
    data: Transitions,
    q: Linear,
    *,
    discount: float,
    max_iterations: int = 30,
    solver: SolverName = "direct",
    ridge: float = 0.0,
) -> Result:
    """Least-squares policy iteration: LSTDQ on the greedy policy, until that policy repeats."""
    action_count(q)
    system = _System("LSPI", data, q, discount, solver, ridge)
    iterations: list[np.ndarray] = []
    start = q.weights.copy()
    outcome = f"The policy was still changing after {max_iterations} iterations."
    for _ in range(checks.count("max_iterations", max_iterations)):
        try:
            result = system.evaluate_greedy()
        except BadInput:
            q.weights = start
            raise
        # Weights are compared, and not actions, because rounding flips actions that tie.
        tolerance = 1e-8 * np.abs(q.weights).max()
        repeats = [np.abs(q.weights - old).max() <= tolerance for old in reversed(iterations)]
        iterations.append(q.weights.copy())
        if any(repeats):
            period = repeats.index(True) + 1
            outcome = f"The policy chatters in a cycle of {period}." if period > 1 else ""
            break
    note = f"{outcome} {result.note}".strip()
    return replace(result, note=note, iterations=tuple(iterations), converged=not outcome)


class _System:
    """Σ E (x - discount x')ᵀ w = Σ E R over some transitions, built a block of rows at a time."""

    def __init__(
        self,
        method: str,
        data: Transitions,
        v: Linear,
        discount: float,
        solver: str,
        ridge: float,
        lam: float = 0.0,
    ) -> None:
        if not isinstance(v, Linear):
            raise BadInput(f"{method} needs a Linear approximator, not {type(v).__name__}.")
        if solver not in SOLVERS:
            raise unknown("solver", str(solver), SOLVERS)
        advice = "Use fewer features, or an incremental method."
        checks.within_limit("weights to solve for", v.weights.size, MAX_WEIGHTS, advice)
        self.method, self.data, self.v, self.lam = method, data, v, lam
        self.discount = checks.number("discount", discount, 1)
        self.solver, self.ridge = SOLVERS[solver], checks.number("ridge", ridge)
        actions = data.outputs(v)
        width = v.weights.size if lam else v.features.active * v.outputs
        self.blocks = list(blocks(len(data), width))

        @lru_cache(CACHED_BLOCKS)
        def encoded(block: int) -> tuple[Any, np.ndarray]:
            rows = self.blocks[block]
            x = self.matrix(v.encode(data.states[rows]), self.one_hot(actions[rows]))
            return x, v.encode(data.next_states[rows])

        self.encoded = encoded
        self.energy: np.ndarray = self.total(lambda x: (x * x).sum(axis=0))

    def total(self, of: Callable[[Any], Any]) -> Any:
        return sum(of(self.encoded(block)[0]) for block in range(len(self.blocks)))

    def one_hot(self, actions: np.ndarray) -> np.ndarray:
        return np.eye(self.v.outputs).take(actions, axis=0)

    def matrix(self, xs: np.ndarray, shares: np.ndarray) -> Any:
        """The rows Σ share(a) x(s, a), as a sparse matrix if the features are."""
        features = self.v.features
        if not features.binary:
            return np.einsum("na,nf->naf", shares, xs).reshape(len(xs), -1)
        rows, actions = np.nonzero(shares)
        places = xs[rows] + features.size * actions[:, None]
        amounts = shares[rows, actions].repeat(features.active)
        entries = amounts, (rows.repeat(features.active), places.ravel())
        return sparse.csr_array(entries, (len(xs), self.v.weights.size))

    def evaluate_greedy(self) -> Result:
        def best(rows: slice, xs: np.ndarray) -> np.ndarray:
            return self.one_hot(self.v.best(xs, None if masks is None else masks[rows]))

        masks, self.v.support = self.data.next_masks, self.support
        result = self.solve(self.data.rewards, best, np.ones(len(self.data)))
        self.v.support = self.support
        if not self.support:
            return result
        note = f"{result.note} The greedy policy keeps to the actions that the data supports."
        return replace(result, note=note.strip())

    @cached_property
    def support(self) -> Support | None:
        shape = self.v.outputs, self.v.features.size
        if self.v.features.binary:
            return Support.of_counts(self.energy.reshape(shape))

        def moments(x: np.ndarray) -> np.ndarray:
            by_action = np.moveaxis(x.reshape(-1, *shape), 0, 1)
            return by_action.mT @ by_action

        with np.errstate(all="ignore"):  # `solve` reports an overflow
            total = self.total(moments)
        return Support.of_moments(total) if np.isfinite(total).all() else None

    def solve(
        self,
        rewards: np.ndarray,
        successors: Successors | None,
        ratios: np.ndarray,
        usable: np.ndarray | bool = True,
    ) -> Result:
        data, solver = self.data, self.solver(self.energy, self.ridge)
        importance = (np.ones(len(data)) if self.v.actions else ratios) * usable
        discounts = self.discount * ~data.terminated
        decays = self.discount * self.lam * ratios * usable * ~np.roll(data.ends, 1)
        trace = np.zeros(self.v.weights.size)
        with np.errstate(all="ignore"):  # overflow is reported below
            for block, rows in enumerate(self.blocks):
                x, next_xs = self.encoded(block)
                z = x if (importance[rows] == 1).all() else sparse.diags_array(importance[rows]) @ x
                if self.lam:
                    z = _traces(dense(z), decays[rows], trace)
                if successors:
                    x = x - self.matrix(next_xs, successors(rows, next_xs) * discounts[rows, None])
                solver.add(z, x, rewards[rows])
            weights, change = solver.solve()
        self.check_solved(weights, change)
        self.v.weights = weights
        unused = np.count_nonzero(self.energy == 0)
        note = (
            f"Regularised: the data never uses {unused:,} of {weights.size:,} weights, "
            "which were set to 0."
        )
        return Result(self.v, self.method, self.discount, len(data), note=note if unused else "")

    def check_solved(self, weights: np.ndarray, change: np.ndarray) -> None:
        """Without a solution, each refinement moves the values as far as the one before."""
        if not np.isfinite(weights).all():
            raise BadInput(
                f"{self.method} overflowed: the features, rewards or importance ratios are too "
                "large. Scale them, or lower lam."
            )
        if np.abs(change).max() <= 1e-6 * np.abs(weights).max():
            return
        moved, size = self.total(lambda x: np.square(x @ np.c_[change, weights]).sum(axis=0))
        if moved > 0.01 * size:
            cause = (
                "with a discount of 1, some states never reach the end of an episode"
                if self.discount == 1
                else "the next states' features cancel the states' own, as they can off-policy"
            )
            raise BadInput(
                f"{self.method}'s system is singular and has no solution: {cause}. "
                "Lower the discount, add data, or pass a ridge above 0."
            )


@compiled
def _traces(gradients: np.ndarray, decays: np.ndarray, trace: np.ndarray) -> np.ndarray:
    """E[t] = decay[t] * E[t - 1] + gradient[t]. `trace` carries E from one block to the next."""
    traces = np.empty(gradients.shape)
    for t in range(len(traces)):
        for i in range(len(trace)):
            traces[t, i] = trace[i] = decays[t] * trace[i] + gradients[t, i]
    return traces
