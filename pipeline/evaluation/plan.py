"""Who plays which episodes, and how the missing ones are shared among workers."""

import itertools
import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import ValidationError

from dqn_core.errors import BadInput, explain, unknown
from dqn_core.records import Record, digest, flatten, nest
from pipeline.evaluation.baselines import RandomPolicy, RulePolicy
from pipeline.evaluation.storage import Location
from serving.contract import MANIFEST_FILE, Conditions, Manifest, named_conditions
from trainer import envs

MAX_EPISODES = 1_000_000
BATCH = 16  # environments in a worker; more no longer make the network cheaper
EPISODES_PER_LOG = 8
_SEED_STRIDE, _SEED_MODULUS = 1_000_003, 2**31 - 1

Model = Path | str | RandomPolicy | RulePolicy


class Series(Record):
    """One player's endless row of episodes. Each depends only on this and its own number."""

    model: str | None
    """Where the model is. With neither a model nor a rule, it is random play."""
    rule: str | None = None
    manifest: Manifest
    conditions: Conditions
    simulator: str = ""
    """The fingerprint of the environment's code and arguments. Empty for a built-in one."""
    seed: int

    @classmethod
    def of(
        cls,
        model: Model,
        seed: int,
        conditions: Conditions | str | None,
        overrides: Mapping[str, Any],
        beam_args: Sequence[str],
    ) -> Self:
        if isinstance(model, RandomPolicy | RulePolicy):
            address, manifest = None, model.manifest
        else:
            location = Location.of(model, beam_args)
            address, manifest = location.address, read_manifest(location)
        if isinstance(conditions, str):
            own_arguments = {"env_args": manifest.conditions.env_args}
            conditions = named_conditions(conditions).model_copy(update=own_arguments)
        conditions = _override(conditions or manifest.conditions, overrides).on(manifest.interface)
        return cls(
            model=address,
            rule=model.rule if isinstance(model, RulePolicy) else None,
            manifest=manifest,
            conditions=conditions,
            simulator=envs.fingerprint(manifest.interface, conditions),
            seed=seed,
        )

    @property
    def key(self) -> str:
        """Stored episodes count only for a series with the same key."""
        returns = self.manifest.training.model_dump(exclude={"steps"})
        parts = [self.manifest.id, self.conditions.model_dump(), self.seed, returns]
        return digest([*parts, self.simulator] if self.simulator else parts)

    @property
    def is_random(self) -> bool:
        return not (self.model or self.rule)

    def played_at_random(self) -> Self:
        manifest = RandomPolicy(self.manifest.interface, self.conditions).manifest
        return self.model_copy(update={"model": None, "rule": None, "manifest": manifest})

    def episode_seed(self, number: int) -> int:
        """Evaluations whose seeds differ by up to 2,000 have no episode in common."""
        return (self.seed * _SEED_STRIDE + number) % _SEED_MODULUS


class Unit(Record):
    """Episodes of one series, for one worker to play as a batch."""

    series: Series
    folder: str
    """Where its finished episodes go."""
    name: str
    """Starts the name of each file that it writes, so that a retry finds them."""
    spans: list[tuple[int, int]]
    logs: str | None = None
    """Where their steps go, if they are recorded."""
    parcel: str = ""
    """A user's environment, for a worker that may lack its files."""

    def numbers(self) -> Iterator[int]:
        return (number for span in self.spans for number in range(*span))


class Share(Record):
    """A Beam element: all that one worker plays."""

    units: list[Unit]


class Missing(NamedTuple):
    series: Series
    folder: Location
    numbers: Sequence[int]


def share_out(
    missing: Sequence[Missing], workers: int, logs: Location | None = None
) -> list[Share]:
    """At most `workers` shares, each with at most one unit of a series.

    A series is spread widely, because episodes differ in length, but not so thinly that batches
    shrink while other series could keep the workers busy. A log's episodes stay together.
    """
    job, together = uuid.uuid4().hex[:8], EPISODES_PER_LOG if logs else 1
    units: list[Unit] = []
    for series, folder, numbers in missing:
        groups = [list(group) for _, group in itertools.groupby(numbers, lambda n: n // together)]
        parcel = envs.pack(series.manifest.interface, series.conditions)
        wanted = max(math.ceil(workers / len(missing)), len(numbers) // BATCH)
        for indices in np.array_split(range(len(groups)), min(wanted, workers, len(groups))):
            piece = [number for index in indices for number in groups[index]]
            runs = np.split(piece, np.flatnonzero(np.diff(piece) > 1) + 1)
            units.append(
                Unit(
                    series=series,
                    folder=folder.address,
                    name=f"{job}-{len(units)}",
                    spans=[(int(run[0]), int(run[-1]) + 1) for run in runs],
                    logs=logs.address if logs else None,
                    parcel=parcel,
                )
            )
    return [Share(units=units[first::workers]) for first in range(min(workers, len(units)))]


def read_manifest(model: Location) -> Manifest:
    for needed in (MANIFEST_FILE, "saved_model.pb"):
        if not (model / needed).exists():
            raise BadInput(f"{model} is not an exported model: it has no {needed}.")
    return Manifest.parse((model / MANIFEST_FILE).read(), f"The manifest of {model}")


def _override(conditions: Conditions, overrides: Mapping[str, Any]) -> Conditions:
    fields = flatten(conditions.model_dump(), depth=2)
    for typed, value in flatten(dict(overrides), depth=2).items():
        name, dot, argument = typed.strip().removeprefix("conditions.").partition(".")
        name = name.lower().replace("-", "_")
        if name not in Conditions.model_fields:
            raise unknown("condition", name, Conditions.model_fields)
        if bool(argument) != (name == "env_args") or "." in argument:
            raise BadInput(f"{typed} is no condition. A constructor's argument is env_args.NAME.")
        fields[name + dot + argument] = value
    try:
        return Conditions(**nest(fields))
    except ValidationError as error:
        raise BadInput(f"Bad conditions: {explain(error)}") from None
