"""Calls to an object on another thread or in another process, which may hang or die there."""

import pickle
import select
import socket
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

from dqn_core.errors import DqnError
from dqn_core.progress import log
from trainer.envs.faults import ActorLost, EnvironmentFault, Misfit, fault, what_happened

SECONDS_TO_CLOSE = 3
SECONDS_TO_WARN = 30
_GLANCE = 0.25  # seconds between two looks at the clock


def serve(receive: Callable[[], Any], send: Callable[[Any], None]) -> None:
    """The far end. The first call makes an object, and the later ones name its methods."""
    served = None
    with suppress(EOFError, OSError):  # the near end has gone
        while (request := receive()) is not None:
            call, *arguments = request
            try:
                if served is None:
                    served, answer = call(*arguments), None
                else:
                    answer = getattr(served, call)(*arguments)
            except BaseException as error:
                answer = error if isinstance(error, DqnError) else Misfit(what_happened(error))
                answer.add_note(traceback.format_exc())  # a traceback does not travel
            send(answer)
    if served is not None:
        served.close()


class Link(ABC):
    """The near end: `ask`, then take the `answer`. Errors name the environment `env`."""

    def __init__(self, env: str) -> None:
        self.env = env
        self._busy = False

    def ask(self, call: str | Callable[..., Any], *arguments: Any) -> None:
        self._busy = True
        self._send((call, *arguments))

    def answer(self, patience: Callable[[], float]) -> Any:
        """`patience` gives the seconds to wait, and may change its mind meanwhile."""
        started, warned = time.monotonic(), False
        while not self._arrived(_GLANCE):
            waited = time.monotonic() - started
            if waited > patience():
                raise EnvironmentFault(
                    f"The environment {self.env} hangs: it gave no answer for {waited:.0f} seconds."
                    " If it is only slow, set DQN_ENV_TIMEOUT to more seconds."
                )
            if waited > SECONDS_TO_WARN and not warned:
                log.warning(f"Still waiting for the environment {self.env}.")
                warned = True
        answer, self._busy = self._received(), False
        if isinstance(answer, Misfit):
            raise fault(self.env, answer) from answer
        if isinstance(answer, DqnError):
            raise answer
        return answer

    @abstractmethod
    def _send(self, request: Any) -> None: ...

    @abstractmethod
    def _arrived(self, seconds: float) -> bool: ...

    @abstractmethod
    def _received(self) -> Any: ...

    @abstractmethod
    def close(self) -> None:
        """Have the far end close its object, and wait a moment for that unless it is busy."""


class ThreadLink(Link):
    """To a thread of this process. If it hangs, it is left behind and the caller goes on."""

    # These threads share the global generators, so each works only while its caller waits.
    _turn = threading.Lock()

    def __init__(self, env: str) -> None:
        super().__init__(env)
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(
            target=serve, args=(self._requests.get, self._answers.put), name=env, daemon=True
        )
        self._thread.start()

    def answer(self, patience: Callable[[], float]) -> Any:
        with self._turn:
            self._requests.put(self._request)
            return super().answer(patience)

    def _send(self, request: Any) -> None:
        self._request = request

    def _arrived(self, seconds: float) -> bool:
        try:
            self._answer = self._answers.get(timeout=seconds)
        except Empty:
            return False
        return True

    def _received(self) -> Any:
        return self._answer

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join(0 if self._busy else SECONDS_TO_CLOSE)


class ProcessLink(Link):
    """To an actor. `where` says which, and `release` is called once the link is closed."""

    def __init__(
        self, env: str, channel: socket.socket, where: str, release: Callable[[], None]
    ) -> None:
        super().__init__(env)
        self._where, self._release = where, release
        channel.setblocking(True)
        self._connection = Connection(channel.detach())
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)
        self.bytes_received = 0

    def _send(self, request: Any) -> None:
        with suppress(OSError):  # a loss shows when the answer is due
            self._connection.send_bytes(pickle.dumps(request))

    def _arrived(self, seconds: float) -> bool:
        return bool(self._poll.poll(1000 * seconds))

    def _received(self) -> Any:
        try:
            message = self._connection.recv_bytes()
        except EOFError, OSError:
            raise ActorLost(
                f"An actor of the environment {self.env}, {self._where}, was lost: "
                "it crashed, was killed, or ran out of memory."
            ) from None
        self.bytes_received += len(message)
        return pickle.loads(message)  # from a process that we started

    def close(self) -> None:
        if self._connection.closed:
            return
        try:
            self._send(None)
            self._arrived(0 if self._busy else SECONDS_TO_CLOSE)  # the end of the connection
        finally:
            self._connection.close()
            self._release()
