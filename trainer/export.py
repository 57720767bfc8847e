"""Any Q-function and its manifest to a SavedModel that stands alone."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from serving import contract
from serving.backend import tf
from serving.contract import Conditions, Interface, Manifest, Training
from serving.errors import DqnError
from serving.files import staged

LIBRARIES = ("dqn", "tensorflow", "tf-keras", "tf-agents", "gymnasium", "ale-py", "numpy")
WARMUP_BATCHES = (1, 2, 8, 32)


def export(
    model_dir: Path,
    q_function: Callable[[tf.Tensor], tf.Tensor],
    weights: Sequence[tf.Variable],
    *,
    architecture: Mapping[str, Any],
    interface: Interface,
    conditions: Conditions,
    training: Training,
    settings: Mapping[str, Any],
    curve: Sequence[Mapping[str, Any]] = (),
) -> Manifest:
    """Write a model, whole or not at all.

    `q_function` maps a batch of observations to Q-values, and reads no variable but `weights`.
    `architecture` is JSON that, with the weights, fixes what it computes: it goes into the id.
    """
    values = [weight.numpy() for weight in weights]
    if not all(np.isfinite(value).all() for value in values):
        raise DqnError("The model has weights that are not finite, so it was not exported.")
    manifest = Manifest(
        id=_model_id(values, architecture, interface),
        interface=interface,
        conditions=conditions,
        training=training,
        settings=dict(settings),
        libraries={name: version(name) for name in LIBRARIES},
    )
    # Only the variables are tracked, so nothing of Keras or of this package is saved.
    root = tf.Module()
    root.weights = list(weights)
    with staged(model_dir) as draft:
        try:
            tf.saved_model.save(root, str(draft), _signatures(q_function, manifest))
        except tf.errors.OpError as error:
            raise DqnError(f"Could not write {model_dir}: {error.message}") from error
        (draft / contract.MANIFEST_FILE).parent.mkdir()
        (draft / contract.MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2), "utf-8")
        _write_warmup(draft / contract.WARMUP_FILE, interface)
        if curve:
            (draft / contract.CURVE_FILE).write_text("".join(json.dumps(r) + "\n" for r in curve))
    return manifest


def _model_id(
    weights: Sequence[np.ndarray], architecture: Mapping[str, Any], interface: Interface
) -> str:
    described = [architecture, interface.model_dump(), [weight.shape for weight in weights]]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for weight in weights:
        digest.update(weight.tobytes())
    return digest.hexdigest()[:16]


def _signatures(q_function: Callable[[tf.Tensor], tf.Tensor], manifest: Manifest) -> dict[str, Any]:
    shape = [None, *manifest.interface.observation_shape]

    def answer(observation: tf.Tensor) -> dict[str, tf.Tensor]:
        # The C++ session checks no shapes, and the optimiser deletes a check that the declared
        # shape seems to prove. So the declared shape is hidden from it first.
        unchecked = tf.compat.v1.placeholder_with_default(observation, shape=None)
        q_values = tf.cast(q_function(tf.ensure_shape(unchecked, shape)), tf.float32)
        return {contract.ACTION: tf.argmax(q_values, axis=1), contract.Q_VALUES: q_values}

    def describe(request: tf.Tensor) -> dict[str, tf.Tensor]:
        return {contract.MANIFEST_OUTPUT: tf.fill([tf.size(request)], manifest.model_dump_json())}

    observations = tf.TensorSpec(shape, manifest.interface.observation_dtype, contract.OBSERVATION)
    requests = tf.TensorSpec([None], tf.string, contract.MANIFEST_INPUT)
    return {
        contract.SIGNATURE: tf.function(answer, input_signature=[observations], autograph=False),
        contract.MANIFEST_SIGNATURE: tf.function(
            describe, input_signature=[requests], autograph=False
        ),
    }


def _write_warmup(path: Path, interface: Interface) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    with tf.io.TFRecordWriter(str(path)) as writer:
        for rows in WARMUP_BATCHES:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = contract.SIGNATURE
            # One value stands for the whole tensor, which keeps the file small.
            request.inputs[contract.OBSERVATION].CopyFrom(
                tf.make_tensor_proto(
                    0, interface.observation_dtype, [rows, *interface.observation_shape]
                )
            )
            writer.write(log.SerializeToString())
