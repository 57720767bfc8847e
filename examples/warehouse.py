"""A warehouse that orders pallets from a supplier. docs/your-environment.md trains on it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

ORDERS = np.array([0, 4, 8, 16, 24])  # pallets, by action
WEEK = np.array([1.6, 1.4, 1.0, 1.0, 1.4, 0.4, 0.2])  # each weekday's share of the mean demand
DAYS = 84
# In euros: for a pallet sold, a lorry, a pallet's night on the shelves, and a customer turned away.
MARGIN, LORRY, STORAGE, SHORTFALL = 40, 150, 4, 25


class Warehouse(gymnasium.Env):
    """Each morning, order some pallets. They arrive two days later, and must fit on the shelves."""

    def __init__(self, shelves: int = 48, demand: float = 5.0) -> None:
        self.shelves, self.demand = shelves, demand
        self.action_space = spaces.Discrete(len(ORDERS))
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, shelves, ()),
            arriving=spaces.Box(0, ORDERS.max(), (2,)),  # tomorrow, and the day after
            weekday=spaces.Discrete(7),
            action_mask=spaces.MultiBinary(len(ORDERS)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.day, self.arriving = 0, [0, 0]
        self.stock = int(self.np_random.integers(self.shelves // 2))
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if not self._fits()[action]:
            raise ValueError(f"There is no room for {ORDERS[action]} more pallets.")
        wanted = self.np_random.poisson(self.demand * WEEK[self.day % 7])
        sold = min(wanted, self.stock)
        self.stock -= sold
        costs = LORRY * (action > 0) + STORAGE * self.stock + SHORTFALL * (wanted - sold)
        self.stock += self.arriving.pop(0)
        self.arriving.append(ORDERS[action])
        self.day += 1
        # The business goes on after the last day, so the episode is truncated, not terminated.
        return self._observation(), float(MARGIN * sold - costs), False, self.day == DAYS, {}

    def _fits(self) -> np.ndarray:
        return self.stock + sum(self.arriving) + ORDERS <= self.shelves

    def _observation(self) -> dict[str, Any]:
        return {
            "stock": np.array(self.stock, np.float32),
            "arriving": np.array(self.arriving, np.float32),
            "weekday": self.day % 7,
            "action_mask": self._fits().astype(np.int8),
        }


def rule_of_thumb(observation: dict[str, Any]) -> int:
    """What the staff do today: order 16 pallets whenever fewer than 20 are here or on their way."""
    low = observation["stock"] + observation["arriving"].sum() < 20
    return 3 if low and observation["action_mask"][3] else 0


gymnasium.register("Warehouse-v0", Warehouse)
