"""A whole game through a server. It needs no files: the server says what the model plays."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.progress import Progress, silent
from serving.address import DEFAULT_SERVER
from serving.client import Certificate, Client, Tls
from serving.contract import Conditions, Interface
from trainer import envs
from trainer.envs.batch import SEED_LIMIT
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
        cut = ", cut off at the frame cap" if self.truncated else ""
        return (
            f"{self.name}, version {self.version}, scored {self.score:g} in {self.steps:,} steps"
            f"{cut}. A request took {self.latency_ms:.1f} ms."
        )


def play(
    name: str | None = None,
    server: str = DEFAULT_SERVER,
    *,
    seed: int = 0,
    video: Path | str | None = None,
    tls: Tls = False,
    certificate: Certificate | None = None,
    timeout: float = 30,
    progress: Progress = silent,
) -> Played:
    """Play the server's greedy actions under the model's own conditions. `video` is an MP4 file."""
    if not 0 <= seed < SEED_LIMIT:
        raise BadInput(f"The seed must be in 0..{SEED_LIMIT - 1}, not {seed}.")
    video = None if video is None else Path(video).absolute()
    if video and (video.suffix.lower() != ".mp4" or video.is_dir()):
        raise BadInput(f"The video must be a file that ends in .mp4, not {video}.")
    with Client(name, server, tls=tls, certificate=certificate, timeout=timeout) as client:
        manifest = client.manifest()
        interface = manifest.interface
        conditions = manifest.conditions.model_copy(update={"epsilon": 0.0})
        _check_playable(interface)
        actions: list[int] = []
        latencies: list[float] = []
        score = reported = 0.0
        with one_environment(interface, conditions) as game:
            observation = game.reset(np.array([seed]))
            while True:
                asked = time.perf_counter()
                prediction = client.predict(observation)
                latencies.append(time.perf_counter() - asked)
                actions.append(int(prediction.actions[0]))
                step = game.step(prediction.actions)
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


def _check_playable(interface: Interface) -> None:
    if differences := interface.differences(
        envs.describe(interface.env, interface.full_action_space)
    ):
        raise BadInput(
            f"The model's game is not the {interface.env} installed here: {'; '.join(differences)}."
        )


def _record(
    video: Path, interface: Interface, conditions: Conditions, seed: int, actions: list[int]
) -> None:
    from pipeline.report.video import write_video
    from trainer.envs.screens import replay

    screens = (screen for screen, _ in replay(interface, conditions, seed, actions))
    write_video(video, screens, fps=60 / interface.frame_skip if interface.atari else 30)
