"""The parts of a run, built from its plan and handed to one another."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import numpy as np

from dqn_core.progress import log
from dqn_core.resources import cores
from serving.contract import Conditions
from trainer import envs
from trainer.dqn.learner import Learner
from trainer.dqn.loop import Loop
from trainer.dqn.player import NetworkPlayer
from trainer.dqn.validation import Validator
from trainer.envs.batch import SEED_LIMIT
from trainer.experience import logged
from trainer.experience.acting import Acting
from trainer.experience.replay import Replay
from trainer.experience.source import Source
from trainer.networks.q_network import QNetwork
from trainer.runs import checkpoint
from trainer.runs.checkpoint import Checkpoint, Checkpoints
from trainer.runs.folder import Run
from trainer.runs.plan import Plan


class Parts:
    def __init__(self, plan: Plan) -> None:
        self._plan, settings = plan, plan.settings
        self._rng = np.random.default_rng(settings.seed)
        self._seed = int(self._rng.integers(SEED_LIMIT))
        self._open = ExitStack()
        self._batches: list[envs.Environments] = []

        online = self._network()
        self.learner = Learner(online, self._network(), self._network(), settings)
        self.replay = Replay(plan.layout, settings, plan.logged_slots)
        self.loop = Loop(self.replay, self.learner, settings, self._rng)
        # Validation comes between rounds, so it can borrow the copy that acts beside the learner.
        spare = cache(lambda: NetworkPlayer(self._network(), follows=online))
        self.player = spare() if settings.acting.rollout > 1 else NetworkPlayer(online)
        episodes = settings.validation.episodes
        arena = cache(lambda: self._environments(settings.conditions, episodes, cores()))
        self.validator = Validator(settings, spare, arena)

    @contextmanager
    def source(self) -> Iterator[Source]:
        """Where experience comes from. Every environment is closed after it."""
        settings = self._plan.settings
        with self._open:
            acting = self._acting() if settings.simulated else None
            if acting and not self._plan.log:
                yield acting
            else:
                yield logged.LogFirst(acting, settings.data.steps)

    def hurry(self) -> None:
        """Wait only briefly for an environment from now on, since it may hang."""
        for environments in self._batches:
            environments.hurry()

    def fill_from_log(self) -> None:
        if self._plan.log:
            logged.fill(self.replay, self._plan.log.training(), self.player.to_states)

    def save(self, checkpoints: Checkpoints) -> None:
        arrays = self.learner.get_state() | self.validator.get_state()
        checkpoints.save(self.loop.get_state(), arrays, self.replay)

    def restore(self, source: Run, stored: Checkpoint) -> bool:
        """Go on from a checkpoint of this run or its parent. Says whether its replay came too."""
        saved, arrays = stored
        inherited = source.id != self._plan.run.id
        self.loop.set_state(saved.model_dump())
        self.learner.set_state(arrays)
        self.validator.set_state(arrays)
        # A new run has a log of its own, which may hold all that its parent's did.
        if self._plan.log and (inherited or not source.replay.exists()):
            self.fill_from_log()
            return False
        if source.replay.exists():
            self.replay.set_state(arrays, checkpoint.readable_chunks(source, saved.chunks))
        warmup = self._plan.settings.replay.warmup_steps
        if len(self.replay.rewards()) < min(warmup, saved.step) // 2:
            log.warning(f"The replay of {source.id} was dropped or lost, so it warms up again.")
            self.loop.warm_up_again()
        if not self.replay.ready:
            self.fill_from_log()
        return source.replay.exists()

    def _acting(self) -> Acting:
        settings = self._plan.settings
        max_frames = settings.acting.max_frames or settings.conditions.max_frames
        conditions = settings.conditions.model_copy(update={"max_frames": max_frames})
        # Emulators on every core would hold up the update that runs beside them.
        environments = self._environments(conditions, settings.emulators, max(cores() - 1, 1))
        return self._open.enter_context(
            closing(Acting(environments, self.player, settings, self._rng))
        )

    def _network(self) -> QNetwork:
        return QNetwork(self._plan.layout, self._plan.settings.network, self._seed)

    def _environments(self, conditions: Conditions, count: int, threads: int) -> envs.Environments:
        plan = self._plan
        made = envs.make_environments(
            plan.interface, conditions, count, threads, plan.actors, plan.cluster
        )
        self._batches.append(self._open.enter_context(made))
        return made
