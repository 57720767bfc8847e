"""Who plays which games, and how the missing ones are shared among workers."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from dqn_core.errors import BadInput, explain, unknown
from dqn_core.records import Record
from pipeline.evaluation.baselines import RandomPolicy, RulePolicy
from pipeline.evaluation.storage import Location
from serving.contract import (
    MANIFEST_FILE,
    Conditions,
    Manifest,
    named_conditions,
)

MAX_EPISODES = 1_000_000
BATCH = 16  # emulators in a worker; more no longer make the network cheaper
_SEED_STRIDE, _SEED_MODULUS = 1_000_003, 2**31 - 1


Model = Path | str | RandomPolicy | RulePolicy


class Series(Record):
    """One player's endless row of games. A game depends only on this and its own number."""

    model: str | None
    """Where the model is, or None for a baseline."""
    rule: str | None = None
    manifest: Manifest
    conditions: Conditions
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
            address, manifest = location.address, _read_manifest(location)
        if isinstance(conditions, str):
            conditions = named_conditions(conditions)
        conditions = _override(conditions or manifest.conditions, overrides).on(manifest.interface)
        rule = model.rule if isinstance(model, RulePolicy) else None
        return cls(model=address, rule=rule, manifest=manifest, conditions=conditions, seed=seed)

    @property
    def key(self) -> str:
        """Stored games count only for a series with the same key."""
        returns = self.manifest.training.model_dump(exclude={"steps"})
        return fingerprint(self.manifest.id, self.conditions.model_dump(), self.seed, returns)

    def game_seed(self, episode: int) -> int:
        """Evaluations whose seeds differ by up to 2,000 have no game in common."""
        return (self.seed * _SEED_STRIDE + episode) % _SEED_MODULUS


class Unit(Record):
    """Games of one series, for one worker to play as a batch."""

    series: Series
    folder: str
    """Where its finished games go."""
    name: str
    """Starts the name of each file that it writes, so that a retry finds them."""
    spans: list[tuple[int, int]]

    def episodes(self) -> Iterator[int]:
        return (episode for span in self.spans for episode in range(*span))


class Share(Record):
    """A Beam element: all that one worker plays."""

    units: list[Unit]


def share_out(
    missing: Sequence[tuple[Series, Location, Sequence[int]]], workers: int, job_id: str
) -> list[Share]:
    """At most `workers` shares, each with at most one unit of a series.

    A series is spread widely, because games differ in length, but not so thinly that batches
    shrink while other series could keep the workers busy.
    """
    units: list[Unit] = []
    for series, folder, episodes in missing:
        wanted = max(math.ceil(workers / len(missing)), len(episodes) // BATCH)
        for piece in np.array_split(episodes, min(wanted, workers, len(episodes))):
            runs = np.split(piece, np.flatnonzero(np.diff(piece) > 1) + 1)
            spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
            name = f"{job_id}-{len(units)}"
            units.append(Unit(series=series, folder=folder.address, name=name, spans=spans))
    return [Share(units=units[first::workers]) for first in range(min(workers, len(units)))]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _read_manifest(model: Location) -> Manifest:
    for needed in (MANIFEST_FILE, "saved_model.pb"):
        if not (model / needed).exists():
            raise BadInput(f"{model} is not an exported model: it has no {needed}.")
    return Manifest.parse((model / MANIFEST_FILE).read(), f"The manifest of {model}")


def _override(conditions: Conditions, overrides: Mapping[str, Any]) -> Conditions:
    fields = conditions.model_dump()
    for typed, value in overrides.items():
        key = typed.strip().lower().replace("-", "_").removeprefix("conditions.")
        if key not in fields:
            raise unknown("condition", key, fields)
        fields[key] = value
    try:
        return Conditions(**fields)
    except ValidationError as error:
        raise BadInput(f"Bad conditions: {explain(error)}") from None
