"""Deep Q-learning: the learner, its schedules and the loop."""

from importlib.util import find_spec

from dqn_core.errors import BadInput


def require_tf_agents() -> None:
    """It cannot be a dependency, since its own requirements do not install: see pyproject.toml."""
    if not find_spec("tf_agents"):
        raise BadInput("Training needs TF-Agents: pip install --no-deps tf-agents==0.19.0")
