"""Which runs a sweep means, and with which settings. Quick, and changes nothing."""

import json
import math
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import check_name
from dqn_core.progress import log
from dqn_core.records import digest, flatten
from pipeline.sweep.runs import Assignment, SweepRun
from pipeline.sweep.space import SearchRange, Space, combinations, default_space, read_space
from serving.contract import Conditions
from trainer import envs
from trainer.runs.capacity import needed_bytes
from trainer.runs.folder import Run
from trainer.runs.plan import Plan, plan
from trainer.settings import config
from trainer.settings.config import Changes
from trainer.settings.schema import Settings

MAX_RUNS = 10_000
COMBINATIONS_TRIED = 20  # before a value counts as one that never works


class SweepPlan:
    """Refuses a mistyped value. Whatever else keeps a trial from starting fails only its runs."""

    def __init__(
        self,
        config_file: Path | str | None,
        options: Mapping[str, Any],
        vary: Mapping[str, Any],
        *,
        home: Path,
        name: str | None,
        seeds: int,
        trials: int | None,
        actors: int | None,
    ) -> None:
        self._config_file, self._options = config_file, {**options, "home": home / "sweeps"}
        self._fixed = config.changes(self._options.pop("overrides", None) or {})
        self._plans: dict[str, Plan | DqnError] = {}
        self._actors = actors
        self.seeds, self.trials = seeds, trials

        typed = read_space(vary)
        self._check_request(typed)
        # The first combination that works stands for the sweep.
        first = self._first_working(typed)
        self.start = first.settings
        self.space: Space = {key: self._checked_values(key, typed) for key in typed}
        # Environments are what every trial is judged on, so no trial chooses one.
        self.envs = list(dict.fromkeys([self.start.env, *self.space.pop("env", [])]))
        self._given = dict(self.space)
        self._options["env"] = None  # from here on, each run names its own
        if trials:
            defaults = default_space(values_of(self.start)).items()
            self.space |= {k: v for k, v in defaults if k not in self.space | self._fixed}

        fixed = _what_is_learnt(self.start)
        shared = {key: fixed[key] for key in fixed if key not in self._given}
        unique = digest([shared, sorted(self._given), bool(trials)])[:8]
        default_name = f"{first.interface.default_name[:60]}-{unique}"
        # Stands for all that a search's draws and verdicts depend on.
        self.fingerprint = digest([unique, self.space, self.envs, _code(first)])[:8]
        self.id = check_name(default_name if name is None else name, "sweep's id")
        self.dir = home / "sweeps" / self.id

    def departures(self, drawn: Changes) -> Changes:
        """What a search's trial sets. Naming an unchanged setting can undo a preset's rule."""
        start = values_of(self.start)
        return {
            key: value for key, value in drawn.items() if key in self._given or value != start[key]
        }

    def grid(self) -> list[SweepRun]:
        trials = enumerate(combinations(self.space), start=1)
        return [run for trial, changes in trials for run in self.runs(trial, changes)]

    def runs(self, trial: int, changes: Changes, offsets: range | None = None) -> list[SweepRun]:
        """A trial on every environment, with the seeds that lie `offsets` past the first."""
        return [
            SweepRun(trial, changes, env, self.start.seed + offset)
            for offset in (range(self.seeds) if offsets is None else offsets)
            for env in self.envs
        ]

    def settings(self, changes: Changes, env: str) -> Settings:
        return self._plan(changes | {"env": env}).settings

    def assignment(self, run: SweepRun) -> Assignment:
        planned = self._plan(run.settings | {"env": run.env})
        settings = planned.settings.model_copy(update={"seed": run.seed})
        unique = digest([_what_is_learnt(settings), _code(planned)])[:8]
        folder = Run(self.dir, f"{planned.interface.default_name[:60]}-seed{run.seed}-{unique}")
        # A run that confirms the winner also plays episodes that had no part in the choice.
        confirms = run.seed >= self.start.seed + self.seeds
        conditions = self._scored_under(run.env)
        return Assignment(
            directory=str(Path.cwd()),
            home=str(self.dir),
            run_id=folder.id,
            settings=values_of(settings) | {"checkpoint.keep_replay": False},
            actors=self._actors,
            out=str(folder.dir / ("confirmation" if confirms else "evaluation")),
            episodes=self.start.evaluation.episodes,
            evaluation_seed=self.start.evaluation.seed + (1 if confirms else 0),
            conditions=conditions,
            parcels=[
                envs.pack(planned.interface, one) for one in (settings.conditions, conditions)
            ],
            memory_bytes=needed_bytes(planned),
        )

    def _scored_under(self, env: str) -> Conditions:
        """The same for every trial, whatever it trained under, or scores would not compare."""
        space: Space = {**self._given, "env": [env]}
        unvaried = {key: space[key] for key in space if not key.startswith("conditions.")}
        try:
            return self._first_working(unvaried).settings.conditions
        except DqnError:  # the environment cannot be made without an argument that varies
            return self._first_working(space).settings.conditions

    def _check_request(self, space: Space) -> None:
        named = {key for key, value in self._options.items() if value is not None}
        arguments = {f"{config.ENV_ARGS}.{name}" for name in self._options.get("env_args") or {}}
        for key, values in space.items():
            if key in {*self._fixed, *named, *arguments}:
                raise BadInput(f"The setting {key} is both set and varied.")
            if isinstance(values, SearchRange) and not self.trials:
                raise BadInput(f"A range of {key} is for a search. Add --trials N, or list values.")
        if not (space or self.trials or self.seeds > 1):
            raise BadInput("Say what to sweep: --vary KEY=A,B, --seeds N or --trials N.")
        grid = math.prod(len(values) for key, values in space.items() if key != "env")
        count = (self.trials or grid) * len(space.get("env", [None])) * self.seeds
        if count > MAX_RUNS:
            raise BadInput(f"That is {count:,} runs, and a sweep may have up to {MAX_RUNS:,}.")

    def _checked_values(self, key: str, space: Space) -> list[Any] | SearchRange:
        """The values as the settings spell them, each once."""
        values: list[Any] = []
        for value in space[key]:
            try:
                settings = self._first_working({**space, key: [value]}).settings
            except DqnError as error:
                settings = config.resolve({"env": self.start.env, key: value})
                log.warning("The runs with %s=%s will fail. %s", key, value, error)
            values.append(values_of(settings).get(key))
        if isinstance(space[key], SearchRange):
            return SearchRange(*values)
        return list({json.dumps(value): value for value in values}.values())

    def _first_working(self, space: Space) -> Plan:
        errors = []
        for changes in islice(combinations(space), COMBINATIONS_TRIED):
            try:
                return self._plan(changes)
            except DqnError as error:
                errors.append(error)
        raise errors[0]

    def _plan(self, changes: Changes) -> Plan:
        key = repr(sorted(changes.items()))
        if key not in self._plans:
            overrides = self._fixed | changes
            try:
                self._plans[key] = plan(self._config_file, overrides=overrides, **self._options)
            except DqnError as error:
                self._plans[key] = error
        planned = self._plans[key]
        if isinstance(planned, DqnError):
            raise planned
        if planned.log:
            raise BadInput("A sweep compares scores in a simulator, and takes no log.")
        return planned


def values_of(settings: Settings) -> Changes:
    return flatten(settings.model_dump(mode="json", exclude_none=True))


def _code(planned: Plan) -> str:
    """Runs that trained before a simulator was edited must not compete with later ones."""
    return envs.fingerprint(planned.interface, planned.settings.conditions)


def _what_is_learnt(settings: Settings) -> Changes:
    # Without the defaults, a setting added in a later release changes no id.
    others = {"evaluation", "checkpoint"}
    return flatten(settings.model_dump(mode="json", exclude=others, exclude_defaults=True))
