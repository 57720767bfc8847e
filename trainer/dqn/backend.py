"""TF-Agents and Keras 2, without their banners."""

from dqn_core.backend import silenced, tf

with silenced():
    import tf_keras as keras
    from tf_agents.agents.categorical_dqn.categorical_dqn_agent import project_distribution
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
    "keras",
    "project_distribution",
    "tf",
    "time_step_spec",
]
