"""Small settings and loops for the trainer's tests."""

import numpy as np

from trainer import envs
from trainer.dqn.loop import Loop
from trainer.settings import config
from trainer.states import StateLayout

TINY = {"network.convolutions": [], "network.hidden": [16], "replay.warmup_steps": 200}


def settings_of(env="catch", **changes):
    """Dots in a key are written as two underscores."""
    return config.resolve({"env": env} | {k.replace("__", "."): v for k, v in changes.items()})


def layout_of(settings):
    interface = envs.describe(settings.env, settings.full_action_space)
    return StateLayout(interface, settings.network.downsample)


def play(loop, steps):
    settings = loop.settings
    interface = layout_of(settings).interface
    with envs.make_environments(interface, settings.conditions, settings.emulators) as games:
        for _ in loop.run(games, steps):
            pass
    return loop


def trained_loop(settings, steps):
    return play(Loop(layout_of(settings), settings), steps)


def same_arrays(ours, theirs):
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
