"""The options that every command which trains shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.cli.options import EnvArgs, assigned, count_option


def _training(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG.toml]", help="Settings on top of the preset.")
    ] = None,
    env: Annotated[
        str | None, typer.Option(help="An Atari game, `catch`, or a Gymnasium id. Default: pong.")
    ] = None,
    env_args: EnvArgs = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A log to learn from. With --env, play follows it."),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="fast (the default), nips2013 or nature2015.")
    ] = None,
    steps: Annotated[
        int | None, count_option("Agent steps. More than before extend the run.")
    ] = None,
    target_score: Annotated[
        float | None,
        typer.Option(metavar="X", help="Stop once evaluation shows it. --steps is then the most."),
    ] = None,
    seed: Annotated[int | None, count_option("The seed of the run. Default: 0.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="One setting, such as replay.capacity=1e5."
        ),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(help="The run's name. Default: from its settings.")
    ] = None,
    continue_from: Annotated[
        str | None,
        typer.Option(metavar="RUN_ID|latest", help="Start from that run's last checkpoint."),
    ] = None,
    actors: Annotated[
        int | None, count_option("Processes that step the environments. Default: by their cost.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="tcp://HOST:PORT", help="A Dask scheduler to work on.")
    ] = None,
) -> dict[str, Any]:
    """The arguments of `dqn.train` that these options stand for."""
    return {
        "config_file": config_file,
        "env": env,
        "env_args": assigned(env_args, "--env-arg"),
        "data": data,
        "preset": preset,
        "steps": steps,
        "target_score": target_score,
        "seed": seed,
        "overrides": assigned(assignments),
        "run_id": run_id,
        "continue_from": continue_from,
        "actors": actors,
        "cluster": cluster,
    }


def with_training_options(*, but: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Give a command these options. It gets their values as its parameter `training`."""
    shared = [
        one for one in inspect.signature(_training).parameters.values() if one.name not in but
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**values: Any) -> None:
            training = _training(**{one.name: values.pop(one.name) for one in shared})
            command(training=training, **values)

        own = [
            one for one in inspect.signature(command).parameters.values() if one.name != "training"
        ]
        parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in [*shared, *own]]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_options

    return decorate
