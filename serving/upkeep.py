"""What is damaged in a registry, and how it is mended."""

from collections.abc import Iterator

from dqn_core.errors import Damaged
from serving import model_config
from serving.history import History
from serving.registry import Registry


def damage(registry: Registry, *, every_version: bool = True) -> list[str]:
    """A sentence for each fault. Without `every_version`, only the live ones are read."""
    try:
        history = registry.read()
    except Damaged as fault:
        return [str(fault)]
    except OSError as error:
        return [f"The registry cannot be read: {error}"]
    faults = [*registry.history_files.damage(), *_config_damage(registry, history)]
    for name, lineage in history.lineages().items():
        versions = registry.on_disk(name) & lineage.published.keys() if every_version else set()
        for version in sorted({*versions, lineage.live or 0} - lineage.lost - {0}):
            what = f"{name}'s {'live ' if version == lineage.live else ''}version {version}"
            try:
                if not registry.is_intact(lineage, version):
                    faults.append(f"The files of {what} are missing or damaged.")
            except OSError as error:
                faults.append(f"The files of {what} cannot be read: {error}")
    return faults


def mend(registry: Registry) -> list[str]:
    before = damage(registry)
    registry.init(every_version=True)
    after = damage(registry)
    return [f"Mended: {fault}" for fault in before if fault not in after]


def _config_damage(registry: Registry, history: History) -> Iterator[str]:
    file, live = registry.config_file, history.pins()
    if not file.exists():
        if live:
            yield f"{file} is missing."
        return
    try:
        pins = registry.pins()
        wrong = model_config.wrong_entries(file, history.serving_root, live)
    except (Damaged, OSError) as fault:
        yield str(fault)
        return
    for name in sorted(wrong):
        if name in live and pins.get(name) != live[name]:
            yield (
                f"{file.name} pins version {pins.get(name, 'none')} of {name}, but the history "
                f"says {live[name] or 'none'}."
            )
        else:
            yield f"{file.name} has an entry for {name} that does not lead to its model."
