"""Deep Q-learning. Importing this loads no TensorFlow: only training does."""

from trainer.dqn.training import Trained, export_run, train

__all__ = ["Trained", "export_run", "train"]
