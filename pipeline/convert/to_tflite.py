"""TFLite, with built-in operations only, so that it needs no part of TensorFlow to run."""

import io
from contextlib import redirect_stdout

import numpy as np

from dqn_core.backend import tf
from pipeline.convert import MANIFEST_KEY
from pipeline.convert.agreement import Runtime
from pipeline.convert.graph import FrozenGraph, in_float32
from serving.contract import ACTION, Q_VALUES, SIGNATURE, Manifest

# isort: split
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils


def build(graph: FrozenGraph, manifest: Manifest) -> bytes:
    definition = in_float32(graph).definition

    def answer(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = dict(zip(graph.inputs.values(), tensors, strict=True))
        outputs = tf.import_graph_def(definition, inputs, list(graph.outputs.values()))
        return dict(zip(graph.outputs, outputs, strict=True))

    inputs = manifest.interface.inputs
    specs = [tf.TensorSpec([None, *one.shape], one.dtype, one.name) for one in inputs]
    function = tf.function(answer, input_signature=specs, autograph=False).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    with redirect_stdout(io.StringIO()):
        model = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
    text = np.frombuffer(manifest.dump().encode(), np.uint8)
    model.metadata.append(schema.MetadataT(MANIFEST_KEY, len(model.buffers)))
    model.buffers.append(schema.BufferT(text))
    return flatbuffer_utils.convert_object_to_bytearray(model)


def load(content: bytes) -> Runtime:
    signature = tf.lite.Interpreter(model_content=content).get_signature_runner(SIGNATURE)

    def run(inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        outputs = signature(**inputs)
        return outputs[ACTION], outputs[Q_VALUES]

    return run
