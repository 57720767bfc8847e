"""Small settings and loops for the trainer's tests."""

from pathlib import Path

import numpy as np

from serving.contract import Interface
from trainer.runs.folder import Run
from trainer.runs.parts import Parts
from trainer.runs.plan import Plan, describe
from trainer.settings import config
from trainer.states import StateLayout

TINY = {"network.convolutions": [], "network.hidden": [16], "replay.warmup_steps": 200}
TINY |= {"learning.update_period": 16, "learning.batch_size": 64}


def settings_of(env="catch", **changes):
    """Dots in a key are written as two underscores."""
    return config.resolve({"env": env} | {k.replace("__", "."): v for k, v in changes.items()})


def layout_of(settings):
    return StateLayout(describe(settings), settings.network.downsample)


def made_up_layout(shape=(2,), dtype="float32", downsample=1, **fields):
    fields = {"env": "table", "atari": False, "frame_skip": 1, "full_action_space": False} | fields
    interface = Interface(
        **fields, actions=("a", "b", "c"), observation_shape=shape, observation_dtype=dtype
    )
    return StateLayout(interface, downsample)


def parts_of(settings, run=None):
    return Parts(Plan(run or Run(Path("unused"), "a"), settings, describe(settings), actors=0))


def rounds(parts, steps):
    with parts.source() as source:
        yield from parts.loop.run(source, steps)


def play(parts, steps):
    for _ in rounds(parts, steps):
        pass
    return parts


def trained(settings, steps):
    return play(parts_of(settings), steps)


def same_arrays(ours, theirs):
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
