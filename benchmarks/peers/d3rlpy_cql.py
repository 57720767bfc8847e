"""d3rlpy's discrete CQL on a log, until a deadline.

d3rlpy_cql.py LOG.npz SEED DEADLINE OUT.npz    saves the Q-network, and prints its count of updates

Its defaults are for Atari: in a minute they would copy the target network twice. So it gets our
learning rate, batch and target period, and its scalers for observations and rewards.
"""

import sys
import time

import d3rlpy
import numpy as np


def main(log_file: str, seed: str, deadline: str, out: str) -> None:
    d3rlpy.seed(int(seed))
    log = dict(np.load(log_file))
    actions = int(log.pop("action_size"))
    data = d3rlpy.dataset.MDPDataset(
        **log, action_space=d3rlpy.ActionSpace.DISCRETE, action_size=actions
    )
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    # Centring the rewards would change what an episode's length is worth.
    unit = float(np.abs(log["rewards"]).mean())
    cql = d3rlpy.algos.DiscreteCQLConfig(
        learning_rate=1e-3,
        batch_size=128,
        target_update_interval=100,
        observation_scaler=scaler,
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(1 / unit),
    ).create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    for _ in cql.fitter(data, 10**9, 200, logger_adapter=silent, show_progress=False):
        if time.time() > float(deadline):
            break
    layers = [weights.detach().numpy() for weights in cql.impl.q_function[0].parameters()]
    np.savez(out, scaler.mean, scaler.std + scaler.eps, *layers)
    print(cql.grad_step)


if __name__ == "__main__":
    main(*sys.argv[1:])
