"""The evaluation stage: plan, play what is missing, gather."""

import math
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput, Damaged, DqnError
from dqn_core.files import home_dir
from dqn_core.progress import Progress, log, silent
from dqn_core.records import whole_number
from dqn_core.resources import cores, memory_bytes
from pipeline.evaluation import clusters, worker
from pipeline.evaluation.episodes import STORES, EpisodeStore
from pipeline.evaluation.flags import Runner, check_beam_args, local_runner
from pipeline.evaluation.launcher import is_warm, launch
from pipeline.evaluation.plan import BATCH, MAX_EPISODES, Missing, Model, Series, share_out
from pipeline.evaluation.results import SUMMARY, Evaluation, Summary, gather, read_curve
from pipeline.evaluation.storage import Location
from serving.contract import Conditions

MAX_WORKERS = 4096
MAX_EPISODES_IN_A_JOB = 10_000_000  # gathering holds about 600 bytes for each
WORKER_BYTES = 256 * 2**20


def evaluate(
    models: Sequence[Model] | Model,
    *,
    out: Path | str | None = None,
    home: Path | str | None = None,
    episodes: int = 100,
    seed: int = 0,
    conditions: Conditions | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    record: Path | str | None = None,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    in_process: bool = False,
    progress: Progress = silent,
) -> list[Evaluation]:
    """Play `episodes` with each model. Those already stored in `out` are not played again.

    One model's files go in `out` itself, and those of several in a folder each. Without `out`
    they go under HOME/evaluations. `conditions` default to each model's own; `overrides` change
    single ones, and `env_args` single arguments of the environment's constructor. `record` is a
    folder for logs of every step. `in_process` plays here, with no Beam and no other process.
    """
    started = time.monotonic()
    models = [models] if isinstance(models, Model) else models
    if not models:
        raise BadInput("Name at least one model to evaluate.")
    if in_process and beam_args:
        raise BadInput("in_process does not use Beam, so it takes no beam_args.")
    paths = [model for model in models if isinstance(model, Path | str)]
    places = [*paths, out or home_dir(home), *([record] if record else [])]
    episodes, seed, workers, runner = _checked(
        episodes, seed, 1 if in_process else workers, beam_args, len(models), places
    )

    overrides = {**(overrides or {}), **{f"env_args.{k}": v for k, v in (env_args or {}).items()}}
    given = [Series.of(model, seed, conditions, overrides, beam_args) for model in models]
    series: dict[str, Series] = {}
    for one in given:  # a model named twice plays once
        series.setdefault(one.key, one)
    folders = {
        key: _folder(one, len(models) > 1, out, home, beam_args) for key, one in series.items()
    }
    curves = {key: read_curve(one, beam_args) for key, one in series.items()}
    stores = {key: _open_store(folders[key], key, episodes) for key in series}
    logs = Location.of(record, beam_args) if record else None
    missing = {key: _missing(series[key], stores[key], logs) for key in series}

    def show_progress() -> None:
        for store in stores.values():
            store.refresh()
        done = sum(len(store.episodes) for store in stores.values())
        score = sum(store.total_score for store in stores.values())
        detail = f"mean {score / done:,.1f}" if done and len(series) == 1 else ""
        progress(done, episodes * len(series), detail)

    if work := [one for one in missing.values() if one.numbers]:
        _play(work, workers, None if in_process else runner, logs, show_progress)
    show_progress()
    for store in stores.values():
        store.extremes()
        _check_complete(store)

    seconds = time.monotonic() - started
    evaluations = {
        key: gather(
            one,
            stores[key],
            folders[key],
            curves[key],
            new_episodes=len(missing[key].numbers),
            seconds=seconds,
        )
        for key, one in series.items()
    }
    return [evaluations[one.key] for one in given]


def random_scores(evaluation: Evaluation, episodes: int) -> np.ndarray:
    """Random play on an evaluation's first seeds. It is played once, and kept in its folder."""
    series = evaluation.summary.series.played_at_random()
    store = EpisodeStore(evaluation.folder / STORES / series.key, episodes)
    if numbers := store.missing():
        runner, work = (
            local_runner(store.folder.beam_args),
            [Missing(series, store.folder, numbers)],
        )
        if is_warm():
            _play(work, _worker_count(None, runner, episodes), runner, None, lambda: None)
        else:  # starting the workers would take longer than most random play
            _play(work, 1, None, None, lambda: None)
        store.refresh()
        _check_complete(store)
    return np.array([store.episodes[number].score for number in range(episodes)])


