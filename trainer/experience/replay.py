"""Experience replay that stores each frame once, and folds n steps when it samples.

Every state that an emulator shows gets the next serial number, and the slot `serial % size` of a
ring. A slot holds the state's newest frame, the serial of the state before it in its episode, and
the action, reward and ending that led to it. It never changes until it is overwritten, so a
checkpoint writes each slot once.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numba import njit

from serving.frames import FRAME_STACK
from trainer.envs import Timestep
from trainer.experience.sizes import longest_n, ring_size
from trainer.experience.sum_tree import SumTree
from trainer.settings.schema import Settings
from trainer.states import StateLayout

NONE = -1
TERMINATED, LIFE_LOST = 1, 2
BLANK = 4  # the ending of a slot whose chunk was lost
RANDOM = 8  # beside the ending: the action was not the policy's
MIN_PRIORITY = 1e-6  # so that a transition learnt perfectly can still be drawn


class Minibatch(NamedTuple):
    s_tm1: np.ndarray
    a_tm1: np.ndarray
    r_t: np.ndarray  # the discounted sum of up to n rewards
    discount_t: np.ndarray  # what is left for the value of s_t: 0 after a real ending
    s_t: np.ndarray


class Replay:
    def __init__(self, layout: StateLayout, settings: Settings, logged: int = 0) -> None:
        """It has room for `logged` slots more than its capacity."""
        self._layout, self._learning, self._options = layout, settings.learning, settings.replay
        self._history = FRAME_STACK - 1 if layout.stacked else 0
        self.size = size = ring_size(settings) + logged
        self._longest_n = longest_n(settings)
        self.first = self.count = 0  # the ring holds the serials from `first` up to `count`
        self._slots = {
            "frame": np.zeros(size, layout.frame),
            "previous": np.zeros(size, np.int64),
            "action": np.zeros(size, np.int32),
            "reward": np.zeros(size, np.float32),
            "ending": np.zeros(size, np.uint8),
        }
        self._next = np.zeros(size, np.int64)
        self._current = np.full(settings.emulators, NONE)
        # A slot has weight while the transition that starts from it can be sampled.
        self._tree = SumTree(size)
        self._max_weight = 1.0
        self._only_reward: float | None = None
        self.informative = False
        """Whether two ways to play could have earned different returns, by what it was given."""

    @property
    def ready(self) -> bool:
        return self._tree.total > 0

    def begin(self, emulators: np.ndarray, states: np.ndarray) -> None:
        """These emulators start new episodes, in these states."""
        self._current[emulators] = self._append(states, previous=NONE, action=0, reward=0, ending=0)

    def add(self, actions: np.ndarray, step: Timestep, random: np.ndarray | bool = False) -> None:
        """One step of each of the first `len(actions)` emulators. Its observations are states."""
        emulators = np.arange(len(actions))
        before = self._current[emulators]
        self._current[emulators] = serials = self._append(
            step.observation,
            previous=before,
            action=actions,
            reward=step.reward,
            ending=TERMINATED * step.terminated + LIFE_LOST * step.life_lost + RANDOM * random,
        )
        self._next[before % self.size] = serials
        self._notice(step.reward, step.terminated)
        # A transition is whole n steps after it starts, or when its episode ends.
        earlier = _walk(self._slots["previous"], before, self._longest_n)
        earlier[~step.ended, :-1] = NONE
        self._tree.set(earlier[earlier != NONE] % self.size, self._max_weight)

    def add_episodes(
        self,
        states: np.ndarray,
        follows: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
    ) -> None:
        """States in a row, each with what led to it if it `follows` the one added before it."""
        serials = self.count + np.arange(len(states))
        previous = np.where(follows, serials - 1, NONE)
        self._append(
            states,
            previous=previous,
            action=actions,
            reward=rewards,
            ending=TERMINATED * terminated,
        )
        self._next[previous[follows] % self.size] = serials[follows]
        self._notice(rewards[follows], terminated[follows])
        self._tree.set(previous[follows] % self.size, self._max_weight)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The slots of `count` transitions, and the weight of each in the loss."""
        if not self._options.enabled:
            slots = np.arange(self.first, self.count) % self.size
            newest = slots[self._tree.weights[slots] > 0][-count:]
            return np.resize(newest, count), np.ones(count, np.float32)
        slots = self._tree.find((np.arange(count) + rng.random(count)) / count)
        weights = self._tree.weights[slots]
        return slots, ((weights.min() / weights) ** self._options.importance_exponent).astype("f4")

    def transitions(self, slots: np.ndarray, n_step: int, discount: float) -> Minibatch:
        learning = self._learning
        r_t, discount_t, last = _fold(
            slots,
            self._next,
            self._slots["reward"],
            self._slots["ending"],
            TERMINATED | LIFE_LOST if learning.life_loss_ends_return else TERMINATED,
            RANDOM if learning.random_action_ends_return else 0,
            n_step,
            discount,
            learning.clip_rewards,
        )
        a_tm1 = self._slots["action"][self._next[slots] % self.size]
        return Minibatch(self.states(slots), a_tm1, r_t, discount_t, self.states(last))

    def states(self, slots: np.ndarray) -> np.ndarray:
        frames = self._slots["frame"]
        if not self._layout.stacked:
            return frames[slots]
        newest_first = _walk(self._slots["previous"], slots, FRAME_STACK)
        words = _stack(frames.reshape(self.size, -1), newest_first)
        return words.view(np.uint8).reshape(len(slots), *self._layout.row.shape)

    def rewards(self) -> np.ndarray:
        """The raw reward of each step held."""
        slots = np.arange(self.first, self.count) % self.size
        return self._slots["reward"][slots[self._slots["previous"][slots] != NONE]]

    def prioritise(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._options.priority_exponent:
            weights = (priorities + MIN_PRIORITY) ** self._options.priority_exponent
            self._tree.set(slots, weights)
            self._max_weight = max(self._max_weight, float(weights.max()))

    def chunk(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """The slots of the serials from `start` up to `stop`."""
        slots = np.arange(start, stop) % self.size
        return {name: column[slots] for name, column in self._slots.items()}

    def get_state(self) -> dict[str, np.ndarray]:
        """All that is not in the chunks."""
        return {
            "replay.weights": self._tree.weights[np.arange(self.first, self.count) % self.size],
            "replay.max_weight": np.array(self._max_weight),
            "replay.count": np.array(self.count),
        }

    def set_state(
        self,
        state: Mapping[str, np.ndarray],
        chunks: Iterable[tuple[int, Mapping[str, np.ndarray]]],
    ) -> None:
        """Fill a new replay, of any size, from `(start, chunk)` pairs, oldest first.

        Episodes that were in progress, or that run into a missing chunk, end as if cut off.
        """
        weights = state["replay.weights"][-self.size :]
        self.count = int(state["replay.count"])
        self.first = self.count - len(weights)
        serials = np.arange(self.first, self.count)
        self._slots["previous"][serials % self.size] = NONE
        self._slots["ending"][serials % self.size] = BLANK
        for start, chunk in chunks:
            skipped = max(self.first - start, 0)
            slots = np.arange(start + skipped, start + len(chunk["action"])) % self.size
            for name, column in self._slots.items():
                column[slots] = chunk[name][skipped:]

        slots = serials % self.size
        previous = self._slots["previous"][slots]
        linked = (previous >= self.first) & (self._slots["ending"][previous % self.size] != BLANK)
        self._next[slots] = NONE
        self._next[previous[linked] % self.size] = serials[linked]
        if self._options.priority_exponent:
            self._max_weight = float(state["replay.max_weight"])
            weights = np.where(weights > 0, weights, self._max_weight)
        else:
            weights = np.ones(len(slots))
        self._tree.set(slots, weights * (self._next[slots] != NONE))
        stepped = slots[previous != NONE]
        self._notice(self._slots["reward"][stepped], self._slots["ending"][stepped] & TERMINATED)
        self._retire(serials[~linked & (previous != NONE)], self._history)

    def _notice(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        if self.informative or not len(rewards):
            return
        rewards = rewards.astype(np.float32)
        if self._only_reward is None:
            self._only_reward = rewards[0]
        # Where every step pays the same, an ending still tells, unless that is nothing.
        ending_tells = self._only_reward != 0 and terminated.any()
        self.informative = bool(ending_tells or (rewards != self._only_reward).any())

    def _append(self, states: np.ndarray, **columns: object) -> np.ndarray:
        serials = self.count + np.arange(len(states))
        self.count += len(serials)
        # The slots overwritten take with them the stacks that show their frames.
        first = max(self.first, self.count - self.size)
        if first > self.first:
            self._retire(np.arange(self.first, first), 1 + self._history)
        self.first = first

        slots = serials % self.size
        columns["frame"] = states[..., -1] if self._layout.stacked else states
        for name, values in columns.items():
            self._slots[name][slots] = values
        self._next[slots] = NONE
        return serials

    def _retire(self, serials: np.ndarray, length: int) -> None:
        """Stop sampling `length` states of each episode, from these onwards."""
        retired = _walk(self._next, serials, length)
        self._tree.set(retired[retired != NONE] % self.size, 0.0)


@njit(cache=True)
def _walk(links: np.ndarray, serials: np.ndarray, length: int) -> np.ndarray:
    """For each serial, itself and those that `links` leads to, with NONE past its episode."""
    paths = np.empty((len(serials), length), np.int64)
    for row in range(len(serials)):
        serial = serials[row]
        for column in range(length):
            paths[row, column] = serial
            if serial != NONE:
                serial = links[serial % len(links)]
    return paths


@njit(cache=True)
def _fold(
    slots: np.ndarray,
    following: np.ndarray,
    rewards: np.ndarray,
    endings: np.ndarray,
    ends_return: int,
    not_followed: int,
    n_step: int,
    discount: float,
    clip: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    r_t = np.empty(len(slots), np.float32)
    discount_t = np.empty(len(slots), np.float32)
    last = np.empty(len(slots), np.int64)
    for row in range(len(slots)):
        slot, total, left = slots[row], 0.0, 1.0
        for step in range(n_step):
            if following[slot] == NONE or left == 0:
                break
            if step and endings[following[slot] % len(following)] & not_followed:
                break
            slot = following[slot] % len(following)
            total += left * (np.sign(rewards[slot]) if clip else rewards[slot])
            left *= 0.0 if endings[slot] & ends_return else discount
        r_t[row], discount_t[row], last[row] = total, left, slot
    return r_t, discount_t, last


@njit(cache=True)
def _stack(frames: np.ndarray, newest_first: np.ndarray) -> np.ndarray:
    """Each pixel's four frames as one little-endian word, which vectorises where bytes do not."""
    words = np.empty((len(newest_first), frames.shape[1]), np.uint32)
    for row in range(len(words)):
        stack = words[row]
        for pixel in range(len(stack)):
            stack[pixel] = 0
        for age in range(FRAME_STACK):
            if newest_first[row, age] != NONE:
                frame, shift = frames[newest_first[row, age] % len(frames)], 24 - 8 * age
                for pixel in range(len(stack)):
                    stack[pixel] |= np.uint32(frame[pixel]) << shift
    return words
