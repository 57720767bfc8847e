"""TF-Agents, without its banners."""

from dqn_core.backend import silenced, tf
from trainer.dqn import require_tf_agents

require_tf_agents()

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