def check_job(
    episodes: int,
    seed: int,
    workers: int | None,
    beam_args: Sequence[str],
    models: int = 1,
    places: Sequence[Path | str] = (),
) -> tuple[int, int, int, Runner]:
    """Refuse a job that cannot run. Returns its episodes, seed, workers and runner.

    `places` are the models and folders that workers must reach. With them the check is a whole
    one, as before hours of training, and a Dask cluster must also answer.
    """
    job = _checked(episodes, seed, workers, beam_args, models, places)
    if places:
        clusters.check_reachable(job[-1])
    return job


def _checked(
    episodes: int,
    seed: int,
    workers: int | None,
    beam_args: Sequence[str],
    models: int,
    places: Sequence[Path | str],
) -> tuple[int, int, int, Runner]:
    episodes = _within("number of episodes", episodes, 1, MAX_EPISODES)
    seed = _within("seed", seed, 0, 2**63 - 1)
    in_all = _within(
        "number of episodes for all models together", episodes * models, 1, MAX_EPISODES_IN_A_JOB
    )
    runner = check_beam_args(beam_args)
    count = _worker_count(workers, runner, in_all)
    return episodes, seed, count, clusters.prepared(runner, places, count if workers else None)


def _within(what: str, typed: object, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= (number := whole_number(typed)) <= most:
            return number
    raise BadInput(f"The {what} must be a whole number from {least} to {most:,}, not {typed}.")


def _worker_count(asked: int | None, runner: Runner, episodes: int) -> int:
    fit = max(memory_bytes() // WORKER_BYTES - 2, 1)
    if asked is None and not runner.workers:
        # A cluster's size is unknown here, so it gets as many shares as keep their batches full.
        spread = min(math.ceil(episodes / (4 * BATCH)), MAX_WORKERS)
        return min(cores(), fit) if runner.local else max(cores(), spread)
    asked = runner.workers if asked is None else asked
    workers = _within("number of workers", asked, 1, MAX_WORKERS)
    if runner.local and min(workers, episodes) > fit:
        raise BadInput(f"{workers} workers would not fit in memory. Use --workers {fit} or fewer.")
    return workers


def _folder(
    series: Series,
    one_of_several: bool,
    out: Path | str | None,
    home: Path | str | None,
    beam_args: Sequence[str],
) -> Location:
    name = f"{series.manifest.interface.default_name}-{series.key}"
    if out is None:
        return Location.of(home_dir(home) / "evaluations" / name)
    return Location.of(out, beam_args) / name if one_of_several else Location.of(out, beam_args)


def _open_store(folder: Location, key: str, episodes: int) -> EpisodeStore:
    # A later release's evaluation is not ours to overwrite. A damaged summary is written again.
    with suppress(Damaged, OSError):
        if (folder / SUMMARY).exists():
            Summary.read(folder)
    return EpisodeStore(folder / STORES / key, episodes)


def _missing(series: Series, store: EpisodeStore, logs: Location | None) -> Missing:
    store.extremes()  # their clips will be needed
    numbers = store.missing()
    if numbers:
        for name in store.passed_over:
            log.warning("%s cannot be used, so its episodes are played again.", store.folder / name)
    if logs:
        from pipeline.evaluation.recording import to_record  # PyArrow is slow to load

        numbers = to_record(logs, series, store.count, numbers)
    return Missing(series, store.folder, numbers)


def _play(
    work: Sequence[Missing],
    workers: int,
    runner: Runner | None,
    logs: Location | None,
    meanwhile: Callable[[], None],
) -> None:
    """Without a runner, in this process."""
    for one in work:
        _check_writable(one.folder, named=one.folder.parent.parent)
    if logs:
        _check_writable(logs, named=logs)
    shares = share_out(work, workers, logs)
    if runner:
        launch(shares, runner, meanwhile)
    else:
        for unit in shares[0].units:
            own = unit.model_copy(update={"parcel": ""})  # the code is here already
            worker.play_unit(own, work[0].folder.beam_args, stopped=lambda: False)
    if logs:
        from pipeline.evaluation.recording import all_written

        if not all(all_written(logs, one.series, one.numbers) for one in work):
            raise DqnError(f"Logs are missing from {logs}. Every worker must share that folder.")


def _check_writable(folder: Location, named: Location) -> None:
    probe = folder / f".{uuid.uuid4().hex}.probe"
    try:
        probe.write("\n")  # Beam cannot write an empty file to S3
    except OSError as error:
        raise BadInput(f"Cannot write to {named}: {error.strerror}.") from None
    probe.remove()


def _check_complete(store: EpisodeStore) -> None:
    if lost := len(store.missing()):
        raise DqnError(
            f"The job ended with {lost:,} episodes unplayed. The same command plays them."
        )
