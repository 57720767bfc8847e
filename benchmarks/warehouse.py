"""A warehouse to keep stocked for eight weeks: a Dict observation, a mask, and large rewards."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

WAREHOUSE = "benchmarks.warehouse:Stockroom-v0"
ORDERS = np.array([0, 5, 10, 15, 20, 30])
CAPACITY, DAYS = 40, 56
WEEKDAY_DEMAND, WEEKEND_DEMAND = 3.6, 12.0
PRICE, UNIT_COST, DELIVERY_COST, STORAGE_COST, SHORTAGE_COST = 50, 20, 60, 2, 20


class Stockroom(gymnasium.Env):
    """An order arrives the next day, and the mask forbids those that might not fit."""

    def __init__(self, reward_scale: float = 1.0) -> None:
        self._reward_scale = reward_scale
        self.action_space = spaces.Discrete(len(ORDERS))
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, 100, (1,)),
            on_order=spaces.Box(0, 100, (1,)),
            day=spaces.Discrete(7),
            action_mask=spaces.MultiBinary(len(ORDERS)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._stock, self._on_order, self._day = int(self.np_random.integers(5, 20)), 0, 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        order = int(ORDERS[action])
        if self._stock + self._on_order + order > CAPACITY:
            raise ValueError(f"An order of {order} does not fit.")
        available = self._stock + self._on_order
        demand = self.np_random.poisson(WEEKDAY_DEMAND if self._day % 7 < 5 else WEEKEND_DEMAND)
        sold = min(demand, available)
        self._stock, self._on_order, self._day = available - sold, order, self._day + 1
        costs = UNIT_COST * order + (DELIVERY_COST if order else 0)
        costs += STORAGE_COST * self._stock + SHORTAGE_COST * (demand - sold)
        reward = self._reward_scale * float(PRICE * sold - costs)
        return self._observation(), reward, False, self._day == DAYS, {}

    def _observation(self) -> dict:
        return {
            "stock": np.array([self._stock], np.float32),
            "on_order": np.array([self._on_order], np.float32),
            "day": self._day % 7,
            "action_mask": (self._stock + self._on_order + ORDERS <= CAPACITY).astype(np.int8),
        }


gymnasium.register("Stockroom-v0", f"{__name__}:Stockroom")
