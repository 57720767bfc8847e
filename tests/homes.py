"""Homes with a past, made without TensorFlow: the registry never looks inside a model."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from serving.contract import (
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    TODAY,
    Checksums,
    Interface,
    Manifest,
    Training,
)
from serving.history import Score
from trainer.runs.folder import Run

INTERFACE = Interface(
    env="game",
    atari=False,
    frame_skip=1,
    full_action_space=False,
    actions=("left", "right"),
    observation_shape=(4,),
    observation_dtype="float32",
)

# Learns Catch in 6,000 steps, with the least to store.
SMALL = {
    "revision": 1,
    "network.convolutions": [[4, 4, 2]],
    "network.hidden": [16],
    "learning.update_period": 8,
    "optimizer.learning_rate": 0.005,
    "replay.capacity": 300,
    "replay.warmup_steps": 200,
    "exploration.decay_steps": 1000,
}


def hollow_model(folder, number):
    """The files of a model, with a true manifest and nothing that could be loaded."""
    manifest = Manifest(
        id=f"{number:016x}",
        interface=INTERFACE,
        conditions=TODAY,
        training=Training(steps=0, discount=0.99),
        settings={},
        libraries={},
    )
    model_dir = folder / f"model-{number}"
    for file in (MANIFEST_FILE, "saved_model.pb", "variables/variables.index"):
        (model_dir / file).parent.mkdir(parents=True, exist_ok=True)
        (model_dir / file).write_text(manifest.dump())
    seal(model_dir)
    return model_dir


def seal(model_dir):
    """Make a model's checksums fit its files, as if it had been exported like this."""
    (model_dir / CHECKSUMS_FILE).unlink(missing_ok=True)
    (model_dir / CHECKSUMS_FILE).write_text(Checksums.of(model_dir).dump())


def add_version(registry, model_dir, name, **details):
    """Make a model live with no check at all."""
    with registry.candidate(Path(model_dir)) as candidate:
        details = {"reason": "Added without the gate.", "forced": True} | details
        return registry.commit(candidate, registry.read().lineage(name), **details)


def publish_scored(registry, *means, name="game"):
    """Add one version for each mean score."""
    for mean in means:
        lineage = registry.read().lineage(name)
        model_dir = hollow_model(registry.dir.parent / "exports", len(lineage.published) + 1)
        score = Score(model_id=Manifest.read(model_dir).id, seed=0, games=100, mean=mean)
        with registry.candidate(model_dir) as candidate:
            registry.commit(candidate, lineage, reason=f"Scored {mean}.", scores=[score])


def past_run(home, run_id, days_ago, outcome="succeeded", recipe="a", **fields):
    run = Run(home, run_id)
    updated = datetime.now(UTC) - timedelta(days=days_ago)
    fields = {"env": "game", "steps": 10, "target_steps": 10} | fields
    run.record(recipe=recipe, outcome=outcome, updated=updated, **fields)
    for file in (run.replay / "chunk", run.model / "saved_model.pb", run.dir / "report.html"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(1000))
    return run


def contents(folder):
    """Every file's bytes, by its path. Locks hold no data."""
    files = (
        file for file in folder.rglob("*") if file.is_file() and not file.name.endswith(".lock")
    )
    return {file.relative_to(folder): file.read_bytes() for file in files}


class NoProbe(nullcontext):
    """Stands in for the gate's probe, which takes seconds, where a test is about something else."""

    def __enter__(self):
        return self

    def passed(self):
        return True


def tear_state(run):
    for file in run.state_files:
        file.write_text("{")
