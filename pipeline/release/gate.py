"""May this model go live? It must load and answer, and be shown to play no worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from dqn_core.files import home_dir
from dqn_core.progress import Progress, log, silent
from pipeline.evaluation import RandomPolicy, evaluate
from pipeline.evaluation.stage import check_job
from pipeline.release.probe import Probe, Unfit
from pipeline.release.verdict import Verdict, judge, looks
from serving.contract import TODAY, Manifest
from serving.history import Event, Lineage, Score
from serving.registry import Change, Overtaken, Registry, check_model_name

EPISODES = 100
# The exit status of a command whose model was refused.
REFUSED = 3


@dataclass(frozen=True)
class Publication(Change):
    refused: bool = False
    forced: bool = False


def publish(
    model_dir: Path | str,
    *,
    home: Path | str | None = None,
    name: str | None = None,
    episodes: int = EPISODES,
    force: bool = False,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    progress: Progress = silent,
) -> Publication:
    """Make a model the live version of `name`, if the gate lets it. A refusal is returned.

    `episodes` is the most games a side. `force` overrides the verdict on the score, and no other.
    """
    model_dir = Path(model_dir).expanduser()
    interface = Manifest.read(model_dir).interface
    name = check_model_name(interface.default_name if name is None else name)
    episodes, *_ = check_job(episodes, 0, workers, beam_args)
    if episodes < 2 and not force:
        raise BadInput("The gate needs at least 2 episodes for a confidence bound.")
    registry = Registry(home_dir(home))
    with registry.candidate(model_dir) as candidate:
        manifest = Manifest.read(candidate)
        gate = _Gate(registry, candidate, manifest, episodes, force, workers, beam_args, progress)
        while True:
            try:
                return gate.decide(registry.read().lineage(name))
            except Overtaken:
                log.info(f"{name} changed while the model was judged. Judging it again.")


@dataclass(frozen=True)
class _Gate:
    registry: Registry
    candidate: Path
    manifest: Manifest
    episodes: int
    force: bool
    workers: int | None
    beam_args: Sequence[str]
    progress: Progress

    def decide(self, lineage: Lineage) -> Publication:
        """The cheap questions come first. No lock is held until there is something to record."""
        for version in lineage.versions_of(self.manifest.id):
            if version in lineage.standing and self.registry.is_intact(lineage, version):
                reason = f"This model is already version {version}."
                return Publication(lineage.name, lineage.live, False, reason)
        if objection := self._objection(lineage):
            return self._refuse(lineage, objection)

        best = None if self.force else self.registry.best(lineage)
        rival = lineage.published[best].model_id if best else "random"
        # The seeds are new for each pair of models, and a retry cannot roll for better ones.
        seed = int(sha256(f"{self.manifest.id} {rival}".encode()).hexdigest()[:7], 16)
        trial = None if self.force else f"{self.manifest.id}/{rival}/{self.episodes}"
        for event in lineage.events:
            if trial and event.trial == trial and event.action == "refuse":
                return self._refuse(lineage, event.reason, trial=trial)

        try:
            # The games have processes of their own, so they need not wait for the probe.
            with Probe(self.candidate) as probe:
                if self.force:
                    score = self._score(probe, seed)
                else:
                    reference = self.registry.path(lineage.name, best) if best else None
                    verdict = self._compare(probe, reference, seed)
        except Unfit as fault:
            return self._refuse(lineage, f"It cannot be served. {fault}")

        if self.force:
            reason = f"Forced, without a comparison: {score.mean:,.2f} over {score.games} games."
            return self._commit(lineage, reason, scores=[score], forced=True)
        means = {self.manifest.id: verdict.candidate, rival: verdict.reference}
        scores = [
            Score(model_id=model_id, seed=seed, games=verdict.games, mean=mean)
            for model_id, mean in means.items()
        ]
        conclude = self._commit if verdict.passed else self._refuse
        return conclude(lineage, _explain(verdict, best), scores=scores, trial=trial)

    def _objection(self, lineage: Lineage) -> str | None:
        name, interface = lineage.name, self.manifest.interface
        if lineage.held:
            return f"A rollback holds {name}. Nothing goes live until: dqn release {name}"
        for version in lineage.withdrawn.intersection(lineage.versions_of(self.manifest.id)):
            return f"This model is version {version}, which a rollback withdrew."
        if differences := interface.conflicts(lineage.interface or interface):
            return (
                f"Its interface is not the live version's ({'; '.join(differences)}). "
                "Publish it under another name."
            )
        return None

    def _compare(self, probe: Probe, reference: Path | None, seed: int) -> Verdict:
        """Play until there is a verdict. Without a reference, random play stands in for it."""
        random = RandomPolicy(self.manifest.interface)
        pair: list[Path | RandomPolicy] = [self.candidate, reference or random]
        first, *later = looks(self.episodes)
        ours, theirs, chance = self._play(probe, [*pair, random], first, seed)
        while not (verdict := judge(ours, theirs, float(chance.mean()), last=not later)):
            ours, theirs = self._play(probe, pair, later.pop(0), seed)
            # Beside a reference, random play only scales the tolerance: its first games will do.
            chance = chance if reference else theirs
        return verdict

    def _score(self, probe: Probe, seed: int) -> Score:
        """A forced model needs no verdict, only a score by which to rank it as a reference."""
        games = looks(self.episodes)[0]
        [scores] = self._play(probe, [self.candidate], games, seed)
        return Score(model_id=self.manifest.id, seed=seed, games=games, mean=scores.mean())

    def _play(
        self, probe: Probe, players: Sequence[Path | RandomPolicy], games: int, seed: int
    ) -> list[np.ndarray]:
        """Each player's scores. No game is played twice, in this call or a later one."""

        def progress(done: int, total: int, detail: str) -> None:
            probe.passed()
            self.progress(done, total, detail)

        evaluations = evaluate(
            players,
            out=self.candidate.with_name("games"),
            episodes=games,
            seed=seed,
            conditions=TODAY.on(self.manifest.interface),
            workers=self.workers,
            beam_args=self.beam_args,
            progress=progress,
        )
        return [evaluation.scores for evaluation in evaluations]

    def _commit(self, lineage: Lineage, reason: str, **details: Any) -> Publication:
        change = self.registry.commit(self.candidate, lineage, reason=reason, **details)
        return Publication(**vars(change), forced=self.force)

    def _refuse(self, lineage: Lineage, reason: str, **details: Any) -> Publication:
        event = Event(
            name=lineage.name, action="refuse", reason=reason, model_id=self.manifest.id, **details
        )
        return Publication(lineage.name, self.registry.note(event), False, reason, refused=True)


def _explain(verdict: Verdict, reference: int | None) -> str:
    if reference:
        claim = f"no worse than version {reference}"
        rivals = f"{verdict.reference:,.2f} (random play: {verdict.random:,.2f})"
    else:
        claim, rivals = "better than random play", f"{verdict.reference:,.2f}"
    return (
        f"{'Shown' if verdict.passed else 'Not shown'} to be {claim}: {verdict.candidate:,.2f} "
        f"against {rivals} over {verdict.games} games. The 95% lower bound of the difference is "
        f"{verdict.lower_bound:,.3f}, and must be above {verdict.threshold:,.3f}."
    )
