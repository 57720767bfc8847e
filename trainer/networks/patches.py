"""Convolutions that work out each distinct patch of a batch once.

An Atari screen is flat colour and repeated sprites, so most patches of a batch are copies of a few.
Here a batch of feature maps is a table of distinct rows, and a grid of numbers that point into it.
Two patches of the next layer are equal if their numbers are, and a convolution is one product with
the distinct ones. Nothing is approximated: values and gradients are those of the plain layers, up
to the order of the sums.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numba import njit

from trainer.networks.backend import keras, tf

# oneDNN builds a kernel for each new shape, so tables come in few sizes.
ROWS_MULTIPLE = 32
MIN_IMAGES = 4  # fewer have too little in common to pay for the search
# In a layer's patches, if all were distinct. It bounds the memory that they take.
MAX_NUMBERS = 2**24
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads hashes

type Convolution = keras.layers.Conv2D


def suited(layers: Sequence[keras.layers.Layer], shape: tf.TensorShape) -> list[Convolution]:
    """The first of these layers, as far as `convolve` can take them for a batch of this shape.

    None for a batch of unknown size, as in an export, whose graph must not call Python.
    """
    taken: list[Convolution] = []
    if shape[0] is None or shape[0] < MIN_IMAGES:
        return taken
    for layer in layers:
        if not isinstance(layer, keras.layers.Conv2D) or layer.padding != "valid":
            break
        shape = layer.compute_output_shape(shape)
        if shape[:-1].num_elements() * layer.kernel.shape[:-1].num_elements() > MAX_NUMBERS:
            break
        taken.append(layer)
    return taken


def convolve(images: tf.Tensor, mixing: tf.Tensor, layers: Sequence[Convolution]) -> tf.Tensor:
    """`layers` applied in turn to `images @ mixing`. A pixel must be whole 4-byte words."""
    shapes = [(layer.kernel_size[0], layer.strides[0]) for layer in layers]
    pixels, *pointers = tf.numpy_function(
        lambda array: _distinct_by_layer(array, shapes),
        [images],
        [images.dtype, *[tf.int32] * len(layers)],
        stateful=False,
    )
    x, shape = tf.cast(pixels, tf.float32), images.shape
    for layer, numbers in zip(layers, pointers, strict=True):
        kernel = mixing @ layer.kernel if layer is layers[0] else layer.kernel
        kernel = tf.reshape(kernel, [-1, layer.filters])
        product = tf.reshape(x, [-1, kernel.shape[0]]) @ kernel
        x = _rows(layer.activation(tf.nn.bias_add(product, layer.bias)), numbers)
        shape = layer.compute_output_shape(shape)
    return tf.reshape(x, [-1, *shape[1:]])


def _rows(table: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, whose own gradient takes three times as long."""
    numbers = tf.reshape(numbers, [-1])

    @tf.custom_gradient
    def gather(table: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def gradient(rows: tf.Tensor) -> tf.Tensor:
            arguments = [rows, numbers, tf.shape(table)]
            sums = tf.numpy_function(_add_up, arguments, tf.float32, stateful=False)
            return tf.ensure_shape(sums, table.shape)

        return tf.gather(table, numbers), gradient

    return gather(table)


@njit(cache=True, nogil=True)
def _add_up(rows: np.ndarray, numbers: np.ndarray, shape: np.ndarray) -> np.ndarray:
    sums = np.zeros((shape[0], shape[1]), np.float32)
    for row, number in enumerate(numbers):
        for column in range(rows.shape[1]):
            sums[np.uint64(number), column] += rows[row, column]
    return sums


def _distinct_by_layer(images: np.ndarray, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    """The distinct patches of each layer's input, then the grid of the last one's output."""
    found, grid = [], images
    for kernel, stride in shapes:
        words = grid.reshape(*grid.shape[:3], -1).view(np.uint32)
        patches, numbers = _finder(kernel, stride, words.shape[-1])(words)
        found.append(patches.view(grid.dtype))
        grid = numbers
    return [*found, grid]


@cache
def _finder(kernel: int, stride: int, depth: int) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """A function from `[N, height, width, depth]` words to their distinct patches and the grid.

    With the indices unsigned, its loops become a few vector instructions.
    """
    span = kernel * depth

    # Not cached on disk: there the shapes share one name, and can fail when loaded together.
    @njit(nogil=True)
    def distinct(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, height, width, _ = words.shape
        lines = words.reshape(count * height, width * depth)
        rows, columns = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        grid = np.empty((count, rows, columns), np.int32)
        patches, found = np.empty((grid.size + ROWS_MULTIPLE, kernel, span), np.uint32), 0
        bits = int(np.log2(grid.size)) + 2
        slots = np.full(1 << bits, -1, np.int32)  # an open hash table of the patches' numbers
        factors = (np.arange(1, span + 1) ** 3 * 0x9E3779B1 | 1).astype(np.uint32)
        codes = np.empty(width * depth, np.uint32)  # of each column of words, in a row of patches
        # `span` again. A loop of constant length would be unrolled, and not vectorised.
        across = np.uint64(kernel * words.shape[3])
        for image, row, column in np.ndindex(grid.shape):
            top, left = np.uint64(image * height + row * stride), np.uint64(column * stride * depth)
            if column == 0:
                for x in range(len(codes)):
                    code = np.uint32(0)
                    for y in range(kernel):
                        code = np.uint32(code + _mixed(lines[top + np.uint64(y), x]) * factors[y])
                    codes[x] = _mixed(code)
            code = np.uint32(0)
            for x in range(across):
                code = np.uint32(code + codes[left + np.uint64(x)] * factors[x])
            slot = np.int64(np.uint64(code) * GOLDEN >> np.uint64(64 - bits))
            while slots[slot] >= 0:
                old, differs = np.uint64(slots[slot]), np.uint32(0)
                for x in range(across):
                    for y in range(kernel):
                        word = lines[top + np.uint64(y), left + np.uint64(x)]
                        differs = np.uint32(differs | patches[old, y, np.uint64(x)] ^ word)
                if not differs:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                for y in range(kernel):
                    for x in range(span):
                        word = lines[top + np.uint64(y), left + np.uint64(x)]
                        patches[np.uint64(found), y, x] = word
                slots[slot] = found
                found += 1
            grid[image, row, column] = slots[slot]
        padded = -(-found // ROWS_MULTIPLE) * ROWS_MULTIPLE
        patches[found:padded] = 0
        return patches[:padded].reshape(padded, kernel * span), grid

    return distinct


@njit(inline="always")
def _mixed(word: np.uint32) -> np.uint32:
    """Floats often differ only in their high bits, which a product would lose."""
    return np.uint32(word ^ word >> np.uint32(15))
