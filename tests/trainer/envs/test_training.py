"""Whole runs on actors."""

import psutil
import pytest

import dqn
from serving.contract import Manifest
from tests.trainer.envs.playing import own
from trainer import envs

SMALL = {"network.hidden": [8], "replay.warmup_steps": 200, "validation.period": 0}


def test_actors_change_no_model_and_losing_one_loses_no_work(tmp_path):
    def train(run_id, steps, **options):
        options |= {"env": own("Closed"), "overrides": SMALL}
        return dqn.train(home=tmp_path, run_id=run_id, steps=steps, **options)

    def kill_an_actor(row):
        started = set(psutil.Process().children(recursive=True)) - before
        for actor in [one for one in started if not one.children()][:1]:
            actor.kill()

    before = set(psutil.Process().children(recursive=True))
    here, apart = train("here", 400), train("apart", 400, actors=8)
    assert Manifest.read(here.model_dir).id == Manifest.read(apart.model_dir).id
    with pytest.raises(envs.ActorLost, match=r"was lost.*step 1,0\d\d"):
        train("apart", 5000, actors=2, callback=kill_an_actor)
    assert dqn.export("apart", home=tmp_path).steps >= 1000
    assert set(psutil.Process().children(recursive=True)) <= before
