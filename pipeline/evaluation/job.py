"""The Beam job: one element for each worker's share.

It has no output but the files that workers store. So a retry, a resumed job and every runner
work alike.
"""

import shutil
import threading
import time
import uuid
from collections.abc import Sequence

from dqn_core.errors import DqnError
from pipeline.evaluation.backend import PipelineOptions, beam
from pipeline.evaluation.plan import Share
from pipeline.evaluation.play import play_unit
from pipeline.evaluation.storage import Location

# Set to make the workers in this process store what they have finished, and return.
STOP = threading.Event()


class PlayShare(beam.DoFn):
    """`lease` is a file that exists while the job is wanted. Runners cannot end a running DoFn."""

    def __init__(self, beam_args: Sequence[str], lease: str | None) -> None:
        self._beam_args = beam_args
        self._lease = lease

    def process(self, element: str) -> None:
        self._next_check = 0.0
        for unit in Share.model_validate_json(element).units:
            play_unit(unit, self._beam_args, self._stopped)

    def _stopped(self) -> bool:
        if self._lease and time.monotonic() > self._next_check:
            lease = Location.of(self._lease, self._beam_args)
            if not lease.exists():
                raise DqnError(
                    f"A worker cannot see {self._lease}. Either the job was stopped, or --out "
                    "is not on a file system that the workers share."
                )
            self._next_check = time.monotonic() + (15 if lease.remote else 1)
        return STOP.is_set()


def run(shares: Sequence[Share], flags: Sequence[str], lease: str | None = None) -> None:
    pipeline = beam.Pipeline(options=PipelineOptions(list(flags)))
    elements = [share.model_dump_json() for share in shares]
    # Create deals its elements out to the runner's workers.
    _ = pipeline | "Shares" >> beam.Create(elements) | "Play" >> beam.ParDo(PlayShare(flags, lease))
    try:
        pipeline.run().wait_until_finish()
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


def run_on_cluster(shares: Sequence[Share], flags: Sequence[str]) -> None:
    lease = Location.of(shares[0].units[0].folder, flags) / f"{uuid.uuid4().hex}.lease"
    lease.write("\n")
    try:
        run(shares, flags, lease.address)
    finally:
        lease.remove()
