from pathlib import Path
from typing import Annotated, Any

import typer

from dqn_core.errors import BadInput
from pipeline.cli import output
from pipeline.cli.gate_options import BUDGET_HELP, MinScore, Name, Rivals, Workers
from pipeline.cli.options import Home, Json, count_option
from pipeline.cli.training_options import with_training_options


@with_training_options()
def command(
    context: typer.Context,
    training: dict[str, Any],
    episodes: Annotated[
        int | None, count_option("Episodes for the report, not for the gate. Default: 100.")
    ] = None,
    name: Name = None,
    gate_episodes: Annotated[int | None, count_option(BUDGET_HELP)] = None,
    against: Rivals = None,
    min_score: MinScore = None,
    publish: Annotated[bool, typer.Option(help="Make the model live if the gate lets it.")] = True,
    demo: Annotated[
        bool, typer.Option("--demo", help="End with an episode through the embedded server.")
    ] = False,
    workers: Workers = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Train, export, evaluate, report and publish. Flags after -- go to Beam.

    The same command continues a run that was stopped. Exits with 3 if the gate refuses.
    """
    from pipeline.release.gate import REFUSED
    from pipeline.report import words
    from pipeline.run import run
    from trainer.envs.names import is_built_in

    if demo and not publish:
        raise BadInput("--demo plays the published model, so it cannot go with --no-publish.")
    finished = run(
        **training,
        home=home,
        episodes=episodes,
        name=name,
        gate_episodes=gate_episodes,
        against=against or (),
        min_score=min_score,
        publish_model=publish,
        workers=workers,
        beam_args=context.obj,
        display=output.progress,
    )
    evaluation, estimate, publication = finished.evaluation, finished.estimate, finished.publication
    result: dict[str, Any] = vars(finished) | {"version": publication and publication.version}
    lines = [f"Run:     {finished.run_id}, {finished.steps:,} steps"]
    if evaluation:
        summary = evaluation.summary.model_dump(
            exclude={"format_version", "manifest", "episodes_checksum"}
        )
        result["evaluation"] = summary | {"out": evaluation.out}
        lines.append(f"Score:   {words.score_text(evaluation)}")
        lines += [f"         {remark}" for remark in finished.remarks]
    if estimate:
        result["estimate"] = estimate.summary()
        lines.append(estimate.describe())
    lines += [f"Model:   {finished.model_dir}", f"Report:  {finished.report}"]
    at_home = ["--home", home] if home else []
    if not publication:
        from_log = ["--data", training["data"] or "LOG"] if estimate else []
        publishing = output.command_line("publish", finished.model_dir, *from_log, *at_home)
        lines += ["Next:", f"  {publishing}"]
    else:
        lines.append(f"Gate:    {publication}")
    if publication and publication.version:
        following = [f"  {output.command_line('serve', *at_home)} &"]
        if evaluation:
            env = evaluation.manifest.interface.env
            if demo:
                result["played"] = _play_through_server(home, publication.name, env)
                lines.append(f"Served:  {result['played']}")
            own = ["--env", env] if ":" in env and not is_built_in(env) else []
            playing = ["play", "--model", publication.name, *own, "--video", "episode.mp4"]
            following.append(f"  {output.command_line(*playing)}")
        elif demo:
            lines.append("Served:  nothing, as a log has no simulator to play in.")
        lines += ["Next:", *following]
    output.show(result, as_json, *lines)
    if publication and publication.refused:
        raise typer.Exit(REFUSED)


def _play_through_server(home: Path | None, name: str, env: str) -> object:
    from dqn_core.files import home_dir
    from pipeline.play import play
    from serving.registry import Registry
    from serving.server import Server

    with Server(Registry(home_dir(home)).config_file, port=0) as server:
        return play(name, server.address, env=env)
