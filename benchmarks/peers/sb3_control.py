"""Stable-Baselines3's DQN with the recipe that its zoo has tuned for an environment.

sb3_control.py ENV STEPS    the seconds for the whole recipe, from its speed over STEPS steps
"""

import sys
import time

import torch
from stable_baselines3 import DQN

KEYS: tuple[str, ...] = (
    "learning_rate",
    "batch_size",
    "buffer_size",
    "gamma",
    "target_update_interval",
)
KEYS += ("train_freq", "gradient_steps", "exploration_final_eps")
# The steps, the warm-up, and the values of KEYS, from rl-zoo3's hyperparams/dqn.yml.
RECIPES = {
    "CartPole-v1": (50_000, 1000, (2.3e-3, 64, 100_000, 0.99, 10, 256, 128, 0.04)),
    "Acrobot-v1": (100_000, 0, (6.3e-4, 128, 50_000, 0.99, 250, 4, -1, 0.1)),
    "MountainCar-v0": (120_000, 1000, (4e-3, 128, 10_000, 0.98, 600, 16, 8, 0.07)),
    "LunarLander-v3": (100_000, 0, (6.3e-4, 128, 50_000, 0.99, 250, 4, -1, 0.1)),
}


def seconds(env: str, steps: int, threads: int) -> float:
    torch.set_num_threads(threads)
    total, warmup, values = RECIPES[env]
    recipe: dict = dict(zip(KEYS, values, strict=True)) | {
        "policy_kwargs": {"net_arch": [256, 256]}
    }
    model = DQN("MlpPolicy", env, learning_starts=0, device="cpu", seed=0, **recipe)
    model.learn(256)
    first, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return (total - warmup) * (time.perf_counter() - started) / (model.num_timesteps - first)


if __name__ == "__main__":
    print(
        min(
            seconds(sys.argv[1], int(sys.argv[2]), threads)
            for threads in {1, torch.get_num_threads()}
        )
    )
