"""Every setting of a run. Schedules count agent steps, and none depends on the run's length.

The defaults here are plain DQN; a preset changes them. A default never changes, because stored
runs and run ids rely on it.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dqn_core.records import Count, Real, Record, digest
from serving.contract import Conditions
from trainer.networks import HEADS, TORSOS

MAX_STEPS = 10**10
REVISION = 5  # of the presets. The earlier ones stay, so that their runs can be found again.
Word = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
Width = Annotated[Count, Field(ge=1, le=8192)]
Span = Annotated[Count, Field(ge=1, le=64)]
Share = Annotated[Real, Field(ge=0, le=1)]


class NetworkSettings(Record):
    torso: str = "plain"
    """`plain` convolutions, `impala`, or your own Keras layers as `module:function`."""
    convolutions: tuple[tuple[Width, Span, Span], ...] = Field(
        ((32, 8, 4), (64, 4, 2), (64, 3, 1)), max_length=16
    )
    """Filters, kernel size and stride of each convolution. Vector observations skip them.
    `impala` has a stage with the filters of each."""
    board_side: Count = Field(0, ge=0)
    """An image with at most this many pixels a side gets only a 3x3 convolution, with no stride."""
    convolution_norm: bool = False
    """Normalise each plain convolution's channels before its ReLU."""
    hidden: tuple[Width, ...] = Field((512,), max_length=16)
    """The width of each dense layer."""
    linear: bool = False
    """Leave out the convolutions and the dense layers."""
    downsample: Count = Field(1, ge=1, le=8)
    """Average squares of this many pixels a side first. Clients still send whole frames."""
    normalise: bool = False
    """Subtract the warm-up's mean observation, and divide a vector by its deviation."""
    normalise_images: bool = False
    """With `normalise`, also divide an image by its deviation, in place of `pixel_gain`."""
    scale_rewards: bool = False
    """Learn in units of the first rewards' size. Q-values are served in the environment's own."""
    pixel_gain: Real = Field(1.0, gt=0, le=10**6)
    """What the full range of a pixel, 255, is scaled to."""
    still_gain: Share = 1.0
    """Scale what the four frames of an Atari stack have in common, so that motion stands out."""
    layer_norm: bool = False
    """Normalise each dense layer before its ReLU."""
    dueling: bool = False
    """Split the head into a state's value and each action's advantage."""
    head: Annotated[str, Word] = "scalar"
    """What is learnt for each action: a `scalar`, a `histogram` around it (HL-Gauss), or the
    return's distribution with `c51`, `qr` (QR-DQN) or `iqn`."""
    atoms: Count = Field(1, ge=1, le=255)
    """Above 1, the head is `c51` with this many atoms. Otherwise `c51` has 51."""
    value_min: Real = Field(-10.0, ge=-(10**12))
    """The lowest atom. Left alone with `scale_rewards`, the atoms are fitted to the rewards."""
    value_max: Real = Field(10.0, le=10**12)
    """The highest atom."""
    bins: Count = Field(51, ge=2, le=255)
    """The bins of a `histogram`, which widen with the square root of the value."""
    histogram_max: Real = Field(35.0, gt=0, le=10**9)
    """The largest size of value that a `histogram` holds."""
    quantiles: Count = Field(32, ge=1, le=255)
    """The quantiles of `qr` and `iqn`."""

    @property
    def head_name(self) -> str:
        return "c51" if self.atoms > 1 else self.head

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.head not in HEADS:
            raise ValueError(f"network.head is one of {', '.join(HEADS)}, not {self.head!r}")
        if self.torso not in TORSOS and ":" not in self.torso:
            raise ValueError(
                f"network.torso is {', '.join(TORSOS)} or module:function, not {self.torso!r}"
            )
        if self.value_min >= self.value_max:
            raise ValueError("network.value_min must be below network.value_max")
        return self


