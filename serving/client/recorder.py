"""Acting with a little exploration, and keeping what came of it."""

import asyncio
import math
import threading
import uuid
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dqn_core.errors import BadInput
from serving.client.conversation import Conversation
from serving.client.line import finish

try:
    from serving.client.spool import Spool
    from serving.recording import RecordedStep, RecordingHeader
except ModuleNotFoundError as error:
    raise BadInput(f"Recording needs {error.name}: pip install {error.name}") from None


class _Recorder:
    def __init__(
        self, conversation: Conversation, spool: Spool, epsilon: float, seed: int | None
    ) -> None:
        self._conversation, self._spool, self._epsilon = conversation, spool, epsilon
        self._rng, self._lock = np.random.default_rng(seed), threading.Lock()
        self.folder = spool.folder

    @classmethod
    async def open(
        cls, conversation: Conversation, folder: Path | str, epsilon: float, seed: int | None
    ) -> Self:
        if not 0 <= epsilon <= 1:
            raise BadInput(f"epsilon is a share of the actions, from 0 to 1, not {epsilon}.")
        if "://" in str(folder):
            raise BadInput(f"A client records to a local folder or a mounted one, not to {folder}.")
        header = RecordingHeader(
            interface=await conversation.interface(), model=await conversation.name()
        )
        return cls(conversation, Spool(Path(folder).expanduser().absolute(), header), epsilon, seed)

    def _parts(self) -> tuple[Conversation, Spool, float, np.random.Generator]:
        # A generator for each episode, so that a seed repeats however the episodes interleave.
        with self._lock:
            (rng,) = self._rng.spawn(1)
        return self._conversation, self._spool, self._epsilon, rng


class Recorder(_Recorder):
    """Made by `Client.record`. Several threads may share it, each with episodes of its own."""

    def episode(self) -> RecordedEpisode:
        return RecordedEpisode(*self._parts())

    def close(self) -> None:
        """Write the last steps."""
        self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncRecorder(_Recorder):
    """Made by `AsyncClient.record`."""

    def episode(self) -> AsyncRecordedEpisode:
        return AsyncRecordedEpisode(*self._parts())

    async def close(self) -> None:
        await asyncio.to_thread(self._spool.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


class _RecordedEpisode:
    def __init__(
        self, conversation: Conversation, spool: Spool, epsilon: float, rng: np.random.Generator
    ) -> None:
        self._conversation, self._spool, self._epsilon, self._rng = (
            conversation,
            spool,
            epsilon,
            rng,
        )
        self.id = uuid.uuid4().hex
        self._steps, self._ended = 0, False
        self._unrewarded: RecordedStep | None = None

    def observe(self, reward: float, terminated: bool = False, truncated: bool = False) -> None:
        """Say what came of the last action. `truncated` is an end by a time limit."""
        if self._unrewarded is None:
            raise BadInput("Call act before each observe.")
        try:
            finite = math.isfinite(reward)
        except TypeError:
            finite = False
        if not finite:
            raise BadInput(f"A reward is a finite number, not {reward!r:.60}.")
        step = self._unrewarded._replace(
            reward=float(reward), terminated=bool(terminated), truncated=bool(truncated)
        )
        self._spool.add(step)
        self._steps, self._ended = self._steps + 1, step.terminated or step.truncated
        self._unrewarded = None

    async def _act(self, observation: Any, action_mask: ArrayLike | None) -> int:
        if self._ended:
            raise BadInput("This episode has ended. Start the next with the recorder's episode().")
        if self._unrewarded is not None:
            raise BadInput("Call observe with the last action's reward before the next act.")
        batch, (actions, q_values, version) = await self._conversation.predict_one(
            observation, action_mask
        )
        mask = (await self._conversation.interface()).legal(batch)
        legal = np.arange(q_values.shape[1]) if mask is None else np.flatnonzero(mask[0])
        action, probability = epsilon_greedy(int(actions[0]), legal, self._epsilon, self._rng)
        self._unrewarded = RecordedStep(
            episode=self.id,
            step=self._steps,
            observation=batch.copy()[0],  # an environment may write into its array again
            action=action,
            reward=0.0,
            terminated=False,
            truncated=False,
            probability=probability,
            version=version,
        )
        return action


class RecordedEpisode(_RecordedEpisode):
    """Call `act` and `observe` in turn."""

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        return finish(self._act(observation, action_mask))


class AsyncRecordedEpisode(_RecordedEpisode):
    """Await `act` and call `observe`, in turn."""

    async def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        return await self._act(observation, action_mask)


def epsilon_greedy(
    greedy: int, legal: np.ndarray, epsilon: float, rng: np.random.Generator
) -> tuple[int, float]:
    """An action, and the probability that it had."""
    action = int(rng.choice(legal)) if rng.random() < epsilon else greedy
    at_random = epsilon / len(legal)
    return action, min(1 - epsilon + at_random, 1.0) if action == greedy else at_random
