"""TensorFlow, set up for this product and without its banners. Import `tf` from here."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dqn_core.resources import cores


@contextmanager
def silenced() -> Iterator[None]:
    """Drop what libraries write to standard error while they load, from Python or C++."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as sink, warnings.catch_warnings(action="ignore"):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


# TF-Agents needs Keras 2, and Keras 3 variables do not load in the C++ server.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
# oneDNN is off by default on AMD processors, where it halves the cost of a convolution.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Otherwise the first session's number of threads would hold for every later one.
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

with silenced():
    import tensorflow as tf

tf.get_logger().setLevel(logging.ERROR)
# A filter, since libraries set this logger's level again.
logging.getLogger("absl").addFilter(lambda record: record.levelno >= logging.ERROR)


def use_threads(within_op: int, across_ops: int) -> None:
    """Size TensorFlow's thread pools. They are fixed once it has run an operation."""
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(within_op)
        tf.config.threading.set_inter_op_parallelism_threads(across_ops)


# Left alone, TensorFlow would size its pools by the node. A program's own choice stands.
# Training's operations are small, and go faster two abreast than each spread over every core.
if not tf.config.threading.get_intra_op_parallelism_threads():
    use_threads(max(cores() - 1, 1), min(cores(), 2))
