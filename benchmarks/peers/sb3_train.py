"""Stable-Baselines3's DQN on the 2015 network, with 32 samples for every 4 agent steps.

sb3_train.py GAME WARMUP STEPS KIND:COUNT...    each set-up's agent steps a second after the warm-up
"""

import json
import sys
import time

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

gymnasium.register_envs(ale_py)


def speed(game: str, warmup: int, steps: int, kind: str, count: int) -> float:
    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    options = forked if kind == "subproc" else {"vec_env_cls": DummyVecEnv}
    name = f"{game.title().replace('_', '')}NoFrameskip-v4"
    env = VecFrameStack(make_atari_env(name, count, 0, **options), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=warmup + steps,
        learning_starts=warmup // 2,
        batch_size=32,
        train_freq=max(4 // count, 1),
        gradient_steps=max(count // 4, 1),
        target_update_interval=10_000,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device="cpu",
        seed=0,
    )
    model.learn(warmup)
    first, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    seconds = time.perf_counter() - started
    env.close()
    return (model.num_timesteps - first) / seconds


if __name__ == "__main__":
    game, warmup, steps, *set_ups = sys.argv[1:]
    speeds = {}
    for set_up in set_ups:
        kind, count = set_up.split(":")
        speeds[set_up] = speed(game, int(warmup), int(steps), kind, int(count))
    print(json.dumps(speeds))
