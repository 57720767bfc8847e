"""Beam's --setup_file ships the code to workers through this file; pyproject.toml has the rest."""

import sys

if sys.version_info[:2] != (3, 14):
    sys.exit(
        "dqn needs Python 3.14, the latest that TensorFlow has a build for. "
        "Run `make setup` in a clone, which finds or fetches it, "
        "or make an environment with `uv venv --python 3.14`."
    )

from setuptools import setup

setup()
