"""Load an export and act."""

from pathlib import Path

import numpy as np

from serving.backend import tf
from serving.contract import ACTION, OBSERVATION, Q_VALUES, SIGNATURE, Manifest
from serving.errors import BadInput


class Policy:
    """An exported model, in the C++ session that TF Serving would run it in."""

    def __init__(self, model_dir: Path | str, threads: int = 0) -> None:
        """`threads` is how many cores one call may use; 0 means all."""
        model_dir = Path(model_dir)
        self.manifest = Manifest.read(model_dir)
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            graph = tf.compat.v1.saved_model.loader.load(self._session, ["serve"], str(model_dir))
        except Exception as error:
            raise BadInput(f"The model in {model_dir} is damaged: {error}") from error
        signature = graph.signature_def[SIGNATURE]
        self._run = self._session.make_callable(
            [signature.outputs[name].name for name in (ACTION, Q_VALUES)],
            [signature.inputs[OBSERVATION].name],
        )

    def __call__(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The greedy actions `[N]` and the Q-values `[N, actions]`."""
        count = len(observations)
        # oneDNN can be far slower for one row than for two, and rounds differently.
        if count == 1:
            observations = np.concatenate([observations, observations])
        actions, q_values = self._run(observations)
        return actions[:count], q_values[:count]

    def close(self) -> None:
        self._session.close()
