"""What a worker does with its share: load each model once, play, and store as it goes."""

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation.baselines import RulePolicy
from pipeline.evaluation.episodes import Clip, EpisodeStore, PlayedEpisode, save
from pipeline.evaluation.plan import MAX_EPISODES, Series, Share, Unit
from pipeline.evaluation.play import Network, play
from pipeline.evaluation.storage import Location
from trainer import envs
from trainer.envs.single import one_environment

# Set to make the worker in this process store what it has finished, and return.
STOP = threading.Event()
_MODEL_FOLDERS = ("variables", "assets", "assets.extra")


def play_share(share: Share, beam_args: Sequence[str]) -> None:
    for unit in share.units:
        play_unit(unit, beam_args, STOP.is_set)


def play_unit(unit: Unit, beam_args: Sequence[str], stopped: Callable[[], bool]) -> None:
    """Play and store a unit's episodes, but for those that an earlier attempt at it stored."""
    series, folder = unit.series, Location.of(unit.folder, beam_args)
    stored = EpisodeStore(folder, MAX_EPISODES, prefix=f"{unit.name}-").episodes
    numbers = [number for number in unit.numbers() if number not in stored]
    if not numbers or stopped():
        return
    _take_code(unit)
    logs = None
    if unit.logs:
        from pipeline.evaluation.recording import EpisodeLogs

        logs = EpisodeLogs(Location.of(unit.logs, beam_args), series, numbers)

    unsaved: list[tuple[PlayedEpisode, Clip]] = []
    least_wait = 30 if folder.remote else 1
    started = saved = time.monotonic()
    try:
        with closing(play(series, load(series, beam_args), iter(numbers), logs)) as steps:
            for finished in steps:
                unsaved += finished
                # Few files in a long job, or where each is a request; and little lost to a kill.
                patience = min(max((saved - started) / 50, least_wait), 60)
                if len(unsaved) >= 2000 or (unsaved and time.monotonic() - saved > patience):
                    save(folder, unit.name, unsaved)
                    unsaved, saved = [], time.monotonic()
                if stopped():
                    return
    finally:
        if unsaved:
            save(folder, unit.name, unsaved)


def check(unit: Unit, beam_args: Sequence[str]) -> None:
    """Refuse an environment that cannot be made here, or a model that does not load and answer."""
    _take_code(unit)
    series, interface = unit.series, unit.series.manifest.interface
    if not interface.atari or series.conditions.env_args:
        one_environment(interface, series.conditions).close()
    elif not envs.is_atari(interface.env):
        raise BadInput(f"{series.model} plays {interface.env!r}, which is no Atari game.")
    load(series, beam_args)


def _take_code(unit: Unit) -> None:
    """Episodes are stored under the caller's fingerprints, so the code here must have the same."""
    envs.unpack(unit.parcel)
    series, interface, other = unit.series, unit.series.manifest.interface, None
    if envs.fingerprint(interface, series.conditions) != series.simulator:
        other = f"the environment {interface.env}"
    elif series.rule and RulePolicy(series.rule, interface).manifest.id != series.manifest.id:
        other = f"the rule {series.rule}"
    if other:
        raise DqnError(f"The code of {other} has changed, or is not the same on every worker.")


def load(series: Series, beam_args: Sequence[str]) -> Network | None:
    if series.model is None:
        return None
    return _load(Location.of(series.model, beam_args), series.manifest.id)


@lru_cache(maxsize=1)  # a model may be in several units in turn
def _load(model: Location, model_id: str) -> Network:
    from serving.policy import Policy

    with tempfile.TemporaryDirectory() as copy:
        if model.remote:
            files = [name for name in model.names() if name not in _MODEL_FOLDERS]
            files += [
                f"{part}/{name}" for part in _MODEL_FOLDERS for name in (model / part).names()
            ]
            for file in files:
                (Location.of(copy) / file).write((model / file).read())
        try:
            policy = Policy(Path(copy if model.remote else model.address), threads=1)
        except BadInput as error:
            raise type(error)(str(error).replace(copy, model.address)) from error
    if policy.manifest.id != model_id:
        raise DqnError(f"The model in {model} was replaced while it was being evaluated.")

    def answer(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return policy.run(observations)
        except BadInput as error:
            raise DqnError(f"{model} failed in the middle of an episode. {error}") from error

    return answer
