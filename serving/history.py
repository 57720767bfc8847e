"""What happened to each served name, and the state that follows from it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, Field

from dqn_core.records import Record
from serving.contract import Interface


class Score(Record):
    """A model's games before the gate."""

    model_id: str
    seed: int
    games: int = Field(ge=1)
    mean: float


class Event(Record):
    """One line of the history."""

    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    name: str
    action: Literal["publish", "refuse", "rollback", "release"]
    version: int | None = None
    """The version that a publish or a rollback made live. A rollback to none goes offline."""
    reason: str
    model_id: str | None = None
    """The model that was published or refused."""
    interface: Interface | None = None
    checksum: str | None = None
    """Of the published files."""
    forced: bool = False
    trial: str | None = None
    """Stands for everything that decided a verdict on scores: the same trial ends the same way."""
    scores: tuple[Score, ...] = ()


@dataclass
class Lineage:
    """One name's state."""

    name: str
    events: list[Event] = field(default_factory=list)
    published: dict[int, Event] = field(default_factory=dict)
    """Every version there has been, pruned ones too."""
    standing: list[int] = field(default_factory=list)
    """The versions that are not withdrawn, oldest first. The last is live."""
    withdrawn: set[int] = field(default_factory=set)
    why_live: str = "Nothing has been published."
    held: bool = False
    refusals: int = 0
    """In a row, since the last publish or release."""

    @property
    def live(self) -> int | None:
        return self.standing[-1] if self.standing else None

    @property
    def interface(self) -> Interface | None:
        """The live version's."""
        return self.published[self.live].interface if self.live else None

    def apply(self, event: Event) -> None:
        self.events.append(event)
        match event.action, event.version:
            case "publish", int(version):
                self.published[version] = event
                self.standing.append(version)
                self.why_live, self.refusals = event.reason, 0
            case "rollback", version:
                while self.standing and self.standing[-1] > (version or 0):
                    self.withdrawn.add(self.standing.pop())
                if version in self.withdrawn:
                    self.withdrawn.remove(version)
                    self.standing.append(version)
                self.why_live, self.held = event.reason, True
            case "release", _:
                self.held, self.refusals = False, 0
            case "refuse", _:
                self.refusals += 1

    def versions_of(self, model_id: str) -> list[int]:
        return [number for number, event in self.published.items() if event.model_id == model_id]

    def scores(self) -> dict[int, tuple[float, int]]:
        """Each version's mean over every game that it has played at the gate, and their number.

        A reference plays again at each verdict, so a lucky first score does not last.
        """
        by_model: dict[str | None, dict[int, Score]] = {}
        for event in self.events:
            for score in event.scores:
                by_model.setdefault(score.model_id, {})[score.seed] = score
        pooled = {}
        for version, event in self.published.items():
            if scores := by_model.get(event.model_id, {}).values():
                games = sum(score.games for score in scores)
                pooled[version] = sum(score.mean * score.games for score in scores) / games, games
        return pooled
