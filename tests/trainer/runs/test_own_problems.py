"""Training on what users bring: their spaces, masks, scales and layers."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from dqn_core.errors import DqnError
from serving.policy import Policy
from tests.trainer.parts import TINY
from trainer.runs.folder import Run
from trainer.runs.training import train

QUICK = TINY | {"optimizer.learning_rate": 1e-2, "learning.update_period": 4, "learning.n_step": 1}


class Doors(gymnasium.Env):
    """One choice. The lit door pays 3, the next 1 and the last nothing. One door is locked."""

    action_space = Discrete(3)
    observation_space = Dict(
        lit=Discrete(3),
        view=Box(0, 255, (4, 4, 1), np.uint8),
        clock=Box(0, 1e6, (1,)),
        action_mask=MultiBinary(3),
    )

    def __init__(self, scale=1.0, breaks_at=None):
        self.scale, self.steps_left = scale, breaks_at or np.inf

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, self.locked = self.np_random.integers(3, size=2)
        return seen(self.lit, self.locked), {}

    def step(self, action):
        assert action != self.locked, "an illegal action"
        self.steps_left -= 1
        reward = [3, 1, 0][(action - self.lit) % 3] * self.scale if self.steps_left else np.nan
        return seen(self.lit, self.locked), reward, True, False, {}


def seen(lit, locked):
    view, clock = np.full((4, 4, 1), 9, np.uint8), np.float32([5e5])
    return {
        "lit": lit,
        "view": view,
        "clock": clock,
        "action_mask": np.int8(np.arange(3) != locked),
    }


def torso(inputs):
    from trainer.networks.backend import keras

    return keras.layers.Dense(12, "tanh")(inputs["lit"])


gymnasium.register("Doors-v0", Doors)
MODULE = "tests.trainer.runs.test_own_problems"


def train_doors(home, steps=1500, overrides=None, **env_args):
    options = {"env_args": env_args, "overrides": QUICK | (overrides or {}), "run_id": "a"}
    return train(home=home, env=f"{MODULE}:Doors-v0", steps=steps, **options)


@pytest.mark.parametrize(("scale", "head"), [(1e4, "scalar"), (1e-4, "scalar"), (100, "c51")])
def test_masks_hold_and_values_are_served_in_the_environments_units(tmp_path, scale, head):
    overrides = {"network.head": head, "learning.discount": 0.5}
    policy = Policy(train_doors(tmp_path, overrides=overrides, scale=scale).model_dir)
    actions, q_values = policy([seen(lit=1, locked=0), seen(lit=1, locked=1)])
    assert actions.tolist() == [1, 2]
    assert q_values.max(axis=1) == pytest.approx([3 * scale, scale], rel=0.1)


def test_a_users_torso_trains_resumes_and_exports(tmp_path):
    overrides = {"network.torso": f"{MODULE}:torso"}
    first, same = (train_doors(tmp_path / name, 300, overrides).model_dir for name in "ab")
    assert Policy(first).manifest.id == Policy(same).manifest.id
    policy = Policy(train_doors(tmp_path / "a", 1500, overrides).model_dir)
    assert policy(seen(lit=2, locked=0))[0] == [2]


def test_a_fault_is_the_environments_and_the_work_before_it_is_saved(tmp_path):
    with pytest.raises(DqnError, match=r"environment .*Doors.*step \d+ is kept"):
        train_doors(tmp_path, breaks_at=40)
    assert Run(tmp_path, "a").state().steps > 600
