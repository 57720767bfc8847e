"""ONNX, by tf2onnx. ONNX Runtime runs it for the check."""

import logging
from typing import Any

import numpy as np
import onnx
import onnxruntime

from pipeline.convert import MANIFEST_KEY
from pipeline.convert.agreement import Runtime
from pipeline.convert.graph import FrozenGraph
from serving.contract import ACTION, Q_VALUES, Manifest

# isort: split
# It imports TensorFlow, which the modules above have set up.
from tf2onnx.convert import from_graph_def
from tf2onnx.handler import tf_op

OPSET = 17

logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


@tf_op("BroadcastArgs")
class BroadcastShape:
    """The shape that two shapes broadcast to. tf2onnx lacks it, and the classic features use it."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        def made(operation: str, *inputs: str, **attributes: Any) -> str:
            return graph.make_node(operation, list(inputs), attributes).output[0]

        zeros = [
            made("ConstantOfShape", made("Cast", one, to=onnx.TensorProto.INT64))
            for one in node.input
        ]
        node.type = "Cast"
        node.set_attr("to", graph.get_dtype(node.output[0]))
        graph.replace_inputs(node, [made("Shape", made("Add", *zeros))])


@tf_op("Erfc")
class ErfComplement:
    """tf2onnx lacks this too, and TensorFlow's GELU uses it."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
        erf = graph.make_node("Erf", list(node.input))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def build(graph: FrozenGraph, manifest: Manifest) -> bytes:
    model, _ = from_graph_def(
        graph.definition,
        name=f"the dqn model {manifest.id}",
        input_names=list(graph.inputs.values()),
        output_names=list(graph.outputs.values()),
        opset=OPSET,
        tensors_to_rename={
            tensor: name for name, tensor in [*graph.inputs.items(), *graph.outputs.items()]
        },
    )
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "N"
    model.metadata_props.add(key=MANIFEST_KEY, value=manifest.dump())
    return model.SerializeToString()


def load(content: bytes) -> Runtime:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def run(inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        actions, q_values = session.run([ACTION, Q_VALUES], inputs)
        return actions, q_values

    return run
