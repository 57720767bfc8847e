"""The two clients, which differ only in how they wait."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from serving.address import DEFAULT_SERVER
from serving.client.line import AsyncLine, BlockingLine, Certificate, Line, Tls, finish
from serving.client.prediction import Prediction

if TYPE_CHECKING:
    from serving.client.conversation import Conversation
    from serving.client.recorder import AsyncRecorder, Recorder
    from serving.contract import Interface, Manifest

RETRY_SECONDS = 2


def converse(*arguments: Any) -> Conversation:
    # It brings pydantic, which is as slow to load as all the rest. So the first client loads it.
    from serving.client.conversation import Conversation

    return Conversation(*arguments)


class _Client[AnyLine: Line]:
    _open_line: type[AnyLine]

    def __init__(
        self,
        name: str | None = None,
        server: str = DEFAULT_SERVER,
        *,
        version: int | None = None,
        timeout: float = 30,
        retry_seconds: float = RETRY_SECONDS,
        tls: Tls = False,
        certificate: Certificate | None = None,
    ) -> None:
        """`name` defaults to an embedded server's only model, and `version` to the live one.

        A request may take `timeout` seconds, and within them is tried again for `retry_seconds`
        while the server is unavailable or busy. `tls` is True to trust the public authorities,
        the path of a PEM file to trust that one, or credentials of your own. `certificate` is the
        PEM files of the client's own certificate and key, for a server that asks for them.
        """
        self._line = self._open_line(server, tls, certificate)
        self._conversation = converse(self._line, name, version, timeout, retry_seconds)
        self.server = self._line.server


class Client(_Client[BlockingLine]):
    """One model on one server. Several threads may share it."""

    _open_line = BlockingLine

    @property
    def name(self) -> str:
        return finish(self._conversation.name())

    @property
    def interface(self) -> Interface:
        """The environment, the actions and the observations, which all versions share."""
        return finish(self._conversation.interface())

    def manifest(self) -> Manifest:
        """The manifest of the version that answers now."""
        return finish(self._conversation.manifest())

    def predict(self, observations: Any, action_mask: ArrayLike | None = None) -> Prediction:
        """Answers for one observation (N = 1) or a batch of any size, all from one version."""
        return finish(self._conversation.predict(observations, action_mask))

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        """The greedy action for one observation, as the environment gives it."""
        _, prediction = finish(self._conversation.predict_one(observation, action_mask))
        return int(prediction.actions[0])

    def record(self, folder: Path | str, *, epsilon: float, seed: int | None = None) -> Recorder:
        """Start to write episodes to `folder`, in which a share `epsilon` of actions is random."""
        from serving.client.recorder import Recorder

        return finish(Recorder.open(self._conversation, folder, epsilon, seed))

    def status(self) -> dict[int, str]:
        """Each version's state, such as `AVAILABLE`, `LOADING`, `END` or `END: why it failed`."""
        return finish(self._conversation.status())

    def models(self) -> list[str]:
        """The names that an embedded server answers for. TF Serving does not list its own."""
        return finish(self._conversation.models())

    def close(self) -> None:
        self._line.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncClient(_Client[AsyncLine]):
    """`Client` for asyncio. The tasks of one event loop may share it."""

    _open_line = AsyncLine

    async def name(self) -> str:
        return await self._conversation.name()

    async def interface(self) -> Interface:
        return await self._conversation.interface()

    async def manifest(self) -> Manifest:
        return await self._conversation.manifest()

    async def predict(self, observations: Any, action_mask: ArrayLike | None = None) -> Prediction:
        return await self._conversation.predict(observations, action_mask)

    async def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        _, prediction = await self._conversation.predict_one(observation, action_mask)
        return int(prediction.actions[0])

    async def record(
        self, folder: Path | str, *, epsilon: float, seed: int | None = None
    ) -> AsyncRecorder:
        from serving.client.recorder import AsyncRecorder

        return await AsyncRecorder.open(self._conversation, folder, epsilon, seed)

    async def status(self) -> dict[int, str]:
        return await self._conversation.status()

    async def models(self) -> list[str]:
        return await self._conversation.models()

    async def close(self) -> None:
        await self._line.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
