"""Any Q-function and its manifest to a SavedModel that stands alone."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.backend import tf
from dqn_core.errors import DqnError
from dqn_core.files import staged
from serving import contract
from serving.aliases import plain_alias
from serving.contract import Conditions, Input, Interface, Manifest, Training

LIBRARIES = ("dqn", "tensorflow", "tf-keras", "tf-agents", "gymnasium", "ale-py", "numpy")
WARMUP_BATCHES = (1, 2, 8, 32)

# From a batch of observations to Q-values. With `interface.parts` it gets their tensors by name.
QFunction = Callable[[Any], tf.Tensor]


def export(
    model_dir: Path,
    q_function: QFunction,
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

    `q_function` reads no variable but `weights`. The checks and the mask are added here.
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
    with staged(model_dir) as draft, plain_alias(draft.parent) as parent:
        alias = parent / draft.name
        try:
            tf.saved_model.save(root, str(alias), _signatures(q_function, manifest))
            (draft / contract.WARMUP_FILE).parent.mkdir()
            _write_warmup(alias / contract.WARMUP_FILE, interface)
        except tf.errors.OpError as error:
            raise DqnError(f"Could not write {model_dir}: {error.message}") from error
        (draft / contract.MANIFEST_FILE).write_text(manifest.dump(indent=2), "utf-8")
        if curve:
            (draft / contract.CURVE_FILE).write_text("".join(json.dumps(r) + "\n" for r in curve))
        (draft / contract.CHECKSUMS_FILE).write_text(contract.Checksums.of(draft).dump(indent=2))
    return manifest


def _model_id(
    weights: Sequence[np.ndarray], architecture: Mapping[str, Any], interface: Interface
) -> str:
    described = [architecture, interface.model_dump(), [weight.shape for weight in weights]]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for weight in weights:
        digest.update(weight.tobytes())
    return digest.hexdigest()[:16]


def _signatures(q_function: QFunction, manifest: Manifest) -> dict[str, Any]:
    interface = manifest.interface

    def answer(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = {
            one.name: _checked(tensor, one, interface)
            for one, tensor in zip(interface.inputs, tensors, strict=True)
        }
        mask = inputs.pop(contract.ACTION_MASK) if interface.masked else None
        q_values = q_function(inputs if interface.parts else inputs[contract.OBSERVATION])
        q_values = tf.cast(q_values, tf.float32)
        q_values = _asserting(tf.math.is_finite(q_values), "A Q-value is not finite.", q_values)
        if mask is not None:
            legal = tf.cast(mask, tf.int32) > 0
            legal = _asserting(tf.reduce_any(legal, 1), "An action mask allows no action.", legal)
            q_values = tf.where(legal, q_values, contract.FORBIDDEN)
        return {contract.ACTION: tf.argmax(q_values, axis=1), contract.Q_VALUES: q_values}

    def describe(request: tf.Tensor) -> dict[str, tf.Tensor]:
        return {contract.MANIFEST_OUTPUT: tf.fill([tf.size(request)], manifest.dump())}

    specs = [tf.TensorSpec([None, *one.shape], one.dtype, one.name) for one in interface.inputs]
    requests = tf.TensorSpec([None], tf.string, contract.MANIFEST_INPUT)
    return {
        contract.SIGNATURE: tf.function(answer, input_signature=specs, autograph=False),
        contract.MANIFEST_SIGNATURE: tf.function(
            describe, input_signature=[requests], autograph=False
        ),
    }


def _checked(tensor: tf.Tensor, wanted: Input, interface: Interface) -> tf.Tensor:
    # The C++ session checks no shapes, and the optimiser deletes a check that the declared
    # shape seems to prove. So the declared shape is hidden from it first.
    unchecked = tf.compat.v1.placeholder_with_default(tensor, shape=None)
    tensor = tf.ensure_shape(unchecked, [None, *wanted.shape])
    if wanted.dtype == "float32":
        return _asserting(tf.math.is_finite(tensor), f"{wanted.name} is not finite.", tensor)
    if categories := interface.categories.get(wanted.name):
        first, counts = np.array(categories).T.reshape(2, *wanted.shape)
        values = tf.cast(tensor, tf.int64)
        within = (values >= first) & (values < first + counts)
        return _asserting(within, f"{wanted.name} is outside its space.", tensor)
    return tensor


def _asserting(condition: tf.Tensor, message: str, tensor: tf.Tensor) -> tf.Tensor:
    """`tensor`, or the status INVALID_ARGUMENT unless the condition holds everywhere."""
    # The bare operation: `tf.Assert` wraps it in a branch, which is slower and does not convert.
    check = tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(tensor)


def _write_warmup(path: Path, interface: Interface) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    with tf.io.TFRecordWriter(str(path)) as writer:
        for rows in WARMUP_BATCHES:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = contract.SIGNATURE
            for one in interface.inputs:
                # One value stands for the whole tensor, which keeps the file small.
                values: Any = int(one.name == contract.ACTION_MASK)
                if categories := interface.categories.get(one.name):
                    values = [first for first, _ in categories] * rows
                tensor = tf.make_tensor_proto(values, one.dtype, [rows, *one.shape])
                request.inputs[one.name].CopyFrom(tensor)
            writer.write(log.SerializeToString())