class LearningSettings(Record):
    discount: Share = 0.99
    """The discount for each agent step."""
    n_step: Count = Field(1, ge=1, le=100)
    """The rewards in a target before it bootstraps."""
    random_action_ends_return: bool = False
    """Bootstrap early where the next action was random, as Watkins does, so that exploration does
    not lower the values."""
    anneal_steps: Count = Field(0, ge=0)
    """Agent steps over which n and the discount move from their `first_` values, geometrically."""
    first_n_step: Count = Field(10, ge=1, le=100)
    """n at step 0, with `anneal_steps`."""
    first_discount: Real = Field(0.97, ge=0, lt=1)
    """The discount at step 0, with `anneal_steps`."""
    loss: Annotated[Literal["huber", "squared"], Word] = "huber"
    """The `scalar` head's loss on the TD error. Setting it, and no head, chooses that head."""
    double: bool = False
    """Double Q-learning: the online network picks the action that the target network values."""
    advantage: Real = Field(0.0, ge=0, lt=1)
    """Advantage learning: lower a target by this share of its action's gap to the best one."""
    munchausen: Share = 0.0
    """Munchausen targets: add this share of the action's log-chance under a softmax policy."""
    temperature: Real = Field(0.03, ge=1e-6, le=10**6)
    """Of that softmax."""
    conservative: Real = Field(0.0, ge=0, le=10**6)
    """While learning from a log alone, the weight of CQL's penalty on actions that it lacks."""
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
    refit_steps: Count = Field(0, ge=0)
    """Up to this agent step, fit `network.normalise` again each time that the updates have doubled.
    The warm-up sees only a corner of most environments."""
    clip_rewards: bool = True
    """Learn from each reward's sign. Scores are never clipped."""
    life_loss_ends_return: bool = True
    """Do not bootstrap past a lost life. The episode goes on."""


class OptimizerSettings(Record):
    name: Annotated[Literal["adam", "whitened_adam", "rmsprop", "centred_rmsprop"], Word] = "adam"
    """`adam`, `whitened_adam`, `rmsprop` or `centred_rmsprop`."""
    learning_rate: Real = Field(2.5e-4, gt=0)
    """The step size."""
    weight_decay: Real = Field(0.0, ge=0, le=10)
    """As in AdamW: each update shrinks the kernels by this times the learning rate."""
    decay: Real = Field(0.999, ge=0, lt=1)
    """The decay of the mean squared gradient."""
    epsilon: Real = Field(1e-5, gt=0)
    """Added under RMSProp's square root, or after Adam's."""
    reduction: Annotated[Literal["mean", "sum"], Word] = "mean"
    """Minimise the `mean` or the `sum` of a batch's losses."""


class ReplaySettings(Record):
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


class ExplorationSettings(Record):
    start: Share = 1.0
    """The share of random actions when the warm-up ends."""
    end: Share = 0.1
    """The share of random actions after the decay."""
    decay_steps: Count = Field(1_000_000, ge=1)
    """Agent steps from `start` to `end`, in a straight line."""
    hold: Count = Field(1, ge=1, le=10_000)
    """The most steps for which a random action is held."""
    hold_exponent: Real = Field(2.0, ge=1.01, le=100)
    """Of the zeta distribution from which that length is drawn. Lower holds for longer."""
    waits_for_reward: bool = False
    """Start the decay only once the rewards have shown that what is done matters."""
    hold_trial: Count = Field(0, ge=0)
    """During that wait, hold actions for this many agent steps and then do not, in turn. The way
    that ends the wait stays. With 0 they are always held."""


class ActingSettings(Record):
    rollout: Count = Field(1, ge=1, le=100)
    """The steps that each emulator takes on one copy of the weights. Above 1, they are taken in a
    thread beside the learner."""
    max_frames: Count = Field(0, ge=0, le=10**9)
    """Above 0, a training episode is cut off here, and not at `conditions.max_frames`."""


class SettlingSettings(Record):
    """Learning-rate decay, which also fades out the augmentation."""

    start: Count = Field(0, ge=0)
    """The agent step from which the learning rate and `learning.shifted` fall."""
    steps: Count = Field(0, ge=0)
    """Agent steps over which they fall, in a straight line. With 0 they never do."""
    rate_share: Share = 0.25
    """What is left of the learning rate after that. No image is shifted then."""
    restarts: bool = False
    """Then start over from the full rate, again and again, so that a long run keeps learning."""


