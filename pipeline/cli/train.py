from dataclasses import asdict

from pipeline.cli import output
from pipeline.cli import training_options as shared
from pipeline.cli.options import Home, Json, assigned


def command(
    config_file: shared.ConfigFile = None,
    env: shared.Env = None,
    preset: shared.Preset = None,
    steps: shared.Steps = None,
    seed: shared.Seed = None,
    assignments: shared.Assignments = None,
    run_id: shared.RunId = None,
    continue_from: shared.ContinueFrom = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Train a DQN and export it. The same command continues a run that was stopped."""
    from trainer.dqn import train

    with output.progress("Training", "steps") as progress:
        trained = train(
            config_file,
            home=home,
            env=env,
            preset=preset,
            steps=steps,
            seed=seed,
            overrides=assigned(assignments),
            run_id=run_id,
            continue_from=continue_from,
            progress=progress,
        )
    output.show(
        asdict(trained),
        as_json,
        f"{trained.run_id} has trained for {trained.steps:,} steps.",
        f"Next: {output.command_line('evaluate', trained.model_dir)}",
    )
