"""Beam's flags, checked before any work: Beam itself only logs one that it does not know."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from dqn_core.errors import BadInput, unknown

# DirectRunner would download Prism, so all three names mean FnApiRunner.
LOCAL_RUNNERS = ("FnApiRunner", "DirectRunner", "SwitchingDirectRunner")
LOCAL_FLAGS = ("--runner=FnApiRunner", "--direct_num_workers=1")
DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"  # Beam has no short name for it


class Runner(NamedTuple):
    """Where a job runs."""

    name: str
    flags: tuple[str, ...]
    workers: int | None = None  # if the flags say
    requirements: tuple[str, ...] = ()  # packages that its workers must install

    @property
    def local(self) -> bool:
        return self.name in LOCAL_RUNNERS


def local_runner(args: Sequence[str] = (), workers: int | None = None) -> Runner:
    """The last of two flags counts, so `args` may name another runner."""
    return Runner(LOCAL_RUNNERS[0], (*args, *LOCAL_FLAGS), workers)


def check_beam_args(args: Sequence[str]) -> Runner:
    """Refuse flags that are mistyped, unsafe or cannot work here, and add those a runner needs."""
    if isinstance(args, str):
        raise BadInput("beam_args is a list of flags, not one string.")
    if not args:
        return local_runner()
    options = parse(args)
    if options.direct_running_mode != "in_memory":
        raise BadInput(
            f"--direct_running_mode={options.direct_running_mode} opens a port to the network "
            "with no authentication. Leave it out: --workers already uses several processes."
        )
    name = _runner_name(options.runner or LOCAL_RUNNERS[0])
    if name in LOCAL_RUNNERS:
        workers = options.direct_num_workers if options.direct_num_workers != 1 else None
        return local_runner(args, workers)

    flags = list(args)
    if name == "DaskRunner":
        # Without an address Dask would start a cluster of its own, with an open dashboard.
        if not (options.address or options.scheduler_file):
            raise BadInput("DaskRunner needs --dask_client_address or --dask_scheduler_file.")
        flags.append(f"--runner={DASK_RUNNER}")
        if not (options.partition_size or options.npartitions):
            flags.append("--dask_partition_size=1")
    return Runner(name, tuple(flags), options.num_workers)


def _runner_name(typed: str) -> str:
    from pipeline.evaluation.backend import StandardOptions, beam

    names = {*LOCAL_RUNNERS, "DaskRunner", *StandardOptions.KNOWN_RUNNER_NAMES}
    bare = typed.rpartition(".")[2].lower()
    name = next((name for name in names if name.lower() in (bare, bare + "runner")), typed)
    if name not in names and "." not in typed:
        raise unknown("Beam runner", typed, sorted(names))
    if name not in (*LOCAL_RUNNERS, "DaskRunner"):
        try:
            beam.runners.create_runner(typed)
        except (ImportError, AttributeError) as error:
            raise BadInput(f"The Beam runner {typed} cannot be loaded: {error}.") from None
    return name


def parse(args: Sequence[str]) -> argparse.Namespace:
    from pipeline.evaluation.backend import PipelineOptions, beam

    if any(re.match(r"(?i)--dask_|(--runner=)?([\w.]+\.)?dask(runner)?$", arg) for arg in args):
        try:
            beam.runners.create_runner(DASK_RUNNER)  # its flags exist once it is imported
        except ImportError, AttributeError:
            raise BadInput("Dask is not installed. Install this package's `dask` extra.") from None

    class Parser(beam.options.pipeline_options._BeamArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise BadInput(f"Bad Beam flag: {message}.")

    parser: Any = Parser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    parsed, strays = parser.parse_known_args(list(args))
    if strays:
        raise unknown("Beam flag", strays[0].partition("=")[0], parser._option_string_actions)
    return parsed
