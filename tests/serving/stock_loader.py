"""Exports in the C++ loader of the Serving image's TensorFlow, which may be older than ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

LIBRARY = Path(__file__).parents[2] / ".tools/serving/tensorflow/libtensorflow_cc.so.2"


def in_c(policy, batches, tmp_path, onednn="0"):
    """The status code and the answer for each batch."""
    assert LIBRARY.exists(), "`make test` installs this library."
    files = [tmp_path / f"{number}.npy" for number in range(len(batches))]
    for file, batch in zip(files, batches, strict=True):
        np.save(file, batch)
    signature = policy.signatures["serving_default"]
    names = signature.inputs["observation"].name, signature.outputs["q_values"].name
    loader = Path(__file__).with_name("c_loader.py")
    done = subprocess.run(
        [sys.executable, "-I", loader, LIBRARY, policy.dir, *names, *files],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": onednn},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
