"""Each server behind one name, such as the pods of a headless Service."""

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from grpc import StatusCode

from serving import address
from serving.client.clients import RETRY_SECONDS, converse
from serving.client.line import BlockingLine, Certificate, Tls, finish
from serving.errors import ServerError

ADDRESSES_AT_ONCE = 32

# For each model's name, the state of each version that a server knows.
States = dict[str, dict[int, str]]


def states_by_address(
    server: str,
    names: Sequence[str],
    *,
    timeout: float = 10,
    tls: Tls = False,
    certificate: Certificate | None = None,
) -> dict[str, States | ServerError]:
    """What each address of `server` says of these models, or why it says nothing.

    If no address answers, that is an error.
    """
    server = address.normalized(server)

    def ask(replica: str) -> States | ServerError:
        authority = None if replica == server else server
        with closing(BlockingLine(replica, tls, certificate, authority)) as line:
            try:
                # With no names, any will show whether the server is there.
                states = {name: _states(line, name, timeout) for name in names or ["any"]}
            except ServerError as error:
                return error
        return {name: states[name] for name in names}

    # A host with both kinds of address may listen on only one, and must not be counted twice.
    for replicas in _addresses_by_family(server):
        with ThreadPoolExecutor(ADDRESSES_AT_ONCE) as pool:
            answers = dict(zip(replicas, pool.map(ask, replicas), strict=True))
        errors = [answer for answer in answers.values() if isinstance(answer, ServerError)]
        if len(errors) < len(answers):
            return answers
    raise errors[0]


def _states(line: BlockingLine, name: str, timeout: float) -> dict[int, str]:
    try:
        return finish(converse(line, name, None, timeout, RETRY_SECONDS).status())
    except ServerError as error:
        if error.code != StatusCode.NOT_FOUND:
            raise
        return {}


def _addresses_by_family(server: str) -> list[list[str]]:
    """IPv4 first. A name that leads to one server is kept, for gRPC to resolve."""
    if address.is_unix(server):
        return [[server]]
    host, port = address.split(server)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:  # a proxy may still know it
        return [[server]]
    families = [
        sorted({address.join(str(where[0]), port) for kind, *_, where in found if kind == family})
        for family in (socket.AF_INET, socket.AF_INET6)
    ]
    if max(map(len, families)) <= 1:
        return [[server]]
    return [replicas for replicas in families if replicas]
