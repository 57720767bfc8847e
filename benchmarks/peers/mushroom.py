"""MushroomRL's side of benchmarks/classic.py. It prints one line of JSON."""

import json
import sys
import time
from typing import Any

import numpy as np
from mushroom_rl.algorithms.value import LSPI, SARSALambdaContinuous
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, MDPInfo
from mushroom_rl.environments import Gym
from mushroom_rl.features import Features
from mushroom_rl.features.basis import PolynomialBasis
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.dataset import compute_episodes_length
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete


def linear(features: Any, actions: int) -> dict[str, Any]:
    return {"input_shape": (features.size,), "output_shape": (actions,), "n_actions": actions}


def sarsa(work: dict[str, Any], seed: int) -> dict[str, Any]:
    np.random.seed(seed)
    env = Gym("MountainCar-v0", horizon=5000, gamma=1.0)
    env.env.seed(seed)
    space = env.info.observation_space
    # It counts the extra tile that a shifted grid needs, so these are the same grids.
    tiles = Tiles.generate(work["tilings"], [work["tiles"] + 1] * 2, space.low, space.high)
    features = Features(tilings=tiles)
    agent = SARSALambdaContinuous(
        env.info,
        EpsGreedy(0.0),
        LinearApproximator,
        Parameter(work["step_size"]),
        work["lam"],
        features,
        linear(features, 3),
    )
    steps: list[Any] = []
    core = Core(agent, env, callbacks_fit=[steps.extend])
    started = time.process_time()
    core.learn(n_episodes=work["episodes"], n_steps_per_fit=1, quiet=True)
    seconds = time.process_time() - started
    return {"seconds": seconds, "lengths": [int(n) for n in compute_episodes_length(steps)]}


def lspi(work: dict[str, Any], seed: int) -> dict[str, Any]:
    low, high = np.array([0.0]), np.array([work["states"] - 1.0])
    features = Features(basis_list=PolynomialBasis.generate(work["degree"], 1, low, high))
    info = MDPInfo(Box(low, high), Discrete(2), work["discount"], np.inf)
    data = [
        (np.array([state]), np.array([action]), reward, np.array([reached]), False, False)
        for state, action, reward, reached in work["samples"]
    ]
    agent = LSPI(info, EpsGreedy(0.0), linear(features, 2), features=features)
    started = time.process_time()
    agent.fit(data)
    seconds = time.process_time() - started
    q = agent.approximator.predict(features(np.arange(work["states"])[:, None]))
    return {"seconds": seconds, "q": q.tolist()}


if __name__ == "__main__":
    # One job a line, so that the two sides can take turns.
    for line in sys.stdin:
        method, work, seed = json.loads(line)
        print(json.dumps({"sarsa": sarsa, "lspi": lspi}[method](work, seed)), flush=True)
