"""Where a server listens, and the certificates that prove it."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from dqn_core.errors import BadInput

HOST, PORT = "127.0.0.1", 8500
DEFAULT_SERVER = f"{HOST}:{PORT}"


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(server: str) -> tuple[str, int]:
    """The host and port of `HOST:PORT`, `HOST`, `[IPv6]:PORT` or gRPC's `dns:///HOST:PORT`."""
    typed = server.strip().removeprefix("dns:///")
    with suppress(ValueError):
        parts = urlsplit(f"//{typed}")
        plain = parts.netloc == typed and "@" not in typed and not typed.isdecimal()
        if plain and parts.hostname and parts.port != 0:
            return parts.hostname, parts.port or PORT
    raise BadInput(f"The server {server!r} is not HOST:PORT, such as {DEFAULT_SERVER}.")


def is_unix(server: str) -> bool:
    return server.startswith("unix:")


def normalized(server: str) -> str:
    """`HOST:PORT`, or `unix:PATH` as it is."""
    return server if is_unix(server) else join(*split(server))


def read_pem(path: Path | str) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise BadInput(f"Could not read {path}: {error.strerror}.") from None
    if b"-----BEGIN " not in content:
        raise BadInput(f"{path} holds no certificate or key in PEM format.")
    return content
