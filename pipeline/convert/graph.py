"""A SavedModel's computation as one plain graph, which both converters can read."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqn_core.backend import tf
from serving.aliases import plain_alias
from serving.contract import ACTION, Q_VALUES, SIGNATURE, Interface

# isort: split
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

# They pass their input on, and are there only to check it.
_CHECKS = ("PlaceholderWithDefault", "EnsureShape")
_DOUBLE, _SINGLE = tf.float64.as_datatype_enum, tf.float32.as_datatype_enum


class FrozenGraph(NamedTuple):
    definition: Any  # a GraphDef, with the weights as constants
    inputs: dict[str, str]  # each tensor's name, by its name in the signature
    outputs: dict[str, str]


def freeze(model_dir: Path, interface: Interface) -> FrozenGraph:
    """The graph without its checks, because neither format has an operation that fails."""
    with plain_alias(model_dir) as alias:
        model = tf.saved_model.load(str(alias))
    names = [one.name for one in interface.inputs]

    def answer(*tensors: tf.Tensor) -> list[tf.Tensor]:
        outputs = model.signatures[SIGNATURE](**dict(zip(names, tensors, strict=True)))
        return [outputs[ACTION], outputs[Q_VALUES]]

    specs = [tf.TensorSpec([None, *one.shape], one.dtype) for one in interface.inputs]
    frozen = convert_variables_to_constants_v2(
        tf.function(answer, autograph=False).get_concrete_function(*specs),
        lower_control_flow=False,
        aggressive_inlining=True,
    )
    definition = frozen.graph.as_graph_def()
    for node in definition.node:
        _without_checks(node)
    ends = [tensor.op.name for tensor in (*frozen.inputs, *frozen.outputs)]
    return FrozenGraph(
        tf.compat.v1.graph_util.extract_sub_graph(definition, ends),
        {name: tensor.name for name, tensor in zip(names, frozen.inputs, strict=True)},
        {ACTION: frozen.outputs[0].name, Q_VALUES: frozen.outputs[1].name},
    )


def _without_checks(node: Any) -> None:
    # The graph has no state, so what runs only for its effect is an assertion.
    node.input[:] = [name for name in node.input if not name.startswith("^")]
    node.attr.pop("_output_shapes", None)  # inferred anew, now that no check hides a shape
    if node.op in _CHECKS:
        dtype = node.attr["dtype" if "dtype" in node.attr else "T"].type
        node.attr.clear()
        node.op, node.attr["T"].type = "Identity", dtype


def in_float32(graph: FrozenGraph) -> FrozenGraph:
    """The same graph with no float64, which the classic methods' features are computed in."""
    definition = tf.compat.v1.GraphDef()
    definition.CopyFrom(graph.definition)
    for node in definition.node:
        for attribute in node.attr.values():
            if attribute.type == _DOUBLE:
                attribute.type = _SINGLE
            elif attribute.tensor.dtype == _DOUBLE:
                narrow = _towards_zero(tf.make_ndarray(attribute.tensor))
                attribute.tensor.CopyFrom(tf.make_tensor_proto(narrow))
    return graph._replace(definition=definition)


def _towards_zero(wide: np.ndarray) -> np.ndarray:
    """Rounded so that a bound just under a whole number, such as a last tile's, stays under it."""
    narrow = wide.astype(np.float32)
    return np.where(np.abs(narrow) > np.abs(wide), np.nextafter(narrow, np.float32(0)), narrow)
