from pipeline.play import play
from serving.registry import Registry
from serving.server import Server
from trainer import classic


def export(model_dir, episodes):
    env = classic.problems.mountain_car()
    q = classic.Linear(classic.TileCoding(env.observation_space), actions=3)
    rule = classic.Sarsa(0.5 / 8, 0.9, "replacing")
    result = classic.control(env, q, rule, episodes=episodes, discount=1, epsilon=0)
    classic.export_policy(result, model_dir, "MountainCar-v0")
    return model_dir


def test_a_mountain_car_policy_is_evaluated_gated_and_served(dqn, tmp_path):
    good, poor = export(tmp_path / "good", 100), export(tmp_path / "poor", 1)
    evaluation = dqn("evaluate", good, "--episodes=10", "--workers=1", "--no-videos")
    assert evaluation["mean"] > -150  # random play scores -200
    published = dqn("publish", good, "--episodes=20", "--workers=1")
    assert published["version"] == 1 and published["changed"]
    assert dqn("publish", poor, "--episodes=20", "--workers=1", status=3)["version"] == 1
    with Server(Registry(tmp_path / "home").config_file, port=0) as server:
        game = play(published["name"], server.address)
    assert game.version == 1 and game.score > -200
