"""What Dask, Dataflow and Flink each need, checked before any work, and how a job is awaited."""

import argparse
import importlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation.flags import Runner, parse
from pipeline.evaluation.storage import Location

SETUP_FILE = Path(__file__).parents[2] / "setup.py"
SECONDS_WITHOUT_WORKERS = 120
# In these environments a worker is a process that the user set up, and no container of Beam's.
_OWN_WORKERS = ("LOOPBACK", "PROCESS", "EXTERNAL")
_FLINK_HERE = ("[auto]", "[local]")  # Beam then plays in the submitting process


def prepared(runner: Runner, places: Sequence[Path | str], workers: int | None) -> Runner:
    """The runner with the flags that it needs for these places, or a refusal."""
    if runner.local or runner.name == "DaskRunner":
        return runner
    options, flags = parse(runner.flags), list(runner.flags)
    contained = (options.environment_type or "").upper() not in _OWN_WORKERS
    if runner.name == "FlinkRunner" and not options.environment_type:
        contained = options.flink_master not in _FLINK_HERE
    if contained and (local := [place for place in places if not Location.of(place).remote]):
        raise BadInput(
            f"{runner.name}'s workers run in containers, which cannot reach {local[0]}. Copy the "
            "model to a bucket, and give `dqn evaluate` URLs for it and for --out."
        )
    if runner.name == "DataflowRunner":
        _check_dataflow(options)
        if workers and not options.num_workers:
            flags.append(f"--num_workers={workers}")
    elif runner.name == "FlinkRunner":
        _check_flink(options)

    if not contained or options.sdk_container_image or options.environment_config:
        return runner._replace(flags=tuple(flags))
    if not (options.setup_file or options.extra_packages):
        if not SETUP_FILE.is_file():
            raise BadInput(
                f"{runner.name}'s workers need this package. Pass its wheel as --extra_package, "
                "or an image that has it as --sdk_container_image."
            )
        flags.append(f"--setup_file={SETUP_FILE}")
    # Beam installs this package without its extras.
    on_s3 = any(str(place).startswith("s3://") for place in places)
    requirements = ("boto3",) if on_s3 and not options.requirements_file else ()
    return runner._replace(flags=tuple(flags), requirements=requirements)


def _check_dataflow(options: argparse.Namespace) -> None:
    # Beam's own check would ask Google for a default of each, and make a bucket.
    buckets = [options.temp_location or "", options.staging_location or ""]
    given = {
        "--project": options.project,
        "--region": options.region or os.environ.get("CLOUDSDK_COMPUTE_REGION"),
        "--temp_location=gs://...": any(bucket.startswith("gs://") for bucket in buckets),
    }
    if lacking := [flag for flag, value in given.items() if not value]:
        raise BadInput(f"DataflowRunner needs {', '.join(lacking)}.")
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        raise BadInput(
            "DataflowRunner needs Google's libraries. Install this package's `gcp` extra."
        ) from None


def _check_flink(options: argparse.Namespace) -> None:
    if options.flink_submit_uber_jar and options.flink_master not in _FLINK_HERE:
        return
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(home, "bin/java") if home else "java"):
        raise BadInput(
            "FlinkRunner starts a job server here, which needs Java. Install it, or pass "
            "--flink_submit_uber_jar with --flink_master."
        )


def check_reachable(runner: Runner) -> None:
    """Refuse a Dask cluster that does not answer, or that gets no worker."""
    if runner.name != "DaskRunner":
        return
    from distributed import Client

    options = parse(runner.flags)
    where, seconds = options.address or options.scheduler_file, _patience(options)
    if options.scheduler_file and not Path(options.scheduler_file).is_file():
        raise BadInput(f"The Dask scheduler's file {where} does not exist.")
    try:
        with Client(
            options.address,
            scheduler_file=options.scheduler_file,
            timeout=min(seconds, 30),
            set_as_default=False,
        ) as client:
            task = client.submit(int, pure=False)  # an adaptive cluster grows only for a task
            _await_worker(client, seconds)
            task.cancel()
    except (OSError, ValueError) as error:
        raise BadInput(f"The Dask scheduler at {where} does not answer: {error}") from None
    except DqnError as error:
        raise BadInput(str(error)) from None


def wait(result: Any, runner: Runner, notify: Callable[[str], None]) -> None:
    """Until a submitted job is done. Dask alone would wait for ever for a worker."""
    if runner.name == "DataflowRunner":
        notify(f"The Dataflow job is {result.job_id()}.")
    if runner.name != "DaskRunner":
        result.wait_until_finish()
        return
    seconds = _patience(parse(runner.flags))
    while True:
        _await_worker(result.client, seconds)
        with suppress(TimeoutError):
            result.wait_until_finish(duration=5000)
            return


def _patience(options: argparse.Namespace) -> int:
    return options.timeout if isinstance(options.timeout, int) else SECONDS_WITHOUT_WORKERS


def _await_worker(client: Any, seconds: int) -> None:
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        raise DqnError(
            f"The Dask cluster at {client.scheduler.address} has had no worker for {seconds} s. "
            "Start one, or wait longer with --dask_connection_timeout."
        ) from None
