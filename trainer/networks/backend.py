"""Keras 2, without its banners."""

from dqn_core.backend import silenced, tf

with silenced():
    import tf_keras as keras

__all__ = ["keras", "tf"]
