"""A whole episode through a server. It needs no files: the server says what the model plays."""

import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from dqn_core.errors import BadInput, explain
from dqn_core.progress import Progress, silent
from serving.address import DEFAULT_SERVER
from serving.client import Certificate, Client, Tls
from serving.contract import Conditions, Interface, Manifest
from trainer import envs
from trainer.envs.batch import SEED_LIMIT
from trainer.envs.names import is_built_in
from trainer.envs.single import one_environment

SECONDS_BETWEEN_REPORTS = 0.2


@dataclass(frozen=True)
class Played:
    name: str
    version: int
    """The version that chose the last action."""
    env: str
    seed: int
    conditions: Conditions
    score: float
    steps: int
    truncated: bool
    latency_ms: float
    """The median time of a request, as the client saw it."""
    video: Path | None

    def __str__(self) -> str:
        cut = ", cut off at the time limit" if self.truncated else ""
        return (
            f"{self.name}, version {self.version}, scored {self.score:g} in {self.steps:,} steps"
            f"{cut}. A request took {self.latency_ms:.1f} ms."
        )


def play(
    name: str | None = None,
    server: str = DEFAULT_SERVER,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    seed: int = 0,
    video: Path | str | None = None,
    tls: Tls = False,
    certificate: Certificate | None = None,
    timeout: float = 30,
    progress: Progress = silent,
) -> Played:
    """Play the server's greedy actions under the model's own conditions. `video` is an MP4 file.

    `env` is needed where the environment's module must be imported. `env_args` go over the model's.
    """
    if not 0 <= seed < SEED_LIMIT:
        raise BadInput(f"The seed must be in 0..{SEED_LIMIT - 1}, not {seed}.")
    video = None if video is None else Path(video).absolute()
    if video and (video.suffix.lower() != ".mp4" or video.is_dir()):
        raise BadInput(f"The video must be a file that ends in .mp4, not {video}.")
    with Client(name, server, tls=tls, certificate=certificate, timeout=timeout) as client:
        interface, conditions = _setting(client.manifest(), env, env_args or {})
        actions: list[int] = []
        latencies: list[float] = []
        score = reported = 0.0
        with one_environment(interface, conditions) as environment:
            observation = environment.reset(np.array([seed]))
            while True:
                asked = time.perf_counter()
                prediction = client.predict(observation)
                latencies.append(time.perf_counter() - asked)
                actions.append(int(prediction.actions[0]))
                step = environment.step(prediction.actions)
                observation, score = step.observation, score + float(step.reward[0])
                if step.ended[0]:
                    break
                if asked - reported > SECONDS_BETWEEN_REPORTS:
                    reported = asked
                    cap = conditions.max_frames // interface.frame_skip
                    progress(len(actions), cap, f"score {score:g}")
    if video:
        _record(video, interface, conditions, seed, actions)
    return Played(
        name=client.name,
        version=prediction.version,
        env=interface.env,
        seed=seed,
        conditions=conditions,
        score=score,
        steps=len(actions),
        truncated=bool(step.truncated[0]),
        latency_ms=round(1000 * float(np.median(latencies)), 3),
        video=video,
    )


def _setting(
    manifest: Manifest, env: str | None, env_args: Mapping[str, Any]
) -> tuple[Interface, Conditions]:
    """What to play here, if the model fits it."""
    served = manifest.interface
    if env is None and not _is_at_hand(served.env):
        raise BadInput(
            f"The server says that its model plays {served.env!r}, and nothing is imported on a "
            f"server's word. If that is your environment, add: --env {shlex.quote(served.env)}"
        )
    changes = {"epsilon": 0.0, "env_args": manifest.conditions.env_args | dict(env_args)}
    try:
        conditions = Conditions.model_validate(manifest.conditions.model_dump() | changes)
    except ValidationError as error:
        raise BadInput(explain(error)) from None
    local = envs.describe(
        served.env if env is None else env,
        served.full_action_space,
        conditions.env_args,
        masks=manifest.format_version > 1,
    )
    # Under any name, since a model that learnt from logs has none that is registered.
    interface = served.model_copy(update={"env": local.env})
    if conflicts := interface.conflicts(local):
        raise BadInput(f"The model does not fit {local.env} as it is here: {'; '.join(conflicts)}.")
    return interface, conditions


def _is_at_hand(env: str) -> bool:
    import gymnasium

    return is_built_in(env) or env in gymnasium.registry


def _record(
    video: Path, interface: Interface, conditions: Conditions, seed: int, actions: list[int]
) -> None:
    from pipeline.report.video import write_video
    from trainer.envs.screens import replay

    screens = (screen for screen, _ in replay(interface, conditions, seed, actions))
    write_video(video, screens, fps=60 / interface.frame_skip if interface.atari else 30)
