"""The players that a command's words name."""

from collections.abc import Mapping, Sequence
from typing import Any

from dqn_core.errors import BadInput
from pipeline.evaluation.baselines import RandomPolicy, RulePolicy, is_rule
from pipeline.evaluation.plan import Model, read_manifest
from pipeline.evaluation.storage import Location
from serving.contract import Conditions
from trainer import envs


def players(
    names: Sequence[str], env: str | None, env_args: Mapping[str, Any], beam_args: Sequence[str]
) -> list[Model]:
    """Each name is a model, `random:ENV`, or a rule's `module:function`.

    A rule plays in `env`, or else where and how the first of the others does. Random play takes
    the constructor's arguments of a model of its environment.
    """
    at_random = {name: name.removeprefix("random:") for name in names if name.startswith("random:")}
    rules = [name for name in names if name not in at_random and is_rule(name)]
    if env and not rules:
        raise BadInput("--env says where a rule plays. A model plays where it was trained.")
    if not (at_random or rules):
        return list(names)
    paths = [name for name in names if name not in at_random and name not in rules]
    manifests = [read_manifest(Location.of(path, beam_args)) for path in paths]

    def random_in(typed: str) -> RandomPolicy:
        name = envs.canonical_name(typed)
        own = (one.conditions.env_args for one in manifests if one.interface.env == name)
        conditions = Conditions(env_args=next(own, dict(env_args)))
        interface = envs.describe(name, env_args={**conditions.env_args, **env_args})
        return RandomPolicy(interface, conditions)

    baselines: dict[str, Model] = {name: random_in(typed) for name, typed in at_random.items()}
    if rules:
        if not (env or manifests or at_random):
            raise BadInput(f"Say with --env where {rules[0]} plays, or name a model beside it.")
        if manifests and not env:
            like = manifests[0]
        else:
            like = random_in(env or next(iter(at_random.values()))).manifest
        baselines |= {rule: RulePolicy(rule, like.interface, like.conditions) for rule in rules}
    return [baselines.get(name, name) for name in names]
