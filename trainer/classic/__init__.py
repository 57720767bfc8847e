"""Value-function approximation: features, incremental methods and least squares.

TensorFlow loads only when a `Network` is made or a policy is exported.
"""

from trainer.classic import problems
from trainer.classic.approximators import Approximator, Linear
from trainer.classic.experience import Policy, Transitions, collect, epsilon_greedy
from trainer.classic.exporting import export_policy
from trainer.classic.features import (
    Aggregation,
    Custom,
    Features,
    Fourier,
    Polynomials,
    RadialBases,
    Table,
    TileCoding,
)
from trainer.classic.incremental import control, learn, replay
from trainer.classic.least_squares import lsmc, lspi, lstd, lstdq
from trainer.classic.network import Network
from trainer.classic.result import Result
from trainer.classic.rules import (
    GTD2,
    TD,
    TDC,
    ForwardSarsa,
    ForwardTD,
    GradientQ,
    MonteCarlo,
    QLearning,
    Rule,
    Sarsa,
)

__all__ = [
    "GTD2",
    "TD",
    "TDC",
    "Aggregation",
    "Approximator",
    "Custom",
    "Features",
    "ForwardSarsa",
    "ForwardTD",
    "Fourier",
    "GradientQ",
    "Linear",
    "MonteCarlo",
    "Network",
    "Policy",
    "Polynomials",
    "QLearning",
    "RadialBases",
    "Result",
    "Rule",
    "Sarsa",
    "Table",
    "TileCoding",
    "Transitions",
    "collect",
    "control",
    "epsilon_greedy",
    "export_policy",
    "learn",
    "lsmc",
    "lspi",
    "lstd",
    "lstdq",
    "problems",
    "replay",
]
