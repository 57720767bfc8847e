"""The ports and the certificates that both protocols listen with."""

import errno
import socket
import ssl
from pathlib import Path

import grpc

from dqn_core.errors import BadInput, DqnError
from serving.address import read_pem

BACKLOG = 1024


def listen(host: str, port: int, option: str) -> socket.socket:
    """A socket on the one address that `host` stands for. `option` is how users set the port."""
    if not 0 <= port <= 65_535:
        raise BadInput(f"{option} must be in 0..65535, not {port}.")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, location = min(found)  # IPv4 first
        return socket.create_server(
            location[:2], family=family, backlog=BACKLOG, dualstack_ipv6=location[0] == "::"
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DqnError(
                f"Port {port} on {host} is taken: it is already in use by another program. "
                f"Stop that one, or give another {option}."
            ) from None
        raise BadInput(f"Could not listen on {host!r}, port {port}: {error}") from None


class Certificates:
    """The server's PEM files, for each protocol. With `client_ca`, a caller must show a
    certificate that one of the authorities in that file has signed."""

    def __init__(
        self, certificate: Path | str, key: Path | str, client_ca: Path | str | None = None
    ) -> None:
        authorities = None if client_ca is None else read_pem(client_ca)
        self.for_grpc = grpc.ssl_server_credentials(
            [(read_pem(key), read_pem(certificate))], authorities, authorities is not None
        )
        self.for_rest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self.for_rest.load_cert_chain(certificate, key, password="")  # or it would prompt
        except ssl.SSLError:
            raise BadInput(
                f"The certificate and key ({certificate}, {key}) do not match, "
                "or the key has a password."
            ) from None
        if client_ca is not None:
            self.for_rest.verify_mode = ssl.CERT_REQUIRED
            try:
                self.for_rest.load_verify_locations(client_ca)
            except ssl.SSLError:
                raise BadInput(f"{client_ca} holds no certificate.") from None
