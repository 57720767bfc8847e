"""Every setting of a run. Schedules count agent steps, and none depends on the run's length.

The defaults here are plain DQN; a preset changes them. A default never changes, because stored
runs and run ids rely on it.
"""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dqn_core.records import Count, Real, Record
from serving.contract import Conditions

MAX_STEPS = 10**10
Word = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
Width = Annotated[Count, Field(ge=1, le=8192)]
Span = Annotated[Count, Field(ge=1, le=64)]
Share = Annotated[Real, Field(ge=0, le=1)]


class Network(Record):
    convolutions: tuple[tuple[Width, Span, Span], ...] = Field(
        ((32, 8, 4), (64, 4, 2), (64, 3, 1)), max_length=16
    )
    """Filters, kernel size and stride of each convolution. Vector observations skip them."""
    hidden: tuple[Width, ...] = Field((512,), max_length=16)
    """The width of each dense layer."""
    linear: bool = False
    """Leave out the convolutions and the dense layers."""
    downsample: Count = Field(1, ge=1, le=8)
    """Average squares of this many pixels a side first. Clients still send whole frames."""
    normalise: bool = False
    """Subtract the warm-up's mean observation, and divide a vector by its deviation."""
    pixel_gain: Real = Field(1.0, gt=0)
    """What the full range of a pixel, 255, is scaled to."""
    still_gain: Share = 1.0
    """Scale what the four frames of an Atari stack have in common, so that motion stands out."""
    layer_norm: bool = False
    """Normalise each dense layer before its ReLU."""
    dueling: bool = False
    """Split the head into a state's value and each action's advantage."""
    atoms: Count = Field(1, ge=1, le=255)
    """Above 1, learn the return's distribution on this many atoms. C51 has 51."""
    value_min: Real = -10.0
    """The lowest atom."""
    value_max: Real = 10.0
    """The highest atom."""


class Learning(Record):
    discount: Share = 0.99
    """The discount for each agent step."""
    n_step: Count = Field(1, ge=1, le=100)
    """The rewards in a target before it bootstraps."""
    loss: Annotated[Literal["huber", "squared"], Word] = "huber"
    """The loss on the TD error. With atoms it is the cross-entropy instead."""
    double: bool = False
    """Double Q-learning: the online network picks the action that the target network values."""
    advantage: Real = Field(0.0, ge=0, lt=1)
    """Advantage learning: lower a target by this share of its action's gap to the best one."""
    shifted: Share = 0.0
    """The share of sampled images that are moved at random, by up to a pixel of the network's."""
    batch_size: Count = Field(32, ge=1, le=4096)
    """The transitions in an update."""
    update_period: Count = Field(4, ge=1)
    """Agent steps between updates."""
    target_network: bool = True
    """Bootstrap from a fixed copy of the network, not from the network itself."""
    target_period: Count = Field(10_000, ge=1)
    """Agent steps between copies to the target network."""
    average_steps: Count = Field(0, ge=0)
    """Export the weights' moving average over this many agent steps, or a tenth of the steps so
    far if that is fewer. 0 exports the last weights."""
    clip_rewards: bool = True
    """Learn from each reward's sign. Scores are never clipped."""
    life_loss_ends_return: bool = True
    """Do not bootstrap past a lost life. The game goes on."""


class Optimizer(Record):
    name: Annotated[Literal["adam", "rmsprop", "centred_rmsprop"], Word] = "adam"
    """`adam`, `rmsprop` or `centred_rmsprop`."""
    learning_rate: Real = Field(2.5e-4, gt=0)
    """The step size."""
    decay: Real = Field(0.999, ge=0, lt=1)
    """The decay of the mean squared gradient."""
    epsilon: Real = Field(1e-5, gt=0)
    """Added under RMSProp's square root, or after Adam's."""
    reduction: Annotated[Literal["mean", "sum"], Word] = "mean"
    """Minimise the `mean` or the `sum` of a batch's losses."""


class Replay(Record):
    enabled: bool = True
    """Off, each update learns from the newest transitions."""
    capacity: Count = Field(1_000_000, ge=1, le=10**9)
    """The agent steps kept. It must fit in memory."""
    warmup_steps: Count = Field(50_000, ge=0)
    """Random agent steps before the first update."""
    priority_exponent: Share = 0.0
    """Prioritised replay's alpha. 0 samples uniformly."""
    importance_exponent: Share = 0.4
    """Prioritised replay's beta: how far sample weights undo its bias."""


class Exploration(Record):
    start: Share = 1.0
    """The share of random actions when the warm-up ends."""
    end: Share = 0.1
    """The share of random actions after the decay."""
    decay_steps: Count = Field(1_000_000, ge=1)
    """Agent steps from `start` to `end`, in a straight line."""


class Settling(Record):
    start: Count = Field(0, ge=0)
    """The agent step from which the learning rate and `learning.shifted` fall."""
    steps: Count = Field(0, ge=0)
    """Agent steps over which they fall, in a straight line. With 0 they never do."""
    rate_share: Share = 0.25
    """What is left of the learning rate after that. No image is shifted then."""


class Evaluation(Record):
    episodes: Count = Field(100, ge=1)
    """The games that `dqn run` plays for its report."""
    seed: Count = Field(0, ge=0)
    """The seed of those games."""


class Checkpoint(Record):
    seconds: Real = Field(120.0, gt=0)
    """The time between checkpoints."""
    keep_replay: bool = True
    """Keep the replay on disk after training, so that the run can be extended exactly."""


class Settings(Record):
    env: str = "pong"
    """An ALE game in any usual spelling, `catch`, or a Gymnasium id such as `package:Game-v0`."""
    preset: str = "fast"
    """The recipe that the other settings change: `fast`, `nips2013` or `nature2015`."""
    steps: Count = Field(ge=1, le=MAX_STEPS)
    """Agent steps to train for, on top of those of a continued run. In Atari each is 4 frames."""
    seed: Count = Field(0, ge=0)
    """The seed of the weights, the games, exploration and sampling."""
    full_action_space: bool = False
    """All 18 Atari actions, not only the game's own."""
    emulators: Count = Field(16, ge=1, le=1024)
    """Games played at once."""
    network: Network = Network()
    learning: Learning = Learning()
    optimizer: Optimizer = Optimizer()
    replay: Replay = Replay()
    exploration: Exploration = Exploration()
    settling: Settling = Settling()
    conditions: Conditions = Conditions()
    evaluation: Evaluation = Evaluation()
    checkpoint: Checkpoint = Checkpoint()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        replay, network = self.replay, self.network
        if replay.enabled and replay.warmup_steps > replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({replay.warmup_steps:,}) is more than "
                f"replay.capacity ({replay.capacity:,})"
            )
        if network.value_min >= network.value_max:
            raise ValueError("network.value_min must be below network.value_max")
        return self

    def recipe(self) -> "Settings":
        """These settings without those that a run may change as it goes."""
        return self.model_copy(
            update={"steps": 1, "evaluation": Evaluation(), "checkpoint": Checkpoint()}
        )

    def recipe_hash(self) -> str:
        # Without the defaults, a setting added in a later release changes no hash.
        return digest(self.recipe().model_dump(exclude_defaults=True))

    def misfits(self, other: "Settings") -> list[str]:
        """The differences that keep these settings from continuing `other`'s checkpoint."""
        fixed = ("env:", "full_action_space:", "network.", "optimizer.name:")
        return [line for line in self.differences(other) if line.startswith(fixed)]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
