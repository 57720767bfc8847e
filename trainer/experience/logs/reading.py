"""From files to a log: the rows are read, checked against memory, and sorted into episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.progress import log
from dqn_core.resources import memory_bytes
from serving.contract import Interface
from trainer.experience.logs.cells import at_row
from trainer.experience.logs.decoding import UNNAMED, Decoder, Steps
from trainer.experience.logs.log import FrameStacks, Log, steps_since
from trainer.experience.logs.sources import LogSource, open_sources

PROCESS_BYTES = 1_200_000_000
# Of each row: the log, the side that is used, and the replay. Atari's sides share their frames.
COPIES, ATARI_COPIES = 3, 2


def read(
    path: Path | str, columns: Mapping[str, str] | None = None, interface: Interface | None = None
) -> Log:
    """Read a CSV or Parquet file, a folder of them, or a Minari data set.

    `columns` maps our names to the file's. Given an `interface`, the log must fit it.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise BadInput(f"There is no log at {path}.")
    sources = open_sources(path, columns or {})
    decoder = Decoder(_agreed(sources, interface))
    steps = _all_rows(path, sources, decoder)
    interface, steps["observation"], steps["action"] = decoder.finish(
        steps["observation"], steps["action"]
    )
    steps = _in_episodes(steps)
    if not len(steps["episode"]):
        raise BadInput(f"{path} holds the start of no episode.")
    first, ended = _first_rows(steps, sources), steps["terminated"] | steps["truncated"]
    _check_values(steps, sources, interface)

    # A file without the column cannot tell a time limit from an episode that is still going.
    cut_off = np.append(first[1:], True) & ~ended & ~steps["marks_truncation"]
    known = ~np.isnan(steps["probability"])
    if known.any() and not known.all():
        log.info(f"Only part of {path} has probabilities, so none are used.")
    seen = steps["observation"]
    stacks = FrameStacks(seen, np.arange(len(seen)), steps_since(first))
    return Log(
        interface,
        stacks if _has_stacks(interface) else seen,
        steps["action"],
        steps["reward"],
        steps["terminated"],
        (steps["truncated"] | cut_off) & ~steps["terminated"],
        first,
        steps["probability"] if known.all() else None,
        steps["episode"],
    )


def _agreed(sources: Sequence[LogSource], interface: Interface | None) -> Interface | None:
    """The interface that was given or that files declare. They must not contradict each other."""
    for source in sources:
        if not (declared := source.interface):
            continue
        interface = interface or declared
        names = {interface.default_name, declared.default_name}
        if len(names) == 1 or UNNAMED in names:
            declared = declared.model_copy(update={"env": interface.env})
        if conflicts := declared.conflicts(interface):
            raise BadInput(
                f"{source.path} was recorded with another interface ({'; '.join(conflicts):.400})."
            )
    return interface


def _all_rows(path: Path, sources: Sequence[LogSource], decoder: Decoder) -> Steps:
    blocks, rows = [], 0
    expected, limit = sum(source.rows for source in sources), memory_bytes()
    for number, source in enumerate(sources):
        for given in source.read(decoder):
            blocks.append(_completed(given, number, decoder.interface))
            rows += len(given["row"])
            row_bytes = sum(array[:1].nbytes for array in blocks[-1].values())
            row_bytes *= ATARI_COPIES if _has_stacks(decoder.interface) else COPIES
            _check_memory(path, max(rows, expected), row_bytes, limit)
    if not rows:
        raise BadInput(f"{path} has no rows.")
    return {name: np.concatenate([one.pop(name) for one in blocks]) for name in list(blocks[0])}


def _completed(given: Steps, source: int, interface: Interface) -> Steps:
    """The same columns and dtypes, whatever the source."""
    count, seen = len(given["row"]), given["observation"]

    def column(name: str, dtype: type, default: float = 0) -> np.ndarray:
        return np.asarray(given[name], dtype) if name in given else np.full(count, default, dtype)

    return {
        "episode": given["episode"],
        "step": column("step", np.int32, -1),
        "observation": seen[..., -1].copy() if _has_stacks(interface) else seen,
        "action": column("action", np.int64),
        "reward": column("reward", np.float32),
        "terminated": column("terminated", bool),
        "truncated": column("truncated", bool),
        "marks_truncation": np.full(count, "truncated" in given),
        "probability": column("probability", np.float32, np.nan),
        "source": np.full(count, source, np.int32),
        "row": given["row"],
    }


def _has_stacks(interface: Interface) -> bool:
    return interface.atari and len(interface.observation_shape) == 3


def _check_memory(path: Path, rows: int, row_bytes: int, limit: int) -> None:
    if (needed := PROCESS_BYTES + rows * row_bytes) > limit:
        fits = max(limit - PROCESS_BYTES, 0) // row_bytes
        raise BadInput(
            f"{path} has about {rows:,} rows, which need {needed / 1e9:.1f} GB, and the limit "
            f"here is {limit / 1e9:.1f} GB. About {fits:,} rows would fit."
        )


def _in_episodes(steps: Steps) -> Steps:
    """Sorted by episode, so that the order of a file's episodes changes nothing.

    Recorded steps are numbered. Of those, one that was written twice counts once, and an episode
    stops where a step is missing.
    """
    order = np.lexsort((steps["step"], steps["episode"]))
    keys, numbers = steps["episode"][order], steps["step"][order]
    repeated = ~_changes(keys) & ~_changes(numbers) & (numbers >= 0)
    order, keys, numbers = order[~repeated], keys[~repeated], numbers[~repeated]
    unbroken = (numbers < 0) | (numbers == steps_since(_changes(keys)))
    if not unbroken.all():
        log.info(f"Leaving out {np.sum(~unbroken):,} steps whose episodes lack earlier ones.")
    order = order[unbroken]
    return {name: steps.pop(name)[order] for name in list(steps)}


def _first_rows(steps: Steps, sources: Sequence[LogSource]) -> np.ndarray:
    """Which rows start an episode. Each file of a folder may count its episodes afresh."""
    new_name = _changes(steps["episode"])
    after_end = np.append(False, (steps["terminated"] | steps["truncated"])[:-1])
    _require(
        ~after_end | new_name | _changes(steps["source"]),
        steps,
        sources,
        "its episode has already ended. Give each episode its own name, and its rows in order.",
    )
    return new_name | after_end


def _check_values(steps: Steps, sources: Sequence[LogSource], interface: Interface) -> None:
    actions = steps["action"]
    _require(np.isfinite(steps["reward"]), steps, sources, "the reward is not a finite number.")
    exists = (actions >= 0) & (actions < len(interface.actions))
    _require(exists, steps, sources, "the action is outside the action space.")
    if (legal := interface.legal(steps["observation"])) is not None:
        order = f"The mask's places are taken to be {', '.join(interface.actions):.200}."
        taken = legal[np.arange(len(legal)), actions]
        _require(taken, steps, sources, f"the action is one that action_mask forbids. {order}")


def _changes(values: np.ndarray) -> np.ndarray:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _require(good: np.ndarray, steps: Steps, sources: Sequence[LogSource], problem: str) -> None:
    if not good.all():
        files, rows = steps["source"][~good], steps["row"][~good]
        raise at_row(sources[files.min()].path, rows[files == files.min()].min(), problem)
