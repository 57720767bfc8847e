"""May this model go live? It must load and answer, and be shown to play no worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import home_dir
from dqn_core.progress import Progress, log, silent
from dqn_core.records import digest
from pipeline.evaluation import RandomPolicy, evaluate
from pipeline.evaluation.plan import Model
from pipeline.evaluation.stage import check_job
from pipeline.release.bars import RANDOM_PLAY, Against, Bar, NoBar, asked_bars, standing_bars
from pipeline.release.evidence import evidence_folder
from pipeline.release.probe import Probe, Unfit
from pipeline.release.trial import Trial, Verdict
from serving.contract import TODAY, Conditions, Interface, Manifest
from serving.history import Event, Lineage, Score
from serving.registry import Change, Overtaken, Registry, check_model_name
from trainer import envs

if TYPE_CHECKING:
    from pipeline.estimation import LogEstimate

# The default budget: the most episodes that a side plays. It tells an equal model from one that is
# worse by the tolerance even when scores have heavy tails and vary by 40% of the lead.
BUDGET = 5000
# A model that takes longer than this to be told from random play is of no use.
FIRST_BUDGET = 400
# The exit status of a command whose model was refused.
REFUSED = 3


@dataclass(frozen=True)
class Publication(Change):
    refused: bool = False
    forced: bool = False

    def __str__(self) -> str:
        if not self.refused:
            return super().__str__()
        kept = f"Version {self.version} stays" if self.version else "No version is"
        return f"{self.reason} {kept} live as {self.name}."


def publish(
    model_dir: Path | str,
    *,
    home: Path | str | None = None,
    name: str | None = None,
    episodes: int | None = None,
    against: Against = (),
    min_score: float | None = None,
    estimate: LogEstimate | None = None,
    model_id: str | None = None,
    force: bool = False,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    progress: Progress = silent,
) -> Publication:
    """Make a model the live version of `name`, if the gate lets it. A refusal is returned.

    `episodes` is the most that a side plays. `against` and `min_score` add bars to the name's own.
    An `estimate` from logs takes the place of play. With `model_id`, no other model is published.
    `force` overrides the verdict on the score, and no other.
    """
    model_dir, home = Path(model_dir).expanduser(), home_dir(home)
    manifest = Manifest.read(model_dir)
    if force and (against or min_score is not None or estimate):
        raise BadInput("--force compares nothing, so it takes no --against, --min-score or --data.")
    terms = Terms.of(
        home,
        manifest.interface,
        manifest.conditions,
        name=name,
        episodes=episodes,
        against=against,
        min_score=min_score,
        from_logs=estimate is not None,
        force=force,
        workers=workers,
        beam_args=beam_args,
    )
    registry = Registry(home)
    with registry.candidate(model_dir) as candidate:
        found = Manifest.read(candidate).id
        for expected in (manifest.id, model_id, estimate and estimate.model_id):
            if expected and expected != found:
                raise DqnError(
                    f"{model_dir} now holds the model {found}, and not {expected}, which was "
                    "evaluated. Nothing was published. The same command continues the work."
                )
        gate = _Gate(registry, candidate, manifest, terms, estimate, progress)
        while True:
            try:
                return gate.decide(registry.read().lineage(terms.name))
            except Overtaken:
                log.info(f"{terms.name} changed while the model was judged. Judging it again.")


@dataclass(frozen=True)
class Terms:
    """How a model is to be judged. They can be checked before the model exists."""

    name: str
    conditions: Conditions
    budget: int | None
    bars: list[Bar]
    """Beside those that the name's own versions set."""
    force: bool
    workers: int | None
    beam_args: Sequence[str]

    @classmethod
    def of(
        cls,
        home: Path,
        interface: Interface,
        trained_under: Conditions,
        *,
        name: str | None,
        episodes: int | None,
        against: Against,
        min_score: float | None,
        from_logs: bool,
        workers: int | None,
        beam_args: Sequence[str],
        force: bool = False,
    ) -> Terms:
        name = check_model_name(interface.default_name if name is None else name)
        budget, *_ = check_job(BUDGET if episodes is None else episodes, 0, workers, beam_args)
        if budget < 2 and not force:
            raise BadInput("The gate needs at least 2 episodes for a confidence bound.")
        if from_logs and against:
            raise BadInput("--against needs a simulator. A log has only the logged policy's score.")
        conditions = TODAY.on(interface).model_copy(update={"env_args": trained_under.env_args})
        bars = asked_bars(Registry(home), interface, conditions, against, min_score)
        asked = None if episodes is None else budget
        return cls(name, conditions, asked, bars, force, workers, beam_args)


