"""A search: Optuna suggests each trial, and one that falls behind the median is stopped early."""

import json
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from dqn_core.errors import Damaged
from dqn_core.files import write_whole
from dqn_core.progress import log
from dqn_core.records import Stored, digest
from pipeline.sweep.plan import SweepPlan, values_of
from pipeline.sweep.runs import Milestone, SweepRun, merits
from pipeline.sweep.space import SearchRange
from trainer.settings.config import Changes

if TYPE_CHECKING:
    import optuna

RANDOM_TRIALS = 8  # before the sampler follows its model
FINISHED_BEFORE_STOPPING = 3
MILESTONES = (0.25, 0.5)  # as shares of a run's steps
DRAWS = 50  # before a small space counts as used up


class StoredTrial(Stored):
    """trials/*.json: what cannot be read back from the trial's runs."""

    settings: Changes
    stopped_at: Milestone | None = None


class Search:
    """A trial's first run is its pilot. Its other seeds and environments wait for that to pass."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        self._pilots: list[SweepRun] = []
        self.runs: list[SweepRun] = []
        self._stored = {n: self._read(n) for n in range(1, (plan.trials or 0) + 1)}
        # Stored trials come first, so that new ones are suggested in their light.
        self._to_come = sorted(self._stored, key=lambda number: self._stored[number] is None)

    @property
    def trials_to_come(self) -> int:
        return len(self._to_come)

    def next_pilot(self) -> SweepRun | None:
        while self._to_come:
            number = self._to_come.pop(0)
            trial = self._stored[number] or self._new_trial(number)
            if trial is None:
                log.info("Every combination in the space has been tried.")
                self._to_come.clear()
                break
            pilot = self._plan.runs(number, trial.settings)[0]
            self._pilots.append(pilot)
            self.runs.append(pilot)
            if not trial.stopped_at:
                return pilot
            pilot.stop(trial.stopped_at)
        return None

    def after(self, run: SweepRun) -> list[SweepRun]:
        """Note how a run ended, and return the runs that waited for it."""
        if run.stopped_at:
            trial = StoredTrial(settings=run.settings, stopped_at=run.stopped_at)
            write_whole(self._file(run.trial), trial.dump(indent=2))
        if run.status != "finished" or run not in self._pilots:
            return []
        others = self._plan.runs(run.trial, run.settings)[1:]
        self.runs += others
        return others

    def bars(self, run: SweepRun, steps: int) -> list[Milestone]:
        """The median stopping rule: what finished pilots had scored by each milestone."""
        if run not in self._pilots:
            return []
        curves = [pilot.evaluation.details.curve for pilot in self._pilots if pilot.evaluation]
        bars = []
        for step in (round(share * steps) for share in MILESTONES):
            reached = (next((p.score for p in curve if p.step >= step), None) for curve in curves)
            scores = [score for score in reached if score is not None]
            if len(scores) >= FINISHED_BEFORE_STOPPING:
                bars.append(Milestone(step=step, score=median(scores)))
        return bars

    def _file(self, number: int) -> Path:
        return self._plan.dir / "trials" / f"{self._plan.fingerprint}-{number:05d}.json"

    def _read(self, number: int) -> StoredTrial | None:
        file = self._file(number)
        try:
            return StoredTrial.parse(file.read_bytes(), str(file))
        except FileNotFoundError:
            return None
        except Damaged as error:
            log.warning("%s. That trial is drawn again.", str(error).rstrip("."))
            return None

    def _new_trial(self, number: int) -> StoredTrial | None:
        from optuna.samplers import RandomSampler

        plan, study = self._plan, self._study(number)
        distributions = self._distributions()
        tried = [pilot.settings for pilot in self._pilots]
        for draw in range(DRAWS):
            drawn = study.ask(distributions).params
            settings = plan.departures(
                {key: _setting(drawn[key], plan.space[key]) for key in drawn}
            )
            if settings not in tried:
                trial = StoredTrial(settings=settings)
                write_whole(self._file(number), trial.dump(indent=2))
                return trial
            study.sampler = RandomSampler(seed=number * DRAWS + draw)
        return None

    def _study(self, number: int) -> optuna.Study:
        """Built anew for each trial, because merits are relative and change as runs finish."""
        import optuna
        from optuna.trial import TrialState, create_trial

        plan = self._plan
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = int(digest([plan.start.seed, number])[:8], 16)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        distributions, merit = self._distributions(), merits(self.runs)
        for pilot in self._pilots:
            if pilot.status == "waiting":
                outcome: dict[str, Any] = {"state": TrialState.RUNNING}
            elif pilot.status == "finished":
                outcome = {"value": merit[pilot.trial]}
            else:  # a failure also counts as a poor trial, or the sampler would go back there
                reached = {at.step: at.score for at in [pilot.stopped_at] if at}
                outcome = {"state": TrialState.PRUNED, "intermediate_values": reached}
            params = self._params(pilot.settings)
            study.add_trial(create_trial(params=params, distributions=distributions, **outcome))
        if number == 1:  # the settings as given, for the others to beat
            study.enqueue_trial(self._params({}))
        return study

    def _distributions(self) -> dict[str, Any]:
        from optuna import distributions

        def of(values: list[Any] | SearchRange) -> Any:
            if not isinstance(values, SearchRange):
                return distributions.CategoricalDistribution([*map(json.dumps, values)])
            low, high = values
            wide = low > 0 and high >= 4 * low
            if isinstance(low, int) and isinstance(high, int):
                return distributions.IntDistribution(low, high, log=wide)
            return distributions.FloatDistribution(low, high, log=wide)

        return {key: of(values) for key, values in self._plan.space.items()}

    def _params(self, settings: Changes) -> dict[str, Any]:
        """Optuna's choices must be scalars, and a setting may be a list, so they are JSON."""
        values = values_of(self._plan.start) | settings
        return {
            key: values[key] if isinstance(allowed, SearchRange) else json.dumps(values[key])
            for key, allowed in self._plan.space.items()
        }


def _setting(drawn: Any, values: list[Any] | SearchRange) -> Any:
    if not isinstance(values, SearchRange):
        return json.loads(drawn)
    if isinstance(drawn, int):
        return drawn
    return min(max(float(f"{drawn:.4g}"), values.low), values.high)
