"""A run's newest checkpoint as its model."""

from filelock import FileLock

from serving.contract import Manifest, Training
from trainer.dqn.schedules import horizon
from trainer.export import export
from trainer.networks.q_network import QNetwork
from trainer.runs.checkpoint import newest_whole
from trainer.runs.folder import Run
from trainer.runs.metrics import curve
from trainer.runs.plan import describe
from trainer.states import StateLayout


def export_checkpoint(run: Run) -> Manifest:
    """Export the best network that evaluation during training saw, or else the last."""
    # With the checkpoint read under the lock, a slower export never replaces a newer one.
    with FileLock(run.dir / ".export.lock"):
        settings, (saved, arrays) = run.settings(), newest_whole(run)
        interface = run.state().interface or describe(settings)
        network = QNetwork(StateLayout(interface, settings.network.downsample), settings.network)
        name = "best" if "best.0" in arrays else "average"
        network.set_weights([arrays[f"{name}.{i}"] for i in range(len(network.parameters))])
        learning = settings.learning
        return export(
            run.model,
            network.serve,
            network.parameters,
            architecture=settings.network.model_dump(exclude_defaults=True),
            interface=interface,
            conditions=settings.conditions,
            training=Training(
                steps=saved.step,
                discount=horizon(settings, saved.step)[1],
                clip_rewards=learning.clip_rewards,
                life_loss_ends_return=learning.life_loss_ends_return,
            ),
            settings=settings.model_dump(mode="json", exclude_none=True),
            curve=curve(run, saved.step),
        )