@dataclass(frozen=True)
class _Gate:
    registry: Registry
    candidate: Path
    manifest: Manifest
    terms: Terms
    estimate: LogEstimate | None
    progress: Progress

    def decide(self, lineage: Lineage) -> Publication:
        """The cheap questions come first. No lock is held until there is something to record."""
        for version in lineage.versions_of(self.manifest.id):
            if version in lineage.standing and self._is_kept(lineage, version):
                reason = f"This model is already version {version}."
                return Publication(lineage.name, lineage.live, False, reason)
        if objection := self._objection(lineage):
            return self._refuse(lineage, objection)
        try:
            if self.estimate:
                verdict, details = self._by_estimate(self.estimate)
            elif self._has_simulator():
                verdict, details = self._by_play(lineage)
            else:
                verdict, details = self._unplayed(), {}
        except NoBar as fault:
            return self._refuse(lineage, str(fault))
        except Unfit as fault:
            return self._refuse(lineage, f"It cannot be served. {fault}")
        if not verdict.passed:
            return self._refuse(lineage, verdict.reason, **details)
        forced = self.terms.force
        details |= {"reason": verdict.reason, "forced": forced}
        change = self.registry.commit(self.candidate, lineage, **details)
        return Publication(**vars(change), forced=forced)

    def _is_kept(self, lineage: Lineage, version: int) -> bool:
        """A pruned version can be published anew. A damaged one is restored if it can be."""
        on_disk = version in self.registry.on_disk(lineage.name)
        return on_disk and self.registry.restore(lineage, version)

    def _objection(self, lineage: Lineage) -> str | None:
        name, interface = lineage.name, self.manifest.interface
        if lineage.held:
            return f"A rollback holds {name}. Nothing goes live until `dqn release {name}`."
        for version in lineage.withdrawn.intersection(lineage.versions_of(self.manifest.id)):
            return f"This model is version {version}, which a rollback withdrew."
        if differences := interface.conflicts(lineage.interface or interface):
            return (
                f"Its interface is not the live version's ({'; '.join(differences)}). "
                "Publish it under another name."
            )
        return None

    def _by_estimate(self, estimate: LogEstimate) -> tuple[Verdict, dict[str, Any]]:
        """The estimate goes into the history as words, and never as a score that ranks versions."""
        passed, reason = estimate.passed, estimate.reason
        for bar in self.terms.bars:
            if passed and estimate.ci95 and bar.score is not None and estimate.ci95[0] < bar.score:
                passed, low = False, estimate.ci95[0]
                reason = f"Not shown to be {bar.claim}: the estimate from logs may be {low:,.2f}."
        if passed:
            self._probe()
        return Verdict(passed, reason), {"estimated": True}

    def _probe(self) -> None:
        with Probe(self.candidate):
            pass

    def _has_simulator(self) -> bool:
        """A model that learnt from a log may name an environment that does not exist."""
        try:
            return self._simulator is not None
        except BadInput:
            if (self.manifest.settings.get("data") or {}).get("path"):
                return False
            raise

    def _unplayed(self) -> Verdict:
        if not self.terms.force:
            raise BadInput("This model learnt from a log and has no simulator. Give --data LOG.")
        self._probe()
        return Verdict(True, "Forced, without a comparison or a simulator to play in.")

    def _by_play(self, lineage: Lineage) -> tuple[Verdict, dict[str, Any]]:
        terms, model_id = self.terms, self.manifest.id
        standing = [] if terms.force else standing_bars(self.registry, lineage, self._simulator)
        bars = [*standing, *terms.bars]
        budget = terms.budget or (FIRST_BUDGET if bars == [RANDOM_PLAY] else BUDGET)
        # The seeds are new for each pair of models, and a retry cannot roll for better ones.
        seed = int(digest([model_id, [bar.id for bar in standing[:1]]])[:7], 16)
        key = digest([model_id, [bar.id for bar in bars], budget, self._simulator])
        evidence = evidence_folder(lineage.name, key)
        details: dict[str, Any] = {"trial": key, "evidence": evidence}
        for event in lineage.events:
            if event.trial == key and event.action == "refuse":
                return Verdict(False, event.reason.removeprefix("Refused. ")), details

        # The episodes have processes of their own, so they need not wait for the probe.
        with Probe(self.candidate) as probe:
            play = partial(self._play, probe, self.registry.dir.parent / evidence, seed)
            random = RandomPolicy(self.manifest.interface, terms.conditions)
            trial = Trial(play, model_id, self.candidate, random)
            if terms.force:
                verdict = Verdict(True, f"Forced, without a comparison: {trial.rank(budget)}.")
            else:
                verdict = trial.judge(bars, budget)
        details["scores"] = [
            Score(
                model_id=player,
                seed=seed,
                games=len(scores),
                mean=scores.mean(),
                simulator=self._simulator,
            )
            for player, scores in trial.scores.items()
        ]
        return verdict, details

    @cached_property
    def _simulator(self) -> str:
        return envs.fingerprint(self.manifest.interface, self.terms.conditions)

    def _play(
        self, probe: Probe, out: Path, seed: int, players: Sequence[Model], episodes: int
    ) -> list[np.ndarray]:
        def progress(done: int, total: int, detail: str) -> None:
            probe.passed()
            self.progress(done, total, detail)

        evaluations = evaluate(
            # Several players get a folder each. So does a lone one that is named twice.
            players if len(players) > 1 else [*players, *players],
            out=out,
            episodes=episodes,
            seed=seed,
            conditions=self.terms.conditions,
            workers=self.terms.workers,
            beam_args=self.terms.beam_args,
            progress=progress,
        )
        return [evaluation.scores for evaluation in evaluations[: len(players)]]

    def _refuse(self, lineage: Lineage, reason: str, **details: Any) -> Publication:
        details |= {"reason": f"Refused. {reason}", "model_id": self.manifest.id}
        event = Event(name=lineage.name, action="refuse", **details)
        return Publication(
            lineage.name, self.registry.note(event), False, event.reason, refused=True
        )
