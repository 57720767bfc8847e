"""Random legal play, recorded, so that two ways of running an environment can be compared."""

import numpy as np

from serving.contract import Conditions
from trainer import envs


def own(name):
    return f"tests.environments:{name}-v0"


def make(env, count=1, arguments=None, max_frames=108_000, **options):
    conditions = Conditions(env_args=arguments or {}, max_frames=max_frames)
    interface = envs.describe(env, env_args=arguments)
    return envs.make_environments(interface, conditions, count, **options)


def play(environments, steps=25):
    """The first observations, then each step. Episodes that end start again without a seed."""
    rng, interface = np.random.default_rng(0), environments.interface
    observations = environments.reset(np.arange(environments.count) + 7)
    seen = [observations]
    for _ in range(steps):
        legal = interface.legal(observations)
        liking = rng.random((environments.count, len(interface.actions)))
        seen.append(
            step := environments.step((liking if legal is None else liking * legal).argmax(1))
        )
        observations = (
            environments.reset(which=step.ended) if step.ended.any() else step.observation
        )
        seen.append(observations)
    return seen


def played(env, count, arguments=None, steps=25, **options):
    """The bytes of all that `play` saw."""
    with make(env, count, arguments, **options) as environments:
        seen = play(environments, steps)
    return [
        np.ascontiguousarray(array).tobytes()
        for one in seen
        for array in (one if isinstance(one, tuple) else [one])
    ]
