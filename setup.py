"""Beam's --setup_file ships the code to workers through this file; pyproject.toml has the rest."""

import sys

if sys.version_info[:2] != (3, 11):
    sys.exit(
        "dqn needs Python 3.11, because TF-Agents installs on no later version. "
        "Run `make setup` in a clone, which finds or fetches it, "
        "or make an environment with `uv venv --python 3.11`."
    )

from setuptools import setup

setup()
