"""A worker's part, in this process, on the real emulator."""

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from pipeline.evaluation import play, worker
from pipeline.evaluation.episodes import EpisodeStore
from pipeline.evaluation.plan import BATCH, Series, share_out
from pipeline.evaluation.storage import Location
from serving.contract import Conditions, Training
from tests.models import linear_model
from trainer import envs
from trainer.envs.screens import replay
from trainer.envs.single import one_environment

gymnasium.register_envs(ale_py)


@pytest.fixture(autouse=True)
def no_model_loaded():
    yield
    worker._load.cache_clear()


def played(model, episodes, **conditions):
    series = Series.of(model, 0, None, conditions, ())
    steps = play.play(series, worker.load(series, ()), iter(episodes))
    return series, [result for finished in steps for result in finished]


def test_gymnasiums_own_wrappers_score_what_we_score_and_a_replay_does_too(tmp_path):
    model = linear_model(tmp_path / "model", "space_invaders")
    series, [(game, clip)] = played(model, [7], noop_max=0)

    env = gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0.25)
    env.unwrapped.ale.setInt("random_seed", game.seed)  # `reset(seed=)` would hash it first
    env.unwrapped.load_game()
    env = FrameStackObservation(AtariPreprocessing(env, noop_max=0), 4, padding_type="zero")
    policy, rewards, over = worker.load(series, ()), [], False
    stack, _ = env.reset()
    while not over:
        (action,), _ = policy(np.ascontiguousarray(np.moveaxis(stack, 0, -1))[None])
        stack, reward, over, _, info = env.step(action)
        rewards.append(reward)

    # The raw score of all three lives, not the count of rewards that training sees.
    assert info["lives"] == 0
    assert game.score == sum(rewards) > np.count_nonzero(rewards) > 0
    assert (game.steps, game.truncated, sum(game.action_counts)) == (
        len(rewards),
        False,
        game.steps,
    )
    frames = list(replay(series.manifest.interface, series.conditions, game.seed, clip.actions))
    assert [reward for _, reward in frames[1:]] == rewards
    assert frames[-1][0].shape == (210, 160, 3)


@pytest.mark.parametrize("name", ["breakout", "qbert"])
def test_a_single_episode_is_the_one_that_training_plays_whatever_came_before(name):
    interface, conditions = envs.describe(name), Conditions(max_frames=802)
    actions = np.random.default_rng(0).integers(len(interface.actions), size=(300, 1))

    def trace(game, seed):
        seen = [game.reset(np.array([seed])).tobytes()]
        for action in actions:
            step = game.step(action)
            seen.append([part.tobytes() for part in step])
            if step.ended[0]:
                break
        return seen

    ours = one_environment(interface, conditions)
    with envs.make_environments(interface, conditions, count=1) as trainings:
        traces = [(trace(ours, seed), trace(trainings, seed)) for seed in (0, 2**31 - 2)]
    assert traces[0][0] == traces[0][1] != traces[1][0] == traces[1][1]


def test_a_breakout_policy_that_never_fires_is_cut_off(tmp_path):
    model = linear_model(tmp_path / "model", "breakout", bias=[1e6, 0, 0, 0])
    _, [(game, _)] = played(model, [0], max_frames=400)
    assert (game.score, game.steps, game.truncated) == (0, 100, True)
    assert game.action_counts == (100, 0, 0, 0)
    assert game.earned_return is None  # too short for any return to be known


def test_the_batch_stays_full_until_the_episodes_run_out(dice):
    series, sizes = Series.of(dice, 0, None, {}, ()), []

    def player(observations):
        sizes.append(len(observations))
        return np.zeros(len(observations), int), np.zeros((len(observations), 2))

    games = [game for ended in play.play(series, player, iter(range(200))) for game, _ in ended]
    assert sum(sizes) == sum(game.steps for game in games)  # no step is wasted
    assert set(sizes[:-12]) == {BATCH}  # the longest game has 12 steps


def test_values_sit_beside_the_return_that_they_predict(catcher):
    _, results = played(catcher, range(5))
    for game, _ in results:
        assert game.earned_return == pytest.approx(game.score * np.mean(0.99 ** np.arange(9)))
        assert game.predicted_value >= 0.5


def test_epsilon_is_the_share_of_random_actions(tmp_path):
    model = linear_model(tmp_path / "model", "catch", bias=[1e6, 0, 0])
    _, results = played(model, range(300), epsilon=0.3)
    shares = np.sum([game.action_counts for game, _ in results], axis=0) / 2700
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.025)


@pytest.mark.parametrize(
    ("training", "truncated", "returns"),
    [
        ({}, False, [4.5, 1, 8]),
        ({"clip_rewards": True}, False, [0.75, -0.5, 1]),
        ({"life_loss_ends_return": True}, False, [2.5, -3, 8]),
        ({"life_loss_ends_return": True}, True, [2.5, -3]),
        ({}, True, []),
    ],
)
def test_returns_worked_by_hand(training, truncated, returns):
    training = Training(steps=0, discount=0.5, **training)
    assert play.known_returns([4, -3, 8], [False, True, False], truncated, training) == returns


def test_a_unit_run_again_plays_only_what_it_lacks_with_the_model_it_has(catcher, tmp_path):
    folder = Location.of(tmp_path)
    [share] = share_out([(Series.of(catcher, 0, None, {}, ()), folder, range(40))], 1)
    calls = iter(range(99))
    worker.play_unit(share.units[0], (), stopped=lambda: next(calls) > 10)
    assert len(EpisodeStore(folder, 40).episodes) == BATCH
    for _ in range(2):
        worker.play_unit(share.units[0], (), stopped=lambda: False)
    assert not EpisodeStore(folder, 40).missing()
    assert len(list(tmp_path.glob("*.games.json"))) == 2
    assert worker._load.cache_info().misses == 1
