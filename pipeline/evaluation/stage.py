"""The evaluation stage: plan, play what is missing, gather."""

import json
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import home_dir
from dqn_core.progress import Progress, log, silent
from dqn_core.records import check_format, whole_number
from dqn_core.resources import cores, memory_bytes
from pipeline.evaluation.flags import Runner, check_beam_args
from pipeline.evaluation.games import Ledger
from pipeline.evaluation.launcher import launch
from pipeline.evaluation.plan import BATCH, MAX_EPISODES, Model, Series, share_out
from pipeline.evaluation.results import SUMMARY, Evaluation, gather, read_curve
from pipeline.evaluation.storage import Location
from serving.contract import Conditions

MAX_WORKERS = 4096
MAX_GAMES = 10_000_000  # of all models together; gathering holds about 600 bytes for each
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
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    progress: Progress = silent,
) -> list[Evaluation]:
    """Play `episodes` games with each model. Games already stored in `out` are not played again.

    One model's files go in `out` itself, and those of several in a folder each. Without `out`
    they go under HOME/evaluations. `conditions` default to each model's own, and `overrides`
    change single ones.
    """
    started = time.monotonic()
    models = [models] if isinstance(models, Model) else models
    if not models:
        raise BadInput("Name at least one model to evaluate.")
    episodes, seed, workers, runner = check_job(episodes, seed, workers, beam_args, len(models))

    given = [Series.of(model, seed, conditions, overrides or {}, beam_args) for model in models]
    series = {one.key: one for one in reversed(given)}  # a model named twice plays once
    folders = {
        key: _folder(one, len(models) > 1, out, home, beam_args) for key, one in series.items()
    }
    curves = {key: read_curve(one, beam_args) for key, one in series.items()}
    ledgers = {key: _open_ledger(folders[key], key, episodes) for key in series}
    missing = {key: numbers for key in reversed(series) if (numbers := ledgers[key].missing())}

    def show_progress() -> None:
        for key in missing:
            ledgers[key].refresh()
        done = sum(len(ledger.games) for ledger in ledgers.values())
        score = sum(ledger.total_score for ledger in ledgers.values())
        detail = f"mean {score / done:,.1f}" if done and len(series) == 1 else ""
        progress(done, episodes * len(series), detail)

    if missing:
        if stored := sum(len(ledger.games) for ledger in ledgers.values()):
            log.info("Continuing: %s of the games are already played.", f"{stored:,}")
        work = [(series[key], ledgers[key].folder, missing[key]) for key in missing]
        for _, folder, _ in work:
            _check_writable(folder)
        launch(share_out(work, workers, job_id=uuid.uuid4().hex[:8]), runner, show_progress)
    show_progress()
    if lost := sum(len(ledgers[key].missing()) for key in missing):
        raise DqnError(f"The job ended with {lost:,} games unplayed. The same command plays them.")

    seconds = time.monotonic() - started
    evaluations = {
        key: gather(
            one,
            ledgers[key],
            folders[key],
            curves[key],
            new_episodes=len(missing.get(key, ())),
            seconds=seconds,
        )
        for key, one in series.items()
    }
    return [evaluations[one.key] for one in given]


def check_job(
    episodes: int, seed: int, workers: int | None, beam_args: Sequence[str], models: int = 1
) -> tuple[int, int, int, Runner]:
    """Refuse a job that cannot run. Returns its episodes, seed, workers and runner."""
    episodes = _within("number of episodes", episodes, 1, MAX_EPISODES)
    seed = _within("seed", seed, 0, 2**63 - 1)
    games = _within("number of games for all models together", episodes * models, 1, MAX_GAMES)
    runner = check_beam_args(beam_args)
    return episodes, seed, _worker_count(workers, runner, games), runner


def _within(what: str, typed: object, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= (number := whole_number(typed)) <= most:
            return number
    raise BadInput(f"The {what} must be a whole number from {least} to {most:,}, not {typed}.")


def _worker_count(asked: int | None, runner: Runner, games: int) -> int:
    fit = max(memory_bytes() // WORKER_BYTES - 2, 1)
    if asked is None and not runner.workers:
        # A cluster's size is unknown here, so it gets as many shares as keep their batches full.
        spread = min(math.ceil(games / (4 * BATCH)), MAX_WORKERS)
        return min(cores(), fit) if runner.local else max(cores(), spread)
    asked = runner.workers if asked is None else asked
    workers = _within("number of workers", asked, 1, MAX_WORKERS)
    if runner.local and min(workers, games) > fit:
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


def _open_ledger(folder: Location, key: str, episodes: int) -> Ledger:
    # A later release's evaluation is not ours to overwrite. A damaged summary is rewritten.
    with suppress(ValueError, KeyError, TypeError):
        if (folder / SUMMARY).exists():
            version = json.loads((folder / SUMMARY).read())["format_version"]
            check_format(version, f"The evaluation in {folder}")
    return Ledger(folder / "games" / key, episodes)


def _check_writable(folder: Location) -> None:
    probe = folder / f"{uuid.uuid4().hex}.probe"
    try:
        probe.write("\n")  # Beam cannot write an empty file to S3
    except OSError as error:
        raise BadInput(f"Cannot write to {folder.parent.parent}: {error.strerror}.") from None
    probe.remove()
