"""An exported model's estimate from a log on disk. A finished one is not made again."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dqn_core.errors import Damaged
from dqn_core.files import write_whole
from dqn_core.progress import Progress, silent
from pipeline.estimation.results import LogEstimate
from serving.contract import TODAY, Manifest

ESTIMATE_FILE = "estimate.json"


def estimate(
    model_dir: Path | str,
    data: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    out: Path | str | None = None,
    progress: Progress = silent,
) -> LogEstimate:
    """The expected episode score of a model's greedy policy, from the log at `data`.

    A model that trained on logs is judged on held-out episodes. `columns` maps our names to the
    file's, by default as in training. The result is kept in the folder `out`, if one is given.
    """
    from trainer.experience.logs import read

    model_dir = Path(model_dir).expanduser()
    manifest = Manifest.read(model_dir)
    trained_on = manifest.settings.get("data") or {}
    log = read(data, trained_on.get("columns") if columns is None else columns, manifest.interface)
    kept = Path(out).expanduser() / ESTIMATE_FILE if out else None
    if kept:
        with suppress(FileNotFoundError, Damaged):
            found = LogEstimate.parse(kept.read_bytes(), str(kept))
            if (found.model_id, found.log) == (manifest.id, log.digest):
                return found

    from pipeline.estimation.estimator import estimate_policy
    from serving.policy import Policy

    policy = Policy(model_dir)
    try:
        result = estimate_policy(
            log,
            lambda batch: policy.run(batch)[0],
            held_out=bool(trained_on),
            time_limit=_time_limit(manifest),
            progress=progress,
        ).model_copy(update={"model_id": manifest.id})
    finally:
        policy.close()
    if kept:
        write_whole(kept, result.dump(indent=2))
    return result


def _time_limit(manifest: Manifest) -> int | None:
    """In steps, if the model's conditions set one or Gymnasium knows the environment's."""
    import gymnasium

    interface, frames = manifest.interface, manifest.conditions.max_frames
    registered = gymnasium.registry.get(interface.env)
    limits = [registered.max_episode_steps] if registered else []
    if frames != TODAY.max_frames:
        limits.append(frames // interface.frame_skip)
    return min(filter(None, limits), default=None)
