"""Load an export and act."""

import re
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dqn_core.backend import tf
from dqn_core.errors import BadInput, Damaged
from dqn_core.resources import cores
from serving import contract, protos
from serving.aliases import plain_alias
from serving.contract import ACTION, Q_VALUES, SIGNATURE, Manifest
from serving.observations import as_batch, noise
from serving.repeatable import Inference, Repeatable, paired

# isort: split
# TensorFlow's own modules come after `backend` has set it up.
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.util import _pywrap_util_port
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


class Policy:
    """An exported model, in the C++ session that TF Serving would run it in.

    A model that does not load, does not match its manifest or gives answers that are not finite
    is refused. Several threads may call one policy.
    """

    _run: Inference

    def __init__(self, model_dir: Path | str, threads: int = 0, *, repeatable: bool = True) -> None:
        """`threads` is how many cores one call may use; 0 means all.

        `repeatable` gives a row the very same Q-values in any batch, at the cost of some padding.
        """
        self.dir = Path(model_dir)
        self.manifest = contract.verify_model(self.dir)
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads or cores(),
            inter_op_parallelism_threads=-1,  # the caller's thread runs the graph
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        # Also at exit, where TensorFlow's own clean-up would come too late, and complain.
        weakref.finalize(self, self._session.close)
        try:
            self._load()
        except Exception as error:  # damage can surface as any error of the loader
            self.close()
            raise self._damaged(error) from error
        if repeatable:
            self._run = Repeatable(self._run, self.manifest.interface)
        elif _pywrap_util_port.IsMklEnabled():
            self._run = _never_alone(self._run)

    def __call__(
        self, observations: Any, action_mask: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The greedy actions `[N]` and Q-values `[N, actions]`. One observation counts as N = 1."""
        return self.run(as_batch(observations, self.manifest.interface, action_mask))

    def run(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, for a batch that is known to have the model's shape and dtype.

        A row that the model cannot answer with finite Q-values raises `BadInput`.
        """
        if len(batch) == 0:
            width = len(self.manifest.interface.actions)
            return np.zeros(0, np.int64), np.zeros((0, width), np.float32)
        try:
            actions, q_values = self._run(batch)
        except tf.errors.InvalidArgumentError as error:
            raise BadInput(f"The model cannot answer this observation: {_cause(error)}.") from None
        return actions, q_values

    def warm_up(self) -> None:
        """Replay the warm-up requests. As in TF Serving, damaged ones condemn the model."""
        if not (self.dir / contract.WARMUP_FILE).exists():
            return
        try:
            with plain_alias(self.dir) as alias:
                records = [*tf.compat.v1.io.tf_record_iterator(str(alias / contract.WARMUP_FILE))]
            for record in records:
                request = PredictionLog.FromString(record).predict_log.request
                arrays = {name: protos.to_array(one) for name, one in request.inputs.items()}
                if arrays.keys() == {one.name for one in self.manifest.interface.inputs}:
                    self(self.manifest.interface.join(arrays))
        except Exception as error:
            raise self._damaged(error, "its warm-up requests fail: ") from error

    def close(self) -> None:
        self._session.close()

    def _load(self) -> None:
        with plain_alias(self.dir) as alias:
            graph = tf.compat.v1.saved_model.loader.load(self._session, ["serve"], str(alias))
        self.signatures = dict(graph.signature_def)
        if missing := {SIGNATURE, contract.MANIFEST_SIGNATURE} - self.signatures.keys():
            raise ValueError(f"it has no signature {min(missing)!r}")
        answer, describe = (self.signatures[n] for n in (SIGNATURE, contract.MANIFEST_SIGNATURE))

        (self.manifest_json,) = self._session.run(
            describe.outputs[contract.MANIFEST_OUTPUT].name,
            {describe.inputs[contract.MANIFEST_INPUT].name: [b""]},
        )
        inner = Manifest.parse(self.manifest_json, "the manifest in its graph")
        interface = self.manifest.interface
        if (inner.id, inner.interface) != (self.manifest.id, interface):
            raise ValueError(f"its {contract.MANIFEST_FILE} belongs to another model")

        # The public `make_callable` goes through `Session.run`, which costs half a small batch.
        options = config_pb2.CallableOptions(
            feed=[answer.inputs[one.name].name for one in interface.inputs],
            fetch=[answer.outputs[name].name for name in (ACTION, Q_VALUES)],
        )
        call = self._session._make_callable_from_options(options)
        self._run = lambda batch: call(*interface.split(batch).values())
        if self.manifest.format_version == 1:
            self._run = _kept_finite(self._run)

        _, q_values = self._run(noise(interface, 2, high=1))
        if q_values.shape != (2, len(interface.actions)):
            raise ValueError(f"it gives {q_values.shape[1:]} Q-values for {interface.actions}")

    def _damaged(self, error: Exception, context: str = "") -> Damaged:
        return Damaged(f"The model in {self.dir} is damaged: {context}{_cause(error)}.")


def _cause(error: Exception) -> str:
    """The one line of an error that says what went wrong."""
    # The session buries an operation's own message under a heading and a stack trace.
    while isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    message = getattr(error, "message", None) or str(error) or type(error).__name__
    if assertion := re.search(r"assertion failed: \[(.*)\]", message):
        message = assertion[1]
    return message.strip().partition("\n")[0][:300].rstrip(".")


def _kept_finite(run: Inference) -> Inference:
    """The checks that a graph of format 1 lacks."""

    def checked(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if batch.dtype.kind == "f" and not np.isfinite(batch).all():
            raise BadInput("The observation is not finite.")
        actions, q_values = run(batch)
        if not np.isfinite(q_values).all():
            raise BadInput("A Q-value is not finite.")
        return actions, q_values

    return checked


def _never_alone(run: Inference) -> Inference:
    def padded(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions, q_values = run(paired(batch))
        return actions[: len(batch)], q_values[: len(batch)]

    return padded
