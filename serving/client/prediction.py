"""An answer, and the most that one request asks for."""

from typing import NamedTuple

import numpy as np

# A request stays within TF Serving's batch size and gRPC's default message size.
ROWS_PER_REQUEST, BYTES_PER_REQUEST = 64, 2**21


class Prediction(NamedTuple):
    actions: np.ndarray  # int64 [N]
    q_values: np.ndarray  # float32 [N, actions]
    version: int
