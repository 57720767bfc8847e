"""How much do replay and fixed targets help DQN?"""

import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dqn_core.errors import BadInput
from pipeline.evaluation import MAX_EPISODES, RandomPolicy, evaluate
from pipeline.report import words
from pipeline.studies.findings import Findings, Rows, Section, Setup, lines, select
from serving.contract import CURVE_FILE, Manifest
from trainer import envs
from trainer.envs.names import CATCH
from trainer.runs.plan import plan
from trainer.runs.training import train

RUNS = 3
SWITCHES = ("replay.enabled", "learning.target_network")
# Each variant's switches, and its score on Breakout in Mnih et al. 2015.
VARIANTS = {
    "Replay and fixed targets": ((True, True), 316.8),
    "Replay only": ((True, False), 240.7),
    "Fixed targets only": ((False, True), 10.2),
    "Neither": ((False, False), 3.2),
}
# Plain one-step DQN, sized for Catch. The `fast` preset has other means of keeping stable.
SMALL_DQN: dict[str, Any] = {
    "network.convolutions": [],
    "network.hidden": [64],
    "optimizer.name": "adam",
    "optimizer.epsilon": 1e-5,
    "optimizer.learning_rate": 5e-3,
    "learning.target_period": 200,
    "learning.update_period": 8,
    "replay.warmup_steps": 500,
    "replay.capacity": 10_000,
    "exploration.decay_steps": 2000,
}
SMALL_STEPS = 8000
CURVE_POINTS = 20


def run(
    setup: Setup,
    env: str = "catch",
    preset: str | None = None,
    steps: int | None = None,
    episodes: int = 100,
    overrides: Mapping[str, Any] | None = None,
) -> Findings:
    overrides = dict(overrides or {})
    if fixed := overrides.keys() & {*SWITCHES, "seed"}:
        raise BadInput(f"The study sets {' and '.join(sorted(fixed))} itself.")
    if not 1 <= episodes <= MAX_EPISODES:
        raise BadInput(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}.")
    if envs.canonical_name(env) == CATCH and preset is None:
        preset, overrides = "nature2015", SMALL_DQN | overrides
        steps = overrides.get("steps", SMALL_STEPS) if steps is None else steps
    # The runs live in the study's folder, so the same command resumes them.
    jobs: dict[tuple[str, int], dict[str, Any]] = {
        (variant, seed): {"home": setup.out, "env": env, "preset": preset, "steps": steps}
        | {"seed": seed, "overrides": _switched(overrides, variant)}
        for variant, seed in itertools.product(VARIANTS, setup.seeds)
    }
    for options in jobs.values():
        plan(**options)  # refuses bad settings before any training
    models = []
    for index, ((variant, _), options) in enumerate(jobs.items()):

        def progress(done: int, total: int, _: str, at: int = index, name: str = variant) -> None:
            setup.progress(at, len(jobs), f"{name}, step {done:,} of {total:,}")

        models.append(train(progress=progress, **options).model_dir)
    manifest = Manifest.read(models[0])
    *played, random = evaluate(
        [*models, RandomPolicy(manifest.interface)],
        out=setup.out / "evaluations",
        episodes=episodes,
        seed=setup.seed,
        conditions=manifest.conditions,
    )
    scores: Rows = [
        {"variant": variant, "seed": seed, "score": evaluation.mean}
        for (variant, seed), evaluation in zip(jobs, played, strict=True)
    ]
    curves = _curves(dict(zip(jobs, models, strict=True)), manifest.training.steps)
    table = [_summarise(variant, scores) for variant in VARIANTS]
    name = words.environment_name(manifest.interface)
    summary = (
        f"On {name}, after {manifest.training.steps:,} steps, DQN scores {table[0]['Mean']:.2f} "
        f"with replay and fixed targets, and {table[-1]['Mean']:.2f} with neither. "
        f"Random play scores {random.mean:.2f}."
    )
    sections = [
        Section(
            "Scores",
            f"Each run's exported model played {episodes:,} episodes, with "
            f"{words.conditions_text(random)}. The last column is from Mnih et al. 2015, who "
            "trained for far longer.",
            table=table,
        ),
        Section(
            "While learning",
            "Means over the runs. Without replay, an update learns from the newest transitions; "
            "without fixed targets, the network bootstraps from itself.",
            [
                lines(curves, "step", "score", "variant", "Score, with exploration"),
                lines(curves, "step", "mean_max_q", "variant", "The best action's value"),
            ],
        ),
    ]
    data = {"scores": scores, "learning_curves": curves}
    return Findings(f"Replay and fixed targets on {name}", summary, sections, data)


def _switched(overrides: dict[str, Any], variant: str) -> dict[str, Any]:
    switches = dict(zip(SWITCHES, VARIANTS[variant][0], strict=True))
    return {"checkpoint.keep_replay": False} | overrides | switches


def _summarise(variant: str, scores: Rows) -> dict[str, Any]:
    means = [row["score"] for row in select(scores, variant=variant)]
    spread = {"Mean": float(np.mean(means)), "Worst run": min(means), "Best run": max(means)}
    return {"Variant": variant} | spread | {"The paper, on Breakout": VARIANTS[variant][1]}


def _curves(models: dict[tuple[str, int], Path], steps: int) -> Rows:
    """Each variant's curves, averaged over its runs within equal spans of steps."""
    spans: dict[tuple[str, int], Rows] = {(variant, steps): [] for variant in VARIANTS}
    for (variant, _), model in models.items():
        file = model / CURVE_FILE
        for point in map(json.loads, file.read_bytes().splitlines() if file.exists() else []):
            end = math.ceil(point["step"] * CURVE_POINTS / steps) * steps // CURVE_POINTS
            spans.setdefault((variant, end), []).append(point)
    order = list(VARIANTS)
    return [
        {"variant": variant, "step": step}
        | {key: _mean(spans[variant, step], key) for key in ("score", "mean_max_q")}
        for variant, step in sorted(spans, key=lambda span: (order.index(span[0]), span[1]))
    ]


def _mean(points: Rows, key: str) -> float | None:
    values = [point[key] for point in points if point.get(key) is not None]
    return float(np.mean(values)) if values else None
