"""Play whole episodes with exported models, as a Beam job. Importing this loads no Beam.

`stage` plans the missing episodes (`plan`) and gives them to a `launcher`, whose processes run the
Beam `job`. A `worker` plays its share and keeps the `episodes`, which are gathered into `results`.
"""

from pipeline.evaluation.baselines import RandomPolicy, RulePolicy, is_rule
from pipeline.evaluation.flags import check_beam_args
from pipeline.evaluation.plan import MAX_EPISODES
from pipeline.evaluation.results import Evaluation
from pipeline.evaluation.stage import evaluate

__all__ = [
    "MAX_EPISODES",
    "Evaluation",
    "RandomPolicy",
    "RulePolicy",
    "check_beam_args",
    "evaluate",
    "is_rule",
]
