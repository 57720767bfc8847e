"""What a candidate must clear: the name's best version, and whatever else the user asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.progress import log
from pipeline.evaluation import RulePolicy, is_rule
from pipeline.release.verdict import Margin, margin, surplus
from serving.contract import Conditions, Interface, Manifest, verify_model
from serving.history import Lineage
from serving.registry import Registry

# A served name, a model's folder or a rule. One of them, or several.
Against = str | Path | RulePolicy | Sequence[str | Path | RulePolicy]


class NoBar(Exception):
    """The gate cannot tell what the candidate has to score, for the reason given."""


@dataclass(frozen=True)
class Bar:
    """A rival that plays the same seeds, or a fixed score. With neither, it is random play."""

    claim: str
    """What is shown of a candidate that clears it."""
    id: str
    rival: Path | RulePolicy | None = None
    score: float | None = None
    tolerant: bool = True

    def margin(self, candidate: np.ndarray, rival: np.ndarray | None, random: np.ndarray) -> Margin:
        if self.score is None:
            return margin(candidate, rival, random)
        if self.tolerant:
            return margin(candidate, np.full(len(candidate), self.score), random)
        return surplus(candidate, self.score)


RANDOM_PLAY = Bar("better than random play", "random")


def standing_bars(registry: Registry, lineage: Lineage, simulator: str) -> list[Bar]:
    """What the name's own versions ask for. Damage to one of them never lowers that."""
    bars = []
    for version in registry.references(lineage, simulator):
        claim = f"no worse than version {version}"
        if _can_play(registry, lineage, version):
            model_id = str(lineage.published[version].model_id)
            bars.append(Bar(claim, model_id, rival=registry.path(lineage.name, version)))
        elif recorded := lineage.scores(simulator).get(version):
            claim += ", which is damaged, by its recorded score"
            bars.append(Bar(claim, f"recorded {recorded[0]}", score=recorded[0]))
        else:
            raise NoBar(
                f"Version {version} sets the bar, but is damaged and has no score in this "
                "simulator. Put its files back, or publish with --force to set a new bar."
            )
    return bars or [RANDOM_PLAY]


def asked_bars(
    registry: Registry,
    interface: Interface,
    conditions: Conditions,
    against: Against,
    min_score: float | None,
) -> list[Bar]:
    """The bars of `--min-score` and `--against`. One that cannot be played is bad input."""
    bars = []
    if min_score is not None:
        if not math.isfinite(min_score):
            raise BadInput(f"The minimum score must be a finite number, not {min_score}.")
        # Its own scores cannot show a collapse that they all missed. The second bar allows for it.
        minimum = f"the minimum of {min_score:,g}"
        bars += [
            Bar(f"at or above {minimum}", f"minimum {min_score}", score=min_score, tolerant=False),
            Bar(f"no worse than {minimum}", f"score {min_score}", score=min_score),
        ]
    for named in [against] if isinstance(against, str | Path | RulePolicy) else against:
        rival, label = _rival(registry, named, interface, conditions)
        manifest = verify_model(rival) if isinstance(rival, Path) else rival.manifest
        if differences := interface.conflicts(manifest.interface):
            raise BadInput(f"The model cannot be set against {label} ({'; '.join(differences)}).")
        bars.append(Bar(f"no worse than {label}", manifest.id, rival=rival))
    return bars


def _rival(
    registry: Registry, named: str | Path | RulePolicy, interface: Interface, conditions: Conditions
) -> tuple[Path | RulePolicy, str]:
    if isinstance(named, str) and is_rule(named):
        named = RulePolicy(named, interface, conditions)
    if isinstance(named, RulePolicy):
        return named, f"the rule {named.rule}"
    if isinstance(named, str) and (lineage := registry.read().lineage(named)).live:
        label = f"version {lineage.live} of {named}"
        if not registry.restore(lineage, lineage.live):
            raise BadInput(f"The model cannot be set against {label}, which is damaged.")
        return registry.path(named, lineage.live), label
    if not (folder := Path(named).expanduser().absolute()).is_dir():
        raise BadInput(
            f"There is nothing called {str(named)!r} to set the model against. Give a name that "
            "has a live version, a model's folder, or a rule as module:function."
        )
    return folder, f"the model {Manifest.read(folder).id} in {folder}"


def _can_play(registry: Registry, lineage: Lineage, version: int) -> bool:
    try:
        return registry.restore(lineage, version)
    except OSError as error:
        log.warning(f"Version {version} of {lineage.name} cannot be read: {error}")
        return False
