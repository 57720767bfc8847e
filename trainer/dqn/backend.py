"""TF-Agents, without its banners."""

from importlib.util import find_spec

from dqn_core.backend import silenced, tf
from dqn_core.errors import BadInput

# It cannot be a dependency, since its own requirements do not install: see pyproject.toml.
if not find_spec("tf_agents"):
    raise BadInput("Training needs TF-Agents: pip install --no-deps tf-agents==0.19.0")

with silenced():
    from tf_agents.agents.dqn.dqn_agent import DqnAgent
    from tf_agents.agents.tf_agent import LossInfo
    from tf_agents.networks.network import Network
    from tf_agents.policies.tf_policy import TFPolicy
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories.time_step import time_step_spec

__all__ = [
    "BoundedTensorSpec",
    "DqnAgent",
    "LossInfo",
    "Network",
    "TFPolicy",
    "tf",
    "time_step_spec",
]
