"""Logged experience, read from CSV, Parquet or Minari. Loads no TensorFlow."""

from trainer.experience.logs.log import Log
from trainer.experience.logs.reading import read

__all__ = ["Log", "read"]
