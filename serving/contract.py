"""What the three packages agree on: the signatures, the manifest, the interface, the conditions."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from serving.errors import BadInput, explain, unknown
from serving.files import FORMAT_VERSION, check_format

SIGNATURE = "serving_default"
OBSERVATION, ACTION, Q_VALUES = "observation", "action", "q_values"
# Takes any strings [N] as MANIFEST_INPUT and returns the manifest's JSON N times, so it batches.
MANIFEST_SIGNATURE, MANIFEST_INPUT, MANIFEST_OUTPUT = "manifest", "request", "manifest"

MANIFEST_FILE = "assets.extra/manifest.json"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# Optional. One JSON object a line, with `step` and any of `score`, `mean_max_q` and `loss`.
CURVE_FILE = "assets.extra/learning_curve.jsonl"

FRAME_SIZE, FRAME_STACK, FRAME_SKIP = 84, 4, 4


def whole_number(text: object) -> int:
    """A number as people type it: `1000000`, `1_000_000`, `1,000,000`, `1e6`, `1M` or `200k`."""
    typed = str(text).strip().lower()
    digits = re.sub(r"(?<=\d),(?=\d{3}(,|$))", "", typed)
    with suppress(ArithmeticError):
        number = Decimal(re.sub("k$", "e3", re.sub("m$", "e6", digits)))
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    raise ValueError(f"{text!r} is not a whole number")


# Numbers in settings, however they were typed. As text, `true` is no number.
Count = Annotated[int, BeforeValidator(whole_number)]
Real = Annotated[float, BeforeValidator(str)]


class Record(BaseModel):
    """Immutable, validated data."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def differences(self, other: Self) -> list[str]:
        """A 'key: ours vs theirs' for each value that differs."""
        ours, theirs = flatten(self.model_dump()), flatten(other.model_dump())
        return [
            f"{key}: {ours.get(key)} vs {theirs.get(key)}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


class Stored(Record):
    """A record that is kept as JSON, and that every later release must open."""

    format_version: int = FORMAT_VERSION

    @classmethod
    def parse(cls, text: str | bytes, what: str) -> Self:
        """`what` is the subject of an error's sentence, such as "The manifest of models/pong"."""
        try:
            fields = json.loads(text)
            check_format(fields.get("format_version") if isinstance(fields, dict) else None, what)
            return cls.model_validate(fields)
        except ValidationError as error:
            raise BadInput(f"{what} is damaged: {explain(error)}") from None
        except ValueError as error:
            raise BadInput(f"{what} is damaged: {error}") from None


def flatten(tables: dict[str, Any]) -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


class Interface(Record):
    """What a client must know to use a model. A new version must keep the live one's."""

    env: str
    """An ALE game (`space_invaders`) or a Gymnasium id (`CartPole-v1`, `package:Game-v0`)."""
    atari: bool
    frame_skip: int
    full_action_space: bool
    actions: tuple[str, ...] = Field(min_length=1)
    """The name of each action, by index."""
    observation_shape: tuple[int, ...]
    observation_dtype: Literal["uint8", "float32", "int64"]

    @property
    def default_name(self) -> str:
        """The name that a model of this game is served under, unless given another."""
        return game_slug(self.env)


def game_slug(env: str) -> str:
    """A game's name, made safe for folders and `models.config`."""
    return re.sub(r"[^a-z0-9_]+", "-", env.rpartition(":")[2].lower()).strip("-_")[:60] or "game"


class Conditions(Record):
    """How games are played. Scores under different conditions cannot be compared."""

    sticky_actions: Real = Field(0.25, ge=0, lt=1)
    """The chance, each frame, that the emulator repeats the previous action. Atari only."""
    noop_max: Count = Field(30, ge=0, le=1000)
    """A game starts with a random number of idle frames, up to this. Atari only."""
    max_frames: Count = Field(108_000, ge=1, le=10**9)
    """A game is cut off after this many frames. Outside Atari, a frame is a step."""
    epsilon: Real = Field(0.0, ge=0, le=1)
    """The share of random actions in evaluation."""

    def on(self, interface: Interface) -> Self:
        """These conditions as far as the game has them."""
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
