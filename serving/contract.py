"""What the packages agree on: the signatures, the manifest, the interface, the conditions."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, JsonValue

from dqn_core.errors import BadInput, Damaged, unknown
from dqn_core.files import file_checksum
from dqn_core.records import Count, Real, Record, Stored

SIGNATURE = "serving_default"
OBSERVATION, ACTION, Q_VALUES = "observation", "action", "q_values"
ACTION_MASK = "action_mask"
# The Q-value served for an action that the mask forbids: finite, and below every other.
FORBIDDEN = float(np.finfo(np.float32).min)
# Takes any strings [N] as MANIFEST_INPUT and returns the manifest's JSON N times, so it batches.
MANIFEST_SIGNATURE, MANIFEST_INPUT, MANIFEST_OUTPUT = "manifest", "request", "manifest"

MANIFEST_FILE = "assets.extra/manifest.json"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# The checksum of each other file. Format 1 has none.
CHECKSUMS_FILE = "assets.extra/checksums.json"
# Optional. One JSON object a line, with `step` and any of `score`, `mean_max_q` and `loss`.
CURVE_FILE = "assets.extra/learning_curve.jsonl"


Dtype = Literal["uint8", "float32", "int64"]


def _unless_empty(default: Any) -> Any:
    """A field that is left out while empty, so that ids made before it existed stay the same."""
    return Field(default, exclude_if=lambda value: not value)


class Input(Record):
    """One named input of a model."""

    name: str
    path: tuple[int | str, ...] = ()
    """The keys and indices that lead to it in a Dict or Tuple observation."""
    shape: tuple[int, ...]
    dtype: Dtype


class Interface(Record):
    """What a client must know to use a model. A new version must keep the live one's.

    A batch of observations is one array. With a single input it is `[N, *shape]`. With `parts`
    or a mask it is a NumPy record array `[N]`, which has a field for each input.
    """

    env: str
    """An ALE game (`space_invaders`) or a Gymnasium id (`CartPole-v1`, `my_file:Id-v0`)."""
    atari: bool
    frame_skip: int
    full_action_space: bool
    actions: tuple[str, ...] = Field(min_length=1)
    """The name of each action, by index."""
    observation_shape: tuple[int, ...]
    observation_dtype: Dtype
    """With `parts`, the shape is empty and the dtype means nothing."""
    parts: tuple[Input, ...] = _unless_empty(())
    """The arrays of a Dict or Tuple observation, apart from its action mask."""
    masked: bool = _unless_empty(False)
    """Whether the model also takes `action_mask`: uint8 `[N, actions]`, with 1 for a legal one."""
    categories: dict[str, tuple[tuple[int, int], ...]] = _unless_empty({})
    """For each Discrete or MultiDiscrete input, the first value and the count of each element."""

    @cached_property
    def observed(self) -> tuple[Input, ...]:
        """The inputs that hold the observation."""
        whole = Input(name=OBSERVATION, shape=self.observation_shape, dtype=self.observation_dtype)
        return self.parts or (whole,)

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        mask = Input(
            name=ACTION_MASK, path=(ACTION_MASK,), shape=(len(self.actions),), dtype="uint8"
        )
        return (*self.observed, mask) if self.masked else self.observed

    @cached_property
    def row(self) -> np.dtype:
        """One row of a batch, so that `np.zeros(N, row)` is a batch."""
        if not (self.parts or self.masked):
            return np.dtype((self.observation_dtype, self.observation_shape))
        return np.dtype([(one.name, one.dtype, one.shape) for one in self.inputs])

    def split(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Each input's array, in the order of `inputs`."""
        if not batch.dtype.names:
            return {OBSERVATION: batch}
        return {name: np.ascontiguousarray(batch[name]) for name in batch.dtype.names}

    def join(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """The batch that `split` took apart."""
        if not self.row.names:
            return arrays[OBSERVATION]
        batch = np.empty(len(arrays[self.row.names[0]]), self.row)
        for name in self.row.names:
            batch[name] = arrays[name]
        return batch

    def legal(self, batch: np.ndarray) -> np.ndarray | None:
        """Which actions may be taken, as bool `[N, actions]`, or None if all always may."""
        return batch[ACTION_MASK] != 0 if self.masked else None

    def conflicts(self, other: Self) -> list[str]:
        """The differences that a client would notice. Format 1 did not record `categories`."""
        if self.categories and other.categories:
            return self.differences(other)
        return [line for line in self.differences(other) if not line.startswith("categories.")]

    @property
    def default_name(self) -> str:
        """The name that a model of this environment is served under, unless given another."""
        return env_slug(self.env)


def env_slug(env: str) -> str:
    """An environment's name, made safe for folders and `models.config`."""
    return re.sub(r"[^a-z0-9_]+", "-", env.rpartition(":")[2].lower()).strip("-_")[:60] or "game"


class Conditions(Record):
    """How episodes are played. Scores under different conditions cannot be compared."""

    sticky_actions: Real = Field(0.25, ge=0, lt=1)
    """The chance, each frame, that the emulator repeats the previous action. Atari only."""
    noop_max: Count = Field(30, ge=0, le=1000)
    """An episode starts with a random number of idle frames, up to this. Atari only."""
    max_frames: Count = Field(108_000, ge=1, le=10**9)
    """An episode is cut off after this many frames. Outside Atari, a frame is a step."""
    epsilon: Real = Field(0.0, ge=0, le=1)
    """The share of random actions in evaluation."""
    env_args: dict[str, JsonValue] = _unless_empty({})
    """A table of keyword arguments for the environment's constructor."""

    def on(self, interface: Interface) -> Self:
        """These conditions as far as the environment has them."""
        if interface.atari:
            return self
        return self.model_copy(update={"sticky_actions": 0.0, "noop_max": 0})


TODAY = Conditions()
NAMED_CONDITIONS = {
    "today": TODAY,
    "nips2013": Conditions(sticky_actions=0, noop_max=0, epsilon=0.05),
    "nature2015": Conditions(sticky_actions=0, max_frames=18_000, epsilon=0.05),
}


def named_conditions(name: str) -> Conditions:
    try:
        return NAMED_CONDITIONS[name.strip().lower()]
    except KeyError:
        raise unknown("conditions", name, NAMED_CONDITIONS) from None


class Training(Record):
    """How long a model learnt, and which return its Q-values predict."""

    steps: int
    discount: float
    clip_rewards: bool = False
    life_loss_ends_return: bool = False


class Manifest(Stored):
    """Everything about an export but its weights."""

    id: str = Field(pattern=r"^[0-9a-f]{16}$")
    """A hash of the weights, the architecture and the interface."""
    interface: Interface
    conditions: Conditions
    training: Training
    settings: dict[str, Any]
    libraries: dict[str, str]

    @classmethod
    def read(cls, model_dir: Path) -> Self:
        if not (model_dir / MANIFEST_FILE).is_file():
            raise BadInput(f"{model_dir} is not an exported model: it has no {MANIFEST_FILE}.")
        return cls.parse((model_dir / MANIFEST_FILE).read_bytes(), f"The manifest of {model_dir}")


class Checksums(Stored):
    """The files of a model, by path within it."""

    files: dict[str, str]

    @classmethod
    def of(cls, model_dir: Path) -> Self:
        paths = sorted(path for path in model_dir.rglob("*") if path.is_file())
        return cls(files={str(path.relative_to(model_dir)): file_checksum(path) for path in paths})


def verify_model(model_dir: Path) -> Manifest:
    """The manifest of a model whose files are all as they were exported."""
    manifest, what = Manifest.read(model_dir), f"The model in {model_dir}"
    if manifest.format_version == 1:
        return manifest
    try:
        checksums = Checksums.parse((model_dir / CHECKSUMS_FILE).read_bytes(), what)
        for name, checksum in checksums.files.items():
            if file_checksum(model_dir / name) != checksum:
                raise Damaged(f"{what} is damaged: {name} does not fit its checksum.")
    except FileNotFoundError as error:
        raise Damaged(f"{what} is damaged: {Path(error.filename).name} is missing.") from None
    return manifest
