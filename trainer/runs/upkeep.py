"""Find and mend damage to a run's own files. Only exporting again loads TensorFlow."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dqn_core.errors import BadInput, Damaged, DqnError
from dqn_core.files import file_checksum, first_whole, remove, staged, write_whole
from dqn_core.records import NewerFormat
from serving.contract import verify_model
from trainer.runs import checkpoint, metrics
from trainer.runs.checkpoint import ARRAYS_FILE, STATE_FILE, Chunk
from trainer.runs.folder import Run, RunState


class Fault(NamedTuple):
    problem: str
    mend: Callable[[], object]
    remedy: str


def damage(run: Run) -> list[str]:
    """A sentence for each damaged file. A run in progress changes its files, and is left alone."""
    try:
        return [] if run.in_progress() else [fault.problem for fault in _faults(run)]
    except (DqnError, OSError) as error:
        return [f"The run {run.id} cannot be read: {error}"]


def mend(run: Run) -> list[str]:
    """Returns a sentence for each thing done. A file that cannot be read is never replaced."""
    done = []
    with run.locked():
        for fault in _faults(run):
            fault.mend()
            done.append(f"{fault.problem} {fault.remedy}")
    return done


def _faults(run: Run) -> Iterator[Fault]:
    """Each is looked for after the one before it has been mended, if it is."""
    state = run.state()
    yield from _in_records(run, state)
    for folder in run.checkpoint_folders():
        yield from _in_checkpoint(run, folder)
    yield from _in_replay(run)
    for name, expected in state.checksums.items():
        if problem := _problem(run.dir / name, partial(_fits, expected)):
            yield Fault(problem, partial(_rewrite_metrics, run), "The whole rows were kept.")
            break
    if (state.exported or run.model.exists()) and (problem := _problem(run.model, verify_model)):
        if run.checkpoint_folders():
            yield Fault(problem, partial(_export, run), "It was exported again.")
        else:
            yield Fault(
                problem, partial(_drop_model, run), "No checkpoint is left, so it was removed."
            )


def _in_records(run: Run, state: RunState) -> Iterator[Fault]:
    from trainer.settings import config

    def rewrite() -> None:
        text = state.config or config.dump(run.settings())
        run.record(config=text, updated=state.updated)
        write_whole(run.config, text)

    def check_config(file: Path) -> None:
        if not state.config:
            run.settings_in(file, state.recipe)
        elif file.read_bytes() != state.config.encode():
            raise Damaged(f"{file} is damaged: it is not as the run wrote it.")

    files = run.state_files if state.format_version > 1 and state.config else run.state_files[:1]
    problems = [_problem(file, run.read_state) for file in files]
    for problem in filter(None, [*problems, _problem(run.config, check_config)]):
        yield Fault(problem, rewrite, "It was written again.")


def _in_checkpoint(run: Run, folder: Path) -> Iterator[Fault]:
    try:
        saved = checkpoint.read(folder).saved
    except Damaged as error:
        yield Fault(
            str(error),
            partial(_drop_checkpoint, run, folder),
            "The run goes on from the other checkpoint.",
        )
        return
    readers: dict[str, Callable[[Path], object]] = {
        STATE_FILE: lambda file: checkpoint.read_saved(file, folder),
        ARRAYS_FILE: partial(_fits, saved.arrays_checksum),
    }
    for name, reader in readers.items() if saved.format_version > 1 else ():
        first, second = checkpoint.twins(folder, name)
        for file, twin in ((first, second), (second, first)):
            if problem := _problem(file, reader):
                yield Fault(problem, partial(_copy, twin, file), "It was restored from its copy.")


def _in_replay(run: Run) -> Iterator[Fault]:
    if not run.replay.exists():
        return
    chunks: dict[Chunk, list[Path]] = {}
    for folder in run.checkpoint_folders():
        if not _problem(folder, checkpoint.whole_saved):
            for chunk in checkpoint.whole_saved(folder).chunks:
                chunks.setdefault(chunk, []).append(folder)
    for chunk, folders in chunks.items():
        check = (
            partial(_fits, chunk.checksum)
            if chunk.checksum
            else partial(checkpoint.load, expected_checksum=None)
        )
        if problem := _problem(run.replay / chunk.file, check):
            remedy = f"The replay goes on without its {chunk.stop - chunk.start:,} steps."
            yield Fault(problem, partial(_drop_chunk, run, chunk, folders), remedy)


def _problem(path: Path, check: Callable[[Path], object]) -> str | None:
    try:
        first_whole([path], check)
    except NewerFormat:
        raise
    except BadInput as error:
        return str(error).rstrip(".") + "."
    return None


def _fits(expected: str | None, file: Path) -> None:
    if file_checksum(file) != expected:
        raise Damaged(f"{file} is damaged: its checksum does not fit.")


def _copy(source: Path, target: Path) -> None:
    with staged(target) as draft:
        shutil.copyfile(source, draft)


def _drop_checkpoint(run: Run, folder: Path) -> None:
    step = checkpoint.newest_whole(run).saved.step  # refuses if there is no other
    remove(folder)
    run.record(steps=step, updated=run.state().updated)


def _drop_chunk(run: Run, lost: Chunk, folders: list[Path]) -> None:
    for folder in folders:
        checkpoint.forget_chunks(folder, [lost])
    remove(run.replay / lost.file)


def _rewrite_metrics(run: Run) -> None:
    state = run.state()
    metrics.rewrite(run, run, state.steps)
    run.record(checksums=metrics.checksums(run), updated=state.updated)


def _export(run: Run) -> None:
    from trainer.runs.exporting import export_checkpoint

    export_checkpoint(run)


def _drop_model(run: Run) -> None:
    remove(run.model)
    run.record(exported=False, updated=run.state().updated)
