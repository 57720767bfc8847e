"""Stable-Baselines3's evaluation of an untrained network: the 2015 one on Pong, with sticky
actions, or two layers of 64 on MountainCar.

sb3_evaluate.py ENV tune STEPS                 the speed of each set-up, over so many steps
sb3_evaluate.py ENV play KIND COUNT EPISODES   whole episodes, with one set-up
"""

import json
import sys
import time
from typing import Any

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

gymnasium.register_envs(ale_py)
KINDS = {"dummy": DummyVecEnv, "subproc": SubprocVecEnv}
ENV = sys.argv[1]
ATARI_SET_UPS = [("dummy", 1), ("dummy", 8), *(("subproc", count) for count in (4, 8, 16, 32))]
VECTOR_SET_UPS = [("dummy", 16), ("dummy", 64), ("subproc", 8)]


def build(kind: str, count: int) -> tuple[DQN, Any]:
    processes: dict[str, Any] = {
        "vec_env_cls": KINDS[kind],
        # Its default would import PyTorch again for every environment.
        "vec_env_kwargs": {"start_method": "fork"} if kind == "subproc" else None,
    }
    if ENV != "pong":
        env = make_vec_env(ENV, count, seed=0, **processes)
        model = DQN("MlpPolicy", env, buffer_size=count, device="cpu", seed=0)
        return model, model.get_env()
    env = make_atari_env(
        "PongNoFrameskip-v4",
        count,
        seed=0,
        wrapper_kwargs={"clip_reward": False, "terminal_on_life_loss": False},
        env_kwargs={"repeat_action_probability": 0.25},
        **processes,
    )
    model = DQN("CnnPolicy", VecFrameStack(env, 4), buffer_size=count, device="cpu", seed=0)
    return model, model.get_env()


def speed(kind: str, count: int, steps: int) -> dict[str, Any]:
    model, env = build(kind, count)
    observations = env.reset()
    model.predict(observations, deterministic=True)
    rounds = steps // count
    started = time.perf_counter()
    for _ in range(rounds):
        observations, *_ = env.step(model.predict(observations, deterministic=True)[0])
    seconds = time.perf_counter() - started
    env.close()
    return {"kind": kind, "count": count, "steps_per_second": rounds * count / seconds}


def play(kind: str, count: int, episodes: int) -> dict[str, int]:
    model, env = build(kind, count)
    steps = 0

    def count_step(*_: object) -> None:  # called once for each step of an episode that counts
        nonlocal steps
        steps += 1

    evaluate_policy(model, env, n_eval_episodes=episodes, deterministic=True, callback=count_step)
    env.close()
    return {"steps": steps}


if __name__ == "__main__":
    if sys.argv[2] == "tune":
        set_ups = ATARI_SET_UPS if ENV == "pong" else VECTOR_SET_UPS
        print(json.dumps([speed(*set_up, int(sys.argv[3])) for set_up in set_ups]))
    else:
        print(json.dumps(play(sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))))
