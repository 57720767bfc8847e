"""An authority, and the certificates that it signed for a server on loopback and for a client."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.servers import certificate


class Certificates(NamedTuple):
    ca: Path
    server: tuple[Path, Path]  # the certificate and its key
    client: tuple[Path, Path]


def certificates(folder):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificates")
    folder.mkdir(exist_ok=True)
    authority = certificate(folder, "authority")
    server, client = (certificate(folder, name, authority) for name in ("server", "client"))
    return Certificates(authority[0], server, client)
