"""A file or folder on this machine, or on any of Beam's file systems."""

import glob
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import write_whole


@dataclass(frozen=True)
class Location:
    """Local paths do without Beam, which takes seconds to load and does not write whole files."""

    address: str
    beam_args: tuple[str, ...] = field(default=(), repr=False)  # may hold credentials

    @classmethod
    def of(cls, place: Path | str, beam_args: Sequence[str] = ()) -> Self:
        if _is_url(str(place)):
            return cls(str(place).rstrip("/"), tuple(beam_args))
        return cls(str(Path(place).expanduser().absolute()))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> Self:
        return replace(self, address=f"{self.address}/{name}")

    @property
    def remote(self) -> bool:
        return _is_url(self.address)

    @property
    def place(self) -> Path | str:
        """As callers know it: a path, or a URL."""
        return self.address if self.remote else Path(self.address)

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, address=self.address.rpartition("/")[0])

    def exists(self) -> bool:
        """Whether this is a file."""
        if not self.remote:
            return Path(self.address).is_file()
        with self._file_systems("reach") as systems:
            return bool(systems.exists(self.address))

    def names(self) -> list[str]:
        """What this folder holds. A missing folder holds nothing."""
        if not self.remote:
            try:
                names = [path.name for path in Path(self.address).iterdir()]
            except FileNotFoundError, NotADirectoryError:
                return []
            return sorted(name for name in names if not name.startswith("."))
        with self._file_systems("list") as systems:
            if systems.get_filesystem(self.address).has_dirs() and not systems.exists(self.address):
                return []
            (found,) = systems.match([glob.escape(self.address) + "/*"])
        return sorted(file.path.rpartition("/")[2] for file in found.metadata_list)

    def read(self) -> bytes:
        if not self.remote:
            return Path(self.address).read_bytes()
        with self._file_systems("read") as systems, systems.open(self.address) as file:
            return bytes(file.read())

    def write(self, content: str | bytes) -> None:
        """Write a file that readers see whole or not at all."""
        if not self.remote:
            write_whole(Path(self.address), content)
            return
        # An object store commits on close even after an error, so the bytes are made first.
        data = content.encode() if isinstance(content, str) else content
        with self._file_systems("write") as systems, systems.create(self.address) as file:
            file.write(data)

    def remove(self) -> None:
        """Delete this file, if it is there."""
        if not self.remote:
            Path(self.address).unlink(missing_ok=True)
        elif self.exists():
            with self._file_systems("delete") as systems:
                systems.delete([self.address])

    @contextmanager
    def _file_systems(self, verb: str) -> Iterator[Any]:
        from pipeline.evaluation.backend import FileSystems, PipelineOptions

        # Set at each use, because a Dask worker is given no options by its runner.
        FileSystems.set_options(PipelineOptions(list(self.beam_args)))
        try:
            FileSystems.get_filesystem(self.address)
        except ValueError:
            raise BadInput(
                f"Beam has no file system for {self}. Check the scheme, or install an extra, "
                "such as this package's `s3` or `gcp`."
            ) from None
        try:
            if self.address.startswith("s3://"):
                _first_contact(self.address, self.beam_args)
            yield FileSystems
        except Exception as error:
            cause: BaseException = error
            while cause.__context__:  # Beam wraps the client's own error several times
                cause = cause.__context__
            raise DqnError(f"Could not {verb} {self}: {cause}") from error


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


_reached: set[tuple[str, tuple[str, ...]]] = set()


def _first_contact(address: str, beam_args: tuple[str, ...]) -> None:
    """Ask a bucket once. Beam would retry missing credentials or a wrong endpoint for minutes."""
    from apache_beam.io.aws.clients.s3 import boto3_client, messages

    from pipeline.evaluation.backend import PipelineOptions

    bucket, _, key = address.removeprefix("s3://").partition("/")
    if (bucket, beam_args) not in _reached:
        client = boto3_client.Client(PipelineOptions(list(beam_args)))
        try:
            client.list(messages.ListRequest(bucket, key))
        except messages.S3ClientError as error:
            if error.code != 404:
                raise
        _reached.add((bucket, beam_args))


def _is_url(address: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", address) is not None
