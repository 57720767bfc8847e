"""Atari for evaluation. ALE's own batch would load its ROM again for each episode's seed."""

from itertools import compress

import numpy as np

from trainer.envs.console import AtariGames


class Consoles(AtariGames):
    """They show whole stacks of frames, and one that has no episode left can be dropped."""

    def keep(self, which: np.ndarray) -> None:
        self._games = list(compress(self._games, which))
        self._seeders = list(compress(self._seeders, which))
        self._observations, self.count = self._observations[which], len(self._games)

    def _shown(self) -> np.ndarray:
        return self._observations
