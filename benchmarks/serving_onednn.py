"""A batch of one and of two in the C++ session, with oneDNN on and off.

With oneDNN, one row has been seen to take a hundred times as long as two on some processors.
This shows whether this machine is one of them. Each setting gets a fresh process, which runs the
2015 network without our padding, on TensorFlow's default threads, as TF Serving does. A figure is
the median of the calls after a warm-up.
"""

import json
import os
import sys
from functools import partial

import numpy as np

from benchmarks.common import ROOT, Figure, run_json
from benchmarks.serving_load import exported, median_seconds


def measure(quick: bool) -> list[Figure]:
    figures = []
    with exported("nature_model") as model_dir:
        for setting, flag in (("on", "1"), ("off", "0")):
            command = (
                sys.executable,
                "-m",
                "benchmarks.serving_onednn",
                model_dir,
                20 if quick else 100,
            )
            times = run_json(*command, cwd=ROOT, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": flag})
            figures += [
                Figure(
                    f"C++ session, batch of {rows}, oneDNN {setting}",
                    ms,
                    "ms",
                    higher_is_better=False,
                )
                for rows, ms in times.items()
            ]
    return figures


def time_session(model_dir: str, repeats: int) -> dict[int, float]:
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], model_dir)
        signature = graph.signature_def["serving_default"]
        run = session._make_callable_from_options(
            CallableOptions(
                feed=[signature.inputs["observation"].name],
                fetch=[output.name for output in signature.outputs.values()],
            )
        )
        times = {}
        for rows in (1, 2, 32):
            call = partial(run, np.zeros((rows, 84, 84, 4), np.uint8))
            median_seconds(call, 3)
            times[rows] = 1000 * median_seconds(call, repeats)
        return times


if __name__ == "__main__":
    print(json.dumps(time_session(sys.argv[1], int(sys.argv[2]))))
