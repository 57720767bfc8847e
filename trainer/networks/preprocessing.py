"""From one part of an observation to the numbers that a torso gets."""

import numpy as np

from serving.frames import FRAME_STACK
from trainer.networks.backend import tf
from trainer.settings.schema import NetworkSettings
from trainer.states import PartLayout


class Preprocessor:
    """`to_state` gives what the replay keeps. `centred` and then `scaled` make that an input."""

    def __init__(self, part: PartLayout, design: NetworkSettings, stacked: bool) -> None:
        self.part, self._design, self._stacked = part, design, stacked
        pixels = part.is_image and part.dtype == np.uint8
        gain = design.pixel_gain / 255 if pixels else 1.0
        self.mean = tf.Variable(tf.zeros(part.shape), trainable=False)
        self.scale = tf.Variable(
            tf.fill(() if part.is_image else part.shape, gain), trainable=False
        )

    def calibrate(self, states: np.ndarray) -> None:
        """Fit the normalisation to a sample."""
        if self.part.categories or not self._design.normalise:
            return
        mean = states.mean(axis=0, dtype=np.float32)
        self.mean.assign(mean)
        if not self.part.is_image:
            # What did not vary in the sample has only its size to go by.
            deviation = states.std(axis=0, dtype=np.float32)
            varies = states.min(axis=0) < states.max(axis=0)
            spread = np.where(varies, deviation, np.abs(mean))
        elif self._design.normalise_images:
            spread = (states - mean).std(dtype=np.float32)
        else:
            return
        self.scale.assign(1 / np.where(spread > 1e-30, spread, np.float32(1)))

    def to_state(self, observations: tf.Tensor) -> tf.Tensor:
        part, side = self.part, self._design.downsample
        if not part.is_image:
            return observations
        shape = part.input.shape
        order = [
            *part.pixel_axes,
            *(axis for axis in range(len(shape)) if axis not in part.pixel_axes),
        ]
        if order != sorted(order):
            observations = tf.transpose(observations, [0, *(axis + 1 for axis in order)])
        if len(shape) != 3:
            sides = [shape[axis] for axis in part.pixel_axes]
            observations = tf.reshape(observations, [-1, *sides, part.shape[2]])
        if side == 1:
            return observations
        pooled = tf.nn.avg_pool2d(tf.cast(observations, tf.float32), side, side, "VALID")
        return tf.cast(pooled, part.dtype)

    def centred(self, states: tf.Tensor) -> tf.Tensor:
        if self.part.categories:
            return self._one_hot(states)
        return tf.cast(states, tf.float32) - self.mean if self._design.normalise else states

    def scaled(self, centred: tf.Tensor) -> tf.Tensor:
        if self.part.categories:
            return centred
        x = tf.cast(centred, tf.float32)
        if not self._stacked or self._design.still_gain == 1:
            return x * self.scale
        return tf.reshape(tf.reshape(x, [-1, FRAME_STACK]) @ self.mixing(), [-1, *x.shape[1:]])

    def mixing(self) -> tf.Tensor:
        """What `scaled` does to an Atari stack, as a matrix on each pixel's four frames."""
        still = (1 - self._design.still_gain) / FRAME_STACK
        return self.scale * (np.eye(FRAME_STACK, dtype="f4") - still)

    def _one_hot(self, states: tf.Tensor) -> tf.Tensor:
        """Each element's code, one after another."""
        first, counts = np.array(self.part.categories).T
        elements = tf.reshape(tf.cast(states, tf.int64), [-1, len(counts)])
        widest = counts.max()
        codes = tf.reshape(tf.one_hot(elements - first, widest), [-1, len(counts) * widest])
        used = np.arange(widest) < counts[:, None]
        return codes if used.all() else tf.gather(codes, np.flatnonzero(used), axis=1)


def shifted(images: tf.Tensor, share: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Augmentation: a share of the images moved by up to a pixel each way, edges repeated."""
    count, height, width, channels = images.shape
    chosen = tf.cast(tf.random.stateless_uniform([count, 1], [seed, 0]) < share, tf.int32)
    offsets = tf.random.stateless_uniform([2, count, 1], [seed, 1], -1, 2, tf.int32)
    down, right = tf.unstack(chosen * offsets)
    rows = tf.clip_by_value(tf.range(height) + down, 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + right, 0, width - 1)
    pixels = ((tf.range(count)[:, None] * height + rows) * width)[..., None] + columns[:, None]
    return tf.gather(tf.reshape(images, [-1, channels]), pixels)
