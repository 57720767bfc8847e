"""The Beam job: one element for each worker's share.

It has no output but the files that workers store. So a retry, a resumed job and every runner
work alike.
"""

import json
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dqn_core.errors import DqnError
from pipeline.evaluation import clusters
from pipeline.evaluation.backend import PipelineOptions, beam
from pipeline.evaluation.flags import Runner
from pipeline.evaluation.launcher import as_line, launch
from pipeline.evaluation.plan import Share
from pipeline.evaluation.storage import Location
from pipeline.evaluation.worker import play_share


class PlayShare(beam.DoFn):
    def __init__(self, beam_args: Sequence[str]) -> None:
        self._beam_args = beam_args

    def process(self, element: bytes) -> None:
        play_share(Share.model_validate(json.loads(element)), self._beam_args)


class LaunchShare(beam.DoFn):
    """On a cluster, whose processes live long and have other settings, and threads that take turns.

    The share is played in a fresh process of the same kind as a local worker. `lease` is a file
    that exists while the job is wanted, because runners cannot end a running DoFn.
    """

    def __init__(self, runner: Runner, lease: str) -> None:
        self._runner = runner
        self._lease = lease
        self._directory = str(Path.cwd())

    def process(self, element: bytes) -> None:
        lease, next_check = Location.of(self._lease, self._runner.flags), 0.0

        def check_lease() -> None:
            nonlocal next_check
            if time.monotonic() < next_check:
                return
            if not lease.exists():
                raise DqnError(
                    f"A worker cannot see {lease}. Either the job was stopped, or --out "
                    "is not on a file system that the workers share."
                )
            next_check = time.monotonic() + (15 if lease.remote else 1)

        check_lease()
        # A shared working folder is where a rule, and a simulator's data files, are found.
        directory = Path(self._directory) if Path(self._directory).is_dir() else Path.cwd()
        share = Share.model_validate(json.loads(element))
        launch([share], self._runner, check_lease, submitted_from=directory)


def run_here(share: Share, runner: Runner) -> None:
    with _started([share], PlayShare(runner.flags), runner.flags) as result:
        result.wait_until_finish()


def run_on_cluster(shares: Sequence[Share], runner: Runner, notify: Callable[[str], None]) -> None:
    lease = Location.of(shares[0].units[0].folder, runner.flags) / f"{uuid.uuid4().hex}.lease"
    lease.write("\n")
    try:
        with (
            _requirements(runner) as flags,
            _started(shares, LaunchShare(runner, lease.address), flags) as result,
        ):
            try:
                clusters.wait(result, runner, notify)
            except BaseException:
                lease.remove()  # first, since cancelling may take longer than a stop allows
                with suppress(Exception):
                    result.cancel()
                raise
    finally:
        lease.remove()


@contextmanager
def _started(shares: Sequence[Share], work: beam.DoFn, flags: Sequence[str]) -> Iterator[Any]:
    pipeline = beam.Pipeline(options=PipelineOptions(list(flags)))
    elements = list(map(as_line, shares))
    # Create deals its elements out to the runner's workers.
    _ = pipeline | "Shares" >> beam.Create(elements) | "Play" >> beam.ParDo(work)
    try:
        yield pipeline.run()
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


@contextmanager
def _requirements(runner: Runner) -> Iterator[Sequence[str]]:
    """The runner's flags, with a file that names what its workers must also install."""
    if not runner.requirements:
        yield runner.flags
        return
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "requirements.txt")
        file.write_text("\n".join(runner.requirements))
        yield [*runner.flags, f"--requirements_file={file}"]
