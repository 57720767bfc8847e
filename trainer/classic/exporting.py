"""A learnt policy as a model like any other: for `dqn evaluate`, `publish` and `serve`."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from serving.contract import MANIFEST_FILE, Conditions, Interface, Manifest, Training
from trainer import envs
from trainer.classic.approximators import Linear
from trainer.classic.experience import action_count
from trainer.classic.features import BuiltIn
from trainer.classic.network import Network
from trainer.classic.result import Result

CURVE_POINTS = 200


def export_policy(
    result: Result, model_dir: Path | str, env: str, env_args: Mapping[str, Any] | None = None
) -> Manifest:
    """Export the greedy policy of a result, for the registered environment `env`.

    The features are inside the graph, so clients send the environment's own observations.
    """
    q, model_dir = result.approximator, Path(model_dir).expanduser()
    features, interface = q.features, envs.describe(env, env_args=env_args)
    if result.diverged:
        raise BadInput(f"Not exported: {result.note}")
    if not isinstance(q, Linear | Network) or not isinstance(features, BuiltIn | None):
        raise BadInput("Only a Linear or a Network on the built-in features can be exported.")
    _check_fits(q, features, interface)
    vacant = not model_dir.exists() or (model_dir.is_dir() and not any(model_dir.iterdir()))
    if not (vacant or (model_dir / MANIFEST_FILE).is_file()):
        raise BadInput(f"{model_dir} exists and is not a model, so it was not replaced.")

    from dqn_core.backend import tf
    from trainer.export import export

    architecture: dict[str, Any] = {"features": features and features.settings}
    if isinstance(q, Network):
        model = q.model
        weights, architecture["layers"] = model.weights, _layers(model)
    else:
        weights = [tf.Variable(q.weights.reshape(q.outputs, -1).T)]
    if q.support:
        architecture["support"] = hashlib.sha256(q.support.gaps.tobytes()).hexdigest()

    def q_function(observation: Any) -> Any:
        if interface.parts:
            observation = _joined(tf, observation, interface, features)
        x = _traced_codes(tf, features, observation) if features else observation
        binary = features is not None and features.binary
        if isinstance(q, Linear):
            values = tf.reduce_sum(tf.gather(weights[0], x), axis=1) if binary else x @ weights[0]
            return q.support.limit(tf.experimental.numpy, x, values) if q.support else values
        if features and binary:
            x = tf.reduce_sum(tf.one_hot(x, features.size), axis=1)
        x = tf.reshape(tf.cast(x, model.inputs[0].dtype), [-1, *model.input_shape[1:]])
        return model(x, training=False)

    return export(
        model_dir,
        q_function,
        weights,
        architecture=architecture,
        interface=interface,
        conditions=Conditions(env_args=dict(env_args or {})).on(interface),
        training=Training(steps=result.steps, discount=result.discount),
        settings={"env": interface.env, "method": result.method} | architecture,
        curve=_curve(result),
    )


def _check_fits(q: Linear | Network, features: BuiltIn | None, interface: Interface) -> None:
    if features:
        inputs = features.bounds.dimensions
    else:
        assert isinstance(q, Network)
        inputs = math.prod(q.model.input_shape[1:])
    ours = inputs, action_count(q)
    theirs = sum(math.prod(one.shape) for one in interface.observed), len(interface.actions)
    if ours != theirs:
        raise BadInput(
            f"The policy has {ours[0]} inputs and {ours[1]} actions, "
            f"and {interface.env} has {theirs[0]} and {theirs[1]}."
        )


def _joined(tf: Any, tensors: Any, interface: Interface, features: BuiltIn | None) -> Any:
    """The parts of an observation side by side, in the order of the features' space."""
    parts = {one.path: one for one in interface.parts}
    paths = features.bounds.paths if features and {*features.bounds.paths} == {*parts} else parts
    columns = [
        tf.reshape(tf.cast(tensors[one.name], tf.float64), [-1, math.prod(one.shape)])
        for one in map(parts.__getitem__, paths)
    ]
    return tf.concat(columns, axis=1)


def _traced_codes(tf: Any, features: BuiltIn, observation: Any) -> Any:
    """`features.encode` in the graph, with the same refusal of what is not a state."""
    bounds = features.bounds
    points = tf.reshape(tf.cast(observation, tf.float64), [-1, bounds.dimensions])
    valid = tf.math.is_finite(points)
    if bounds.discrete:
        valid &= (points >= bounds.low) & (points <= bounds.high)
    check = tf.debugging.Assert(tf.reduce_all(valid), ["The observation is not in the space."])
    with tf.control_dependencies([check]):
        codes = features.formula(tf.experimental.numpy, tf.identity(points))
    return tf.cast(codes, tf.int64) if features.binary else codes


def _layers(model: Any) -> list[Any]:
    """A network's layers, without the names that Keras numbers anew for each copy."""
    layers = json.loads(model.to_json())["config"]["layers"]
    return [[layer["class_name"], layer["config"] | {"name": ""}] for layer in layers]


def _curve(result: Result) -> list[dict[str, float]]:
    if not (episodes := len(result.scores)):
        return []
    steps = result.lengths.cumsum()
    return [
        {"step": int(steps[group[-1]]), "score": float(result.scores[group].mean())}
        for group in np.array_split(np.arange(episodes), min(episodes, CURVE_POINTS))
    ]
