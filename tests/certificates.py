"""An authority, and the certificates that it signed for a server on loopback and for a client."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest


class Certificates(NamedTuple):
    ca: Path
    server: tuple[Path, Path]  # the certificate and its key
    client: tuple[Path, Path]


def certificates(folder):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificates")
    folder.mkdir(exist_ok=True)

    def make(name, *options):
        files = folder / f"{name}.pem", folder / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        arguments = ["-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1], *options]
        subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
        return files

    ca, ca_key = make("authority")
    signed = "-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"
    server = make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost")
    return Certificates(ca, server, make("client", *signed))
