import numpy as np
import pytest

from pipeline.studies.dqn_ablation_study import SMALL_DQN
from tests.trainer.dqn.parts import TINY, layout_of, same_arrays, settings_of, trained_loop
from trainer import envs
from trainer.dqn.loop import Loop, epsilon


def greedy_score(loop):
    settings = loop.settings
    with envs.make_environments(layout_of(settings).interface, settings.conditions, 100) as games:
        states = games.reset(np.arange(100))
        for _ in range(9):
            step = games.step(loop.learner.q_values(states).argmax(axis=1))
            states = step.observation
    return step.reward.mean()


PLAIN = {"preset": "nature2015", "learning.discount": 0.9} | SMALL_DQN
VARIANTS = {
    "double": {"learning.double": True},
    "dueling": {"network.dueling": True},
    "n-step": {"learning.n_step": 3},
    "prioritised": {"replay.priority_exponent": 0.6},
    "c51": {"network.atoms": 51, "network.value_min": -2, "network.value_max": 2}
    | {"optimizer.learning_rate": 0.02},
}
VARIANTS["all"] = {key: value for variant in VARIANTS.values() for key, value in variant.items()}


@pytest.mark.parametrize("variant", ["plain", *VARIANTS])
def test_each_variant_learns_catch(variant):
    loop = trained_loop(settings_of(**PLAIN | VARIANTS.get(variant, {})), 8000)
    assert greedy_score(loop) >= 0.8  # random play scores about -0.45


def test_schedules_count_agent_steps_however_many_emulators_run():
    changes = TINY | {
        "learning.target_period": 501,
        "learning.update_period": 7,
        "exploration.decay_steps": 1000,
        "exploration.end": 0.1,
    }
    for emulators in (1, 16):
        settings = settings_of(emulators=emulators, **changes)
        loop = Loop(layout_of(settings), settings)
        random_by = {}
        with envs.make_environments(
            layout_of(settings).interface, settings.conditions, emulators
        ) as games:
            for step in loop.run(games, 2005):
                random_by[step] = loop.counters.random_actions
        counters = loop.counters
        assert (counters.step, counters.updates, counters.target_copies) == (2005, 257, 4)
        assert random_by[192] == 192
        assert random_by[1200] - 200 == pytest.approx(550, abs=45)
        assert random_by[2000] - random_by[1200] == pytest.approx(80, abs=30)
    assert epsilon(settings, np.array([0, 200, 700, 10**9])) == pytest.approx([1, 1, 0.55, 0.1])


def test_the_target_changes_only_at_its_period_and_the_average_lags():
    settings = settings_of(emulators=10, learning__target_period=400, **TINY)
    loop = Loop(layout_of(settings), settings)
    heads = {}
    with envs.make_environments(layout_of(settings).interface, settings.conditions, 10) as games:
        for step in loop.run(games, 4000):
            networks = loop.learner.online, loop.learner.target, loop.learner.average
            heads[step] = [network.head.kernel.numpy() for network in networks]
    assert not heads[390][1].any()
    assert np.array_equal(heads[790][1], heads[400][0])
    assert not np.array_equal(heads[790][0], heads[400][0])
    # At step 4,000 the horizon is 400 steps, so one period of 200 has half the weight.
    assert heads[4000][2] == pytest.approx((heads[3800][2] + heads[4000][0]) / 2, abs=1e-6)


@pytest.fixture(scope="module")
def invaders():
    """Random play, with clipped rewards and life-loss signals, and a record of what was shown."""
    settings = settings_of(
        "space_invaders", preset="nature2015", emulators=2, replay__capacity=50_000, **TINY
    )
    settings = settings.model_copy(
        update={"replay": settings.replay.model_copy(update={"warmup_steps": 5000})}
    )
    loop, shown = Loop(layout_of(settings), settings), []
    with envs.make_environments(layout_of(settings).interface, settings.conditions, 2) as games:
        receive = games.receive
        games.receive = lambda: shown.append(receive()) or shown[-1]
        for _ in loop.run(games, 5000):
            if len(loop.scores) >= 2:
                break
    return loop, shown


def test_scores_are_raw_and_of_whole_games(invaders):
    loop, shown = invaders
    running, scores = np.zeros(2), []
    for step in shown:
        running += step.reward
        scores += running[step.ended].tolist()
        running[step.ended] = 0
    assert loop.scores == scores
    assert max(step.reward.max() for step in shown) >= 5
    assert sum(step.life_lost.sum() for step in shown) >= 3 * len(scores)


def test_replay_holds_the_very_stacks_shown_with_clipped_rewards(invaders):
    loop, shown = invaders
    slots, _ = loop.replay.sample(3 * loop.counters.step, np.random.default_rng(0))
    _, _, r_t, discount_t, s_t = loop.replay.transitions(np.unique(slots))
    assert np.array_equal(s_t.shape[:1], [2 * len(shown)])
    stored = sorted(zip(map(bytes, s_t), r_t, discount_t > 0, strict=True))
    assert stored == sorted(
        (
            bytes(step.observation[i]),
            np.sign(step.reward[i]),
            not (step.terminated | step.life_lost)[i],
        )
        for step in shown
        for i in range(2)
    )


def test_a_time_limit_bootstraps_from_the_games_own_last_frame():
    settings = settings_of(conditions__max_frames=3, learning__n_step=5, **TINY)
    loop = trained_loop(settings, 96)
    s_tm1, _, _, discount_t, s_t = loop.replay.transitions(loop.replay.sample(200, loop.rng)[0])
    rows_tm1, rows_t = (states[..., 0].max(axis=2).argmax(axis=1) for states in (s_tm1, s_t))
    assert set(rows_t) == {3}
    assert discount_t == pytest.approx(0.99 ** (3 - rows_tm1))


def test_a_seed_fixes_the_run_and_two_seeds_share_no_game():
    loops = [trained_loop(settings_of("CartPole-v1", seed=seed, **TINY), 400) for seed in (0, 0, 1)]
    assert same_arrays(loops[0].learner.get_state(), loops[1].learner.get_state())
    starts = [{bytes(state) for state in loop.replay.states(np.arange(16))} for loop in loops]
    assert len(starts[0]) == 16
    assert not starts[0] & starts[2]


def test_the_lectures_dqn_trains_on_all_18_actions():
    settings = settings_of(
        "pong",
        preset="nature2015",
        full_action_space=True,
        emulators=2,
        learning__loss="squared",
        learning__target_period=100,
        replay__warmup_steps=100,
        replay__capacity=1000,
    )
    loop = trained_loop(settings, 120)
    assert (loop.counters.updates, loop.counters.target_copies) == (5, 1)
    q_values = loop.learner.q_values(loop.probe[:1])
    assert q_values.shape == (1, 18)
    assert np.isfinite(q_values).all()
