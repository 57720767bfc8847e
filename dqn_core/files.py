"""Stored data: whole or absent, under safe names, and with checksums."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dqn_core.errors import BadInput, Damaged, DqnError

STAGING_PREFIX = ".staging-"


def home_dir(home: Path | str | None = None) -> Path:
    """Where runs and the registry are kept: `home`, else `$DQN_HOME`, else `./artifacts`."""
    return Path(home or os.environ.get("DQN_HOME") or "artifacts").expanduser().absolute()


def check_name(name: str, kind: str) -> str:
    """Refuse a name that is not safe as a folder, in a URL and in `models.config`."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise BadInput(
            f"The {kind} {name!r} is not allowed. Use up to 100 ASCII letters, digits, "
            "'.', '_' and '-', starting with a letter or digit."
        )
    return name


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`; the file or folder made there then replaces it.

    After an error or a kill, `target` is the old one, the new one or (only when a folder replaces
    a folder) absent. A kill can leave a hidden `STAGING_PREFIX` entry, which nothing reads.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, replaced = (target.with_name(STAGING_PREFIX + uuid.uuid4().hex) for _ in range(2))
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        if draft.is_dir() and target.is_dir():
            target.rename(replaced)
        draft.replace(target)
        _sync(target.parent)
    finally:
        remove(draft)
        remove(replaced)


def write_whole(target: Path, content: str | bytes) -> None:
    """Write a file that readers see whole or not at all."""
    with staged(target) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(folder: Path, what: str) -> Iterator[None]:
    """Be the only process that works in a folder, or refuse. A kill frees the lock."""
    from filelock import FileLock, Timeout  # the client installs without it

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise DqnError(f"{what} is in progress in another process.") from None
    with lock:
        yield


def retried[T](read: Callable[[], T]) -> T:
    """`read()`, and once more if it fails: a disk or a network file system may fail just once."""
    try:
        return read()
    except OSError:
        return read()


def first_whole[T](copies: Iterable[Path], read: Callable[[Path], T]) -> T:
    """What `read` makes of the first copy that is there and not `Damaged`.

    A copy that cannot be read may be whole. With no other, its OSError is raised and not `Damaged`.
    """
    failures: list[Exception] = []
    for path in copies:
        try:
            return retried(partial(read, path))
        except FileNotFoundError:
            failures.append(Damaged(f"{path} is missing."))
        except (Damaged, OSError) as error:
            failures.append(error)
    raise next((error for error in failures if isinstance(error, OSError)), failures[0])


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_checksum(path: Path) -> str:
    """`checksum`, without holding the file in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
