"""Training on what users bring: their spaces, masks, scales and layers."""

import errno

import pytest

from dqn_core.errors import DqnError
from serving.policy import Policy
from tests.trainer.doors import seen
from tests.trainer.parts import TINY
from trainer.runs import checkpoint
from trainer.runs.folder import Run
from trainer.runs.training import train

QUICK = TINY | {"optimizer.learning_rate": 1e-2, "learning.update_period": 4, "learning.n_step": 1}


MODULE = "tests.trainer.doors"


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


def test_a_histogram_holds_the_returns_of_long_episodes(tmp_path):
    overrides = QUICK | {"network.head": "histogram", "learning.n_step": 30}
    overrides |= {"learning.random_action_ends_return": False, "learning.target_period": 40}
    rows = []
    train(
        home=tmp_path, env="MountainCar-v0", steps=3000, overrides=overrides, callback=rows.append
    )
    assert rows[-1]["mean_max_q"] == pytest.approx(-100, rel=0.15)  # -1 for ever


def test_a_users_torso_trains_resumes_and_exports(tmp_path):
    overrides = {"network.torso": f"{MODULE}:torso"}
    first, same = (train_doors(tmp_path / name, 300, overrides).model_dir for name in "ab")
    assert Policy(first).manifest.id == Policy(same).manifest.id
    policy = Policy(train_doors(tmp_path / "a", 1500, overrides).model_dir)
    assert policy(seen(lit=2, locked=0))[0] == [2]


def test_a_fault_is_the_environments_and_the_work_before_it_is_saved(tmp_path):
    with pytest.raises(DqnError, match=r"environment .*Doors.*step [\d,]+ is kept"):
        train_doors(tmp_path, 3000, breaks_at=120)
    assert Run(tmp_path, "a").state().steps > 1800


def test_a_full_disk_does_not_hide_the_environments_fault(tmp_path, monkeypatch):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "_save", fill_up)
    with pytest.raises(DqnError, match=r"environment .*Doors"):
        train_doors(tmp_path, 3000, breaks_at=120)