class ValidationSettings(Record):
    period: Count = Field(0, ge=0)
    """Agent steps between evaluations during training, whose best network is exported. With 0
    there are none, and the last is."""
    episodes: Count = Field(8, ge=2, le=1024)
    """The episodes of one such evaluation, all played at once."""
    budget: Real = Field(0.3, gt=0)
    """An evaluation is skipped while they have taken more than this many steps for each of
    training's. Their steps are cheaper, since nothing is learnt."""


class DataSettings(Record):
    path: str = ""
    """A log to learn from: `--data`."""
    columns: dict[str, str] = Field({})
    """A table from our name for a column to the log's."""
    steps: Count = Field(0, ge=0)
    """Agent steps of learning from the log alone, before `env` is played. With 0 it never is."""
    digest: str = ""
    """Stands for the log's content. It is filled in for you."""


class EvaluationSettings(Record):
    episodes: Count = Field(100, ge=1)
    """The episodes that `dqn run` plays for its report."""
    seed: Count = Field(0, ge=0)
    """The seed of those episodes."""


class CheckpointSettings(Record):
    seconds: Real = Field(120.0, gt=0)
    """The time between checkpoints."""
    keep_replay: bool = True
    """Keep the replay on disk after training, so that the run can be extended exactly."""


class Settings(Record):
    env: str = "pong"
    """An ALE game in any usual spelling, `catch`, or a Gymnasium id such as `my_file:Id-v0`."""
    preset: str = "fast"
    """The recipe that the other settings change: `fast`, `nips2013` or `nature2015`."""
    steps: Count = Field(ge=1, le=MAX_STEPS)
    """Agent steps to train for, on top of those of a continued run. In Atari each is 4 frames."""
    revision: Count = Field(1, ge=1, le=REVISION)
    """The revision of the presets. A run keeps the one that it began with."""
    target_score: Real | None = None
    """Stop once evaluation during training shows this mean score. `steps` is then the most."""
    seed: Count = Field(0, ge=0)
    """The seed of the weights, the episodes, exploration and sampling."""
    full_action_space: bool = False
    """All 18 Atari actions, not only the game's own."""
    emulators: Count = Field(16, ge=1, le=1024)
    """Instances of the environment, which step together."""
    network: NetworkSettings = NetworkSettings()
    learning: LearningSettings = LearningSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    replay: ReplaySettings = ReplaySettings()
    exploration: ExplorationSettings = ExplorationSettings()
    acting: ActingSettings = ActingSettings()
    settling: SettlingSettings = SettlingSettings()
    conditions: Conditions = Conditions()
    data: DataSettings = Field(DataSettings(), exclude_if=lambda data: not data.path)
    validation: ValidationSettings = ValidationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        replay = self.replay
        if replay.enabled and replay.warmup_steps > replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({replay.warmup_steps:,}) is more than "
                f"replay.capacity ({replay.capacity:,})"
            )
        if self.target_score is not None and not self.validation.period:
            raise ValueError("target_score needs evaluation during training: set validation.period")
        if self.validation.period and not self.simulated:
            raise ValueError("validation.period needs an environment to play, and a log is none")
        if self.learning.anneal_steps and self.learning.discount == 1:
            raise ValueError("learning.discount=1 needs learning.anneal_steps=0")
        return self

    @property
    def simulated(self) -> bool:
        """Whether the run plays `env`, and does not only learn from a log."""
        return not self.data.path or self.data.steps > 0

    def recipe(self) -> Settings:
        """The settings that decide how a run learns. The others may change as it goes."""
        changeable: dict[str, Any] = {
            "steps": 1,
            "target_score": None,
            "evaluation": EvaluationSettings(),
            "checkpoint": CheckpointSettings(),
        }
        if self.data.path:
            changeable["data"] = self.data.model_copy(update={"path": "log", "digest": ""})
        return self.model_copy(update=changeable)

    def recipe_hash(self) -> str:
        # Without the defaults, a setting added in a later release changes no hash.
        return digest(self.recipe().model_dump(exclude_defaults=True))[:8]

    def misfits(self, other: Settings) -> list[str]:
        """The differences that keep these settings from continuing `other`'s checkpoint."""
        fixed = ("env:", "full_action_space:", "network.", "optimizer.name:")
        return [line for line in self.differences(other) if line.startswith(fixed)]
