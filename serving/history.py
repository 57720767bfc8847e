"""What happened to each served name, and the state that follows from it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BeforeValidator, Field

from dqn_core.records import Record, Stored
from serving.contract import Interface

UNSCORED_REFERENCES = 3


def storable(text: Any) -> Any:
    """A command line or a path may hold bytes that are not UTF-8. They are spelt out."""
    return text.encode(errors="backslashreplace").decode() if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(storable)]


class Score(Record):
    """A player's episodes at the gate."""

    model_id: str
    seed: int
    games: int = Field(ge=1)
    mean: float
    simulator: str = ""
    """The fingerprint of the environment's code and arguments: empty for a built-in one."""


class Event(Record):
    """One line of the history."""

    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    name: str
    action: Literal["publish", "refuse", "rollback", "release", "lose"]
    version: int | None = None
    """The version that a publish, a rollback or a loss left live. With none, it is offline."""
    reason: Text
    model_id: str | None = None
    """The model that was published or refused."""
    interface: Interface | None = None
    checksum: str | None = None
    """Of the published files."""
    forced: bool = False
    estimated: bool = False
    """Whether the verdict rests on an estimate from logs, and not on episodes played."""
    trial: str | None = None
    """Stands for everything that decided a verdict on scores: the same trial ends the same way."""
    scores: tuple[Score, ...] = ()
    evidence: str | None = None
    """The folder, within the home, that holds the episodes behind the verdict."""
    lost: tuple[int, ...] = ()
    """The versions whose files were damaged, with no copy left."""


@dataclass
class Lineage:
    """One name's state."""

    name: str
    events: list[Event] = field(default_factory=list)
    published: dict[int, Event] = field(default_factory=dict)
    """Every version there has been, pruned ones too."""
    standing: list[int] = field(default_factory=list)
    """The versions that are neither withdrawn nor lost, oldest first. The last is live."""
    withdrawn: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    unmatched: set[int] = field(default_factory=set)
    """The standing versions lost since the last publish. Their scores still set the bar."""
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

    @property
    def simulator(self) -> str:
        """The one that the gate last played in."""
        return next(reversed(self.simulators()), "")

    def apply(self, event: Event) -> None:
        self.events.append(event)
        match event.action, event.version:
            case "publish", int(version):
                self.published[version] = event
                self.standing.append(version)
                self.unmatched.clear()
                self.why_live, self.refusals = event.reason, 0
            case "rollback", version:
                later = {one for one in [*self.standing, *self.unmatched] if one > (version or 0)}
                self.standing = [one for one in self.standing if one < (version or 0)]
                self.withdrawn |= later
                self.unmatched -= later
                if version:
                    self.standing.append(version)
                    for marked in (self.withdrawn, self.lost, self.unmatched):
                        marked.discard(version)
                self.why_live, self.held = event.reason, True
            case "lose", version:
                if version != self.live:
                    self.why_live = event.reason
                self.lost.update(event.lost)
                self.unmatched |= self.lost.intersection(self.standing)
                self.standing = [one for one in self.standing if one not in self.lost]
            case "release", _:
                self.held, self.refusals = False, 0
            case "refuse", _:
                self.refusals += 1

    def versions_of(self, model_id: str) -> list[int]:
        return [number for number, event in self.published.items() if event.model_id == model_id]

    def simulators(self) -> list[str]:
        """Those that the gate has played in. The most recent is last."""
        played = [score.simulator for event in self.events for score in event.scores]
        return list(dict.fromkeys(reversed(played)))[::-1]

    def scores(self, simulator: str) -> dict[int, tuple[float, int]]:
        """Each version's mean over its episodes at the gate in this simulator, and their number.

        A reference plays again at each verdict, so a lucky first score does not last.
        """
        by_model: dict[str | None, dict[int, Score]] = {}
        for event in self.events:
            for score in event.scores:
                if score.simulator == simulator:
                    by_model.setdefault(score.model_id, {})[score.seed] = score
        pooled = {}
        for version, event in self.published.items():
            if scores := by_model.get(event.model_id, {}).values():
                count = sum(score.games for score in scores)
                pooled[version] = sum(score.mean * score.games for score in scores) / count, count
        return pooled

    def latest_scores(self) -> dict[int, tuple[float, int]]:
        """Each version's `scores` in the most recent simulator that it played in."""
        return {key: one for each in self.simulators() for key, one in self.scores(each).items()}

    def references(self, on_disk: set[int], simulator: str) -> list[int]:
        """The versions that a candidate must be no worse than. As a rule it is one: the best.

        Scores from another simulator cannot be set beside this one's. So the best by those, the
        live version and the last few with no score at all count too, until they have played here.
        """
        kept = {one for one in self.standing if one in on_disk or one == self.live}
        newest_first = sorted(kept | self.unmatched, reverse=True)

        def best(scores: dict[int, tuple[float, int]]) -> int | None:
            ranked = [one for one in newest_first if one in scores]
            return max(ranked, key=scores.__getitem__, default=None)

        here, anywhere = self.scores(simulator), self.latest_scores()
        before = [self.scores(other) for other in self.simulators() if other != simulator][-1:]
        unscored = sorted(kept - anywhere.keys(), reverse=True)[:UNSCORED_REFERENCES]
        unknown = [one for one in [*map(best, before), self.live, *unscored] if one not in here]
        return [one for one in dict.fromkeys([best(here), *unknown]) if one]


class History(Stored):
    """registry.json."""

    serving_root: Text
    """The registry's folder, as TF Serving sees it."""
    events: tuple[Event, ...] = ()
    pending: Event | None = None

    def lineages(self) -> dict[str, Lineage]:
        lineages: dict[str, Lineage] = {}
        for event in self.events:
            if event.name not in lineages:
                lineages[event.name] = Lineage(event.name)
            lineages[event.name].apply(event)
        return lineages

    def lineage(self, name: str) -> Lineage:
        return self.lineages().get(name, Lineage(name))

    def pins(self) -> dict[str, int | None]:
        """The live version of each name that has had one."""
        return {name: one.live for name, one in self.lineages().items() if one.published}

    def after(self, *events: Event) -> Self:
        return self.model_copy(update={"events": self.events + events, "pending": None})
