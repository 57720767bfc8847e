"""Does a model load and answer? Asked in a fresh process, which a bad model may well crash."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

from dqn_core.errors import BadInput, DqnError

TIMEOUT_SECONDS = 600
ROWS = 8
# Not 1, which is Python's own status for a failure that says nothing about the model.
UNFIT = 3
CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGBUS)
# As the servers run a model, whatever the caller has set for training.
AS_SERVED = {"TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": "-1"}


class Unfit(Exception):
    """A server could not use the model, for the reason given."""


class Probe:
    """Runs beside a `with` block, and raises `Unfit` at its end.

    That comes before the block's own error, which an unfit model is likely to have caused.
    """

    def __init__(self, model_dir: Path) -> None:
        self._model_dir = model_dir

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self._output = tempfile.TemporaryFile("w+", errors="replace")
        python_path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        # -P keeps a `pipeline.py` in the user's folder from standing in for this package.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._model_dir],
            env=os.environ | AS_SERVED | {"PYTHONPATH": os.pathsep.join(filter(None, python_path))},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            while (error is None or isinstance(error, DqnError)) and not self.passed():
                time.sleep(0.02)
        finally:
            self._process.kill()
            self._process.wait()
            self._output.close()

    def passed(self) -> bool:
        """False while it is still at work. Raises `Unfit` as soon as that is known."""
        status = self._process.poll()
        if status is None and time.monotonic() > self._deadline:
            raise Unfit(f"The model gave no answer in {TIMEOUT_SECONDS} s.")
        if status in CRASHES:
            raise Unfit(f"The model crashed its process with {signal.Signals(-status).name}.")
        if status:
            self._output.seek(0)
            said = self._output.read().strip().rpartition("\n")[2]
            if status == UNFIT:
                raise Unfit(said.replace(f" in {self._model_dir}", ""))
            raise DqnError(f"The model's check ended with status {status}. {said}")
        return status == 0


def _examine(model_dir: Path) -> None:
    """Do what a server does with a new version. Loading already checks the manifest."""
    import numpy as np

    from serving.contract import ACTION_MASK
    from serving.observations import noise
    from serving.policy import Policy

    policy = Policy(model_dir, threads=1)
    policy.warm_up()
    interface = policy.manifest.interface
    batch = noise(interface, ROWS, high=1)
    if interface.masked:  # each row is left one action, in turn
        count = len(interface.actions)
        batch[ACTION_MASK] = np.arange(count) == np.arange(ROWS)[:, None] % count
    actions, q_values = policy.run(batch)
    if not np.isfinite(q_values).all():
        raise BadInput("The model gives Q-values that are not finite.")
    if not np.array_equal(actions, q_values.argmax(axis=1)):
        raise BadInput("The model's actions are not those with its highest Q-values.")
    if interface.masked and not batch[ACTION_MASK][np.arange(ROWS), actions].all():
        raise BadInput("The model takes actions that the mask forbids.")


if __name__ == "__main__":
    # TensorFlow takes most of a second to wind down, and there is nothing to save.
    try:
        _examine(Path(sys.argv[1]))
    except BadInput as fault:
        print(f"\n{fault}", flush=True)
        os._exit(UNFIT)
    os._exit(0)
