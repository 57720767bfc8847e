"""The time that the defaults need for a task's score, beside Stable-Baselines3's zoo.

Ours is that of the training loop with `--target-score`, and counts only if 100 fresh episodes then
have the score. The peer's is for its whole recipe, from its speed over 2,048 steps. `--quick` has
CartPole alone.
"""

from collections.abc import Iterator

from benchmarks.common import ROOT, Figure, peer_python, run_json
from benchmarks.control import AIMS, SEEDS, trained

IN_THE_ZOO = list(AIMS)[:4]


def measure(quick: bool) -> Iterator[Figure]:
    for env in IN_THE_ZOO[: 1 if quick else None]:
        theirs = run_json(peer_python("sb3"), ROOT / "benchmarks/peers/sb3_control.py", env, 2048)
        score, seconds = trained(env, SEEDS[0], f"--target-score={AIMS[env]}")
        yield Figure(f"{env}, stopped at its target", score, "points", limit=AIMS[env])
        if score >= AIMS[env]:
            yield Figure(f"{env}, time", seconds, "s", theirs, "the zoo's recipe", 0.5, False)
