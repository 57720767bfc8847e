"""Stable-Baselines3's DQN on the waiting simulator, with a process for each environment.

sb3_actors.py PROCESSES WORK    agent steps a second after the warm-up; WORK is JSON
"""

import json
import sys
import time

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv


def speed(processes: int, work: dict, threads: int) -> float:
    torch.set_num_threads(threads)
    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = make_vec_env("waiting:Waiting-v0", processes, 0, **forked)
    model = DQN(
        "MlpPolicy",
        env,
        learning_starts=work["warmup"],
        batch_size=work["batch_size"],
        train_freq=1,
        gradient_steps=processes // work["update_period"],
        policy_kwargs={"net_arch": work["hidden"]},
        exploration_initial_eps=work["epsilon"],
        exploration_final_eps=work["epsilon"],
        device="cpu",
        seed=0,
    )
    model.learn(2 * work["warmup"])
    first, started = model.num_timesteps, time.perf_counter()
    model.learn(work["steps"], reset_num_timesteps=False)
    seconds = time.perf_counter() - started
    env.close()
    return (model.num_timesteps - first) / seconds


if __name__ == "__main__":
    processes, work = int(sys.argv[1]), json.loads(sys.argv[2])
    # One thread is often quicker than PyTorch's default on so small a network. The better counts.
    print(max(speed(processes, work, threads) for threads in (1, torch.get_num_threads())))
