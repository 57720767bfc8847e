"""A Keras network as a value function."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from dqn_core.errors import BadInput
from trainer.classic import checks
from trainer.classic.approximators import Approximator
from trainer.classic.features import Features
from trainer.classic.sparse import Vector


class Network(Approximator):
    """A built `tf_keras` model with one output for v, or one for each of `actions`.

    Its input is the feature vector, or without `features` the state itself.
    """

    def __init__(
        self, model: Any, features: Features | None = None, actions: int | None = None
    ) -> None:
        from dqn_core.backend import tf

        if not isinstance(model, tf.keras.Model) or not getattr(model, "inputs", None):
            raise BadInput("A network must be a tf_keras model that starts with an Input.")
        variables = model.trainable_variables
        super().__init__(np.concatenate([np.ravel(variable) for variable in variables]), actions)
        if model.output_shape != (None, self.outputs):
            raise BadInput(
                f"The model's output is {model.output_shape}, and must be (None, {self.outputs}). "
                "For action values, pass actions."
            )
        if features and model.input_shape != (None, features.size):
            raise BadInput(
                f"The model's input is {model.input_shape}, and there are {features.size} features."
            )
        self._model, self.features = model, features
        self._places = np.arange(self.weights.size)
        flat = tf.TensorSpec([self.weights.size], tf.float64)
        inputs = tf.TensorSpec(model.input_shape, model.inputs[0].dtype)
        action = tf.TensorSpec([], tf.int64)
        self._input_type = inputs.dtype.as_numpy_dtype

        def load(weights: Any) -> None:
            parts = tf.split(weights, [variable.shape.num_elements() for variable in variables])
            for variable, part in zip(variables, parts, strict=True):
                variable.assign(tf.reshape(tf.cast(part, variable.dtype), variable.shape))

        def slopes(of: Any) -> Any:
            parts = tf.gradients(of, variables, unconnected_gradients="zero")
            return tf.cast(tf.concat([tf.reshape(part, [-1]) for part in parts], 0), tf.float64)

        def values(weights: Any, xs: Any) -> Any:
            load(weights)
            return model(xs, training=False)

        def gradient(weights: Any, xs: Any, action: Any) -> Any:
            return slopes(values(weights, xs)[0, action])

        def curvature(weights: Any, xs: Any, action: Any, direction: Any) -> Any:
            return slopes(tf.reduce_sum(gradient(weights, xs, action) * direction))

        self._load = load
        self._values = tf.function(values, [flat, inputs], autograph=False)
        self._gradient = tf.function(gradient, [flat, inputs, action], autograph=False)
        self._curvature = tf.function(curvature, [flat, inputs, action, flat], autograph=False)

    @classmethod
    def dense(
        cls,
        features: Features,
        actions: int | None = None,
        hidden: Sequence[int] = (32,),
        seed: int = 0,
    ) -> Self:
        """Fully connected tanh layers. `Polynomials(space, 1)` feeds them the scaled state."""
        from dqn_core.backend import tf

        widths = [checks.count("hidden", width) for width in hidden]
        widths.append(1 if actions is None else checks.count("actions", actions))
        seeds = np.random.default_rng(checks.count("seed", seed, 0)).integers(1, 2**31, len(widths))
        layers = [
            tf.keras.layers.Dense(
                width,
                "tanh" if depth < len(hidden) else None,
                kernel_initializer=tf.keras.initializers.GlorotUniform(int(seeds[depth])),
            )
            for depth, width in enumerate(widths)
        ]
        model = tf.keras.Sequential([tf.keras.Input([features.size]), *layers])
        return cls(model, features, actions)

    @property
    def model(self) -> Any:
        """The Keras model, holding the present weights."""
        self._load(self.weights)
        return self._model

    def values(self, xs: np.ndarray) -> np.ndarray:
        return self._values(self.weights, self._inputs(xs)).numpy()

    def gradient(self, x: np.ndarray, action: int) -> Vector:
        slopes = self._gradient(self.weights, self._inputs(x[None]), np.int64(action))
        return self._places, slopes.numpy()

    def curvature(self, x: np.ndarray, action: int, direction: np.ndarray) -> Vector:
        bends = self._curvature(self.weights, self._inputs(x[None]), np.int64(action), direction)
        return self._places, bends.numpy()

    def _inputs(self, xs: np.ndarray) -> np.ndarray:
        inputs = self.features.expand(xs) if self.features else xs
        shape = self._model.input_shape[1:]
        try:
            return inputs.astype(self._input_type).reshape(len(xs), *shape)
        except TypeError, ValueError:
            raise BadInput(f"The model takes states of {shape}, not {xs.shape[1:]}.") from None
