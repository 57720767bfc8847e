"""Train many runs, and find the best settings. Importing this loads no TensorFlow.

`plan` turns a `space` of settings into `runs`: every combination, or what the `search` suggests.
The `schedule` hands them to a `pool` of warm `worker` `processes`, here or on Dask. `stage` drives
it all, and names the `winner`.
"""

from pipeline.sweep.stage import SweepResult, sweep

__all__ = ["SweepResult", "sweep"]
