"""What the `dqn` commands do, as Python. Importing this loads neither TensorFlow nor Beam."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dqn import _shadows  # noqa: F401
from dqn_core.errors import BadInput, DqnError, Stopped
from dqn_core.files import home_dir
from pipeline.convert import convert
from pipeline.doctor import doctor
from pipeline.estimation import LogEstimate, estimate, write_estimate_report
from pipeline.evaluation import Evaluation, RandomPolicy, RulePolicy, evaluate
from pipeline.play import play
from pipeline.release.gate import publish
from pipeline.release.prune import prune
from pipeline.release.repair import repair
from pipeline.release.status import status
from pipeline.report import write_report as report
from pipeline.run import run
from pipeline.studies import study
from pipeline.sweep import sweep
from serving.client import AsyncClient, Client, ServerError
from serving.contract import Conditions
from serving.frames import FrameStacker
from serving.registry import Change, Registry
from serving.server import Server
from trainer.envs import ActorLost, EnvironmentFault, describe
from trainer.runs.training import export_run as export
from trainer.runs.training import train

if TYPE_CHECKING:
    from serving.policy import Policy
    from trainer import classic

__all__ = [
    "ActorLost",
    "AsyncClient",
    "BadInput",
    "Client",
    "Conditions",
    "DqnError",
    "EnvironmentFault",
    "Evaluation",
    "FrameStacker",
    "LogEstimate",
    "Policy",
    "RandomPolicy",
    "RulePolicy",
    "Server",
    "ServerError",
    "Stopped",
    "classic",
    "convert",
    "describe",
    "doctor",
    "estimate",
    "evaluate",
    "export",
    "play",
    "prune",
    "publish",
    "release",
    "repair",
    "report",
    "rollback",
    "run",
    "status",
    "study",
    "sweep",
    "train",
    "write_estimate_report",
]


def rollback(
    name: str, to: int | None = None, *, home: Path | str | None = None, **options: Any
) -> Change:
    """Serve an earlier version, and hold the name until `release`."""
    return Registry(home_dir(home)).rollback(name, to, **options)


def release(name: str, *, home: Path | str | None = None) -> Change:
    """Let new models go live again after a rollback."""
    return Registry(home_dir(home)).release(name)


def __getattr__(name: str) -> Any:
    if name == "Policy":  # it loads TensorFlow
        from serving.policy import Policy

        return Policy
    if name == "classic":  # it loads Numba
        from trainer import classic

        return classic
    raise AttributeError(f"module 'dqn' has no attribute {name!r}")
