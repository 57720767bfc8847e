import numpy as np
import pytest

from pipeline.studies.dqn_ablation_study import SMALL_DQN
from serving.policy import Policy
from tests.serving.stock_loader import in_c
from tests.trainer.parts import TINY, parts_of, play, rounds, same_arrays, settings_of, trained
from trainer import envs
from trainer.experience.exploration import Explorer, epsilon
from trainer.runs.training import train

PLAIN = {"preset": "nature2015", "learning.discount": 0.9} | SMALL_DQN
VARIANTS = {
    "double": {"learning.double": True},
    "dueling": {"network.dueling": True},
    "n-step": {"learning.n_step": 3},
    "prioritised": {"replay.priority_exponent": 0.6},
}
# Those that change no export learn together, and each head and torso learns alone.
TOGETHER = {key: value for variant in VARIANTS.values() for key, value in variant.items()}
TOGETHER |= {"optimizer.weight_decay": 0.01, "exploration.hold": 5, "learning.anneal_steps": 3000}
TOGETHER |= {"optimizer.name": "whitened_adam"}
VARIANTS = {
    "plain": {},
    "together": TOGETHER,
    "munchausen": {"learning.munchausen": 0.9},
    "c51": {"network.atoms": 51, "network.value_min": -2, "network.value_max": 2}
    | {"optimizer.learning_rate": 0.02},
    "histogram": {"network.head": "histogram", "network.histogram_max": 3, "network.bins": 9},
    "qr": {"network.head": "qr", "network.quantiles": 8},
    "iqn": {"network.head": "iqn", "network.quantiles": 8},
    "impala": TOGETHER | {"network.torso": "impala", "network.convolutions": [[8, 3, 1]]},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_learns_catch_and_runs_in_the_cpp_session(variant, tmp_path):
    overrides = PLAIN | VARIANTS[variant]
    policy = Policy(train(home=tmp_path, env="catch", steps=8000, overrides=overrides).model_dir)
    manifest = policy.manifest
    with envs.make_environments(manifest.interface, manifest.conditions, 100) as environments:
        observations = environments.reset(np.arange(100))
        for _ in range(9):
            observations, reward, *_ = environments.step(policy(observations)[0])
    assert reward.mean() >= 0.8  # random play scores about -0.45
    [(code, q_values)] = in_c(policy, [observations], tmp_path)
    assert code == 0, q_values
    np.testing.assert_allclose(q_values, policy(observations)[1].ravel(), atol=1e-4)


def test_schedules_count_agent_steps_however_many_emulators_run():
    changes = TINY | {
        "learning.target_period": 501,
        "learning.update_period": 7,
        "exploration.decay_steps": 1000,
        "exploration.end": 0.1,
    }
    for emulators, rollout in [(1, 1), (16, 1), (4, 4)]:
        settings = settings_of(
            emulators=emulators, acting__rollout=rollout, exploration__hold=1, **changes
        )
        random_by = {}
        for counters, *_ in rounds(parts_of(settings), 2005):
            random_by[counters.step] = counters.random_actions
        assert (counters.step, counters.updates, counters.target_copies) == (2005, 257, 4)
        assert random_by[192] == 192
        assert random_by[1200] - 200 == pytest.approx(550, abs=45)
        assert random_by[2000] - random_by[1200] == pytest.approx(80, abs=30)
    assert epsilon(settings, np.array([0, 200, 700, 10**9])) == pytest.approx([1, 1, 0.55, 0.1])


def test_the_target_changes_only_at_its_period_and_the_average_lags():
    settings = settings_of(emulators=10, learning__target_period=400, **TINY)
    parts, heads = parts_of(settings), {}
    for counters, *_ in rounds(parts, 4000):
        if counters.step in (390, 400, 790, 3800, 4000):
            state = parts.learner.get_state()
            heads[counters.step] = [state[f"{name}.6"] for name in ("online", "target", "average")]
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
    parts, shown, scores = parts_of(settings), [], []
    with parts.source() as source:
        finish = source.finish
        source.finish = lambda: shown.extend(move.timestep for move in finish()) or source._moves
        for _, episodes, _ in parts.loop.run(source, 5000):
            scores += [episode.score for episode in episodes]
            if len(scores) >= 2:
                break
    return parts, shown, scores


def test_scores_are_raw_and_of_whole_episodes(invaders):
    _, shown, reported = invaders
    running, scores = np.zeros(2), []
    for step in shown:
        running += step.reward
        scores += running[step.ended].tolist()
        running[step.ended] = 0
    assert reported == scores
    assert max(step.reward.max() for step in shown) >= 5
    assert sum(step.life_lost.sum() for step in shown) >= 3 * len(scores)


def test_replay_holds_the_very_stacks_shown_with_clipped_rewards(invaders):
    parts, shown, _ = invaders
    slots, _ = parts.replay.sample(6 * len(shown), np.random.default_rng(0))
    _, _, r_t, discount_t, s_t = parts.replay.transitions(np.unique(slots), 1, 0.99)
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


def test_a_time_limit_bootstraps_from_the_episodes_own_last_frame():
    settings = settings_of(
        conditions__max_frames=3,
        learning__n_step=5,
        learning__random_action_ends_return=False,
        **TINY,
    )
    replay = trained(settings, 96).replay
    slots, _ = replay.sample(200, np.random.default_rng(0))
    s_tm1, _, _, discount_t, s_t = replay.transitions(slots, 5, 0.99)
    rows_tm1, rows_t = (states[..., 0].max(axis=2).argmax(axis=1) for states in (s_tm1, s_t))
    assert set(rows_t) == {3}
    assert discount_t == pytest.approx(0.99 ** (3 - rows_tm1))


def test_a_seed_fixes_the_run_and_two_seeds_share_no_episode():
    options = TINY | {"acting.rollout": 3}  # in a thread beside the learner
    loops = [trained(settings_of("CartPole-v1", seed=seed, **options), 900) for seed in (0, 0, 1)]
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
    parts = trained(settings, 120)
    assert (parts.loop.counters.updates, parts.loop.counters.target_copies) == (5, 1)
    q_values = parts.player.q_values(parts.replay.states(np.arange(1)))
    assert q_values.shape == (1, 18)
    assert np.isfinite(q_values).all()


def test_weight_decay_shrinks_kernels_by_the_rate_and_nothing_else():
    # Without rewards there is no gradient, so decay is all that happens.
    options = {"conditions__max_frames": 3, "optimizer__learning_rate": 1e-3, **TINY}
    parts = parts_of(settings_of(optimizer__weight_decay=2, **options))
    before = parts.learner.get_state()
    list(rounds(parts, 200 + 100 * 16))
    after = parts.learner.get_state()
    assert after["online.2"] == pytest.approx(before["online.2"] * 0.998**100, rel=1e-4)
    assert (after["online.4"] == 1).all()  # the layer normalisation's gain


def test_the_normalisation_is_fitted_again_as_updates_double_and_then_stays(monkeypatch):
    changes = TINY | {"learning.update_period": 1, "learning.refit_steps": 1000}
    parts, fitted_at = parts_of(settings_of("CartPole-v1", **changes)), []
    calibrate = parts.learner.calibrate

    def watched(states):
        fitted_at.append(parts.loop.counters.updates)
        calibrate(states)

    monkeypatch.setattr(parts.learner, "calibrate", watched)
    probe = play(parts, 300).learner.get_state()["probe"]
    assert np.array_equal(play(parts, 1300).learner.get_state()["probe"], probe)
    assert fitted_at == [0, 256, 512]


def test_a_random_action_is_held_for_zeta_2_steps():
    settings = settings_of("pong", emulators=1000, replay__warmup_steps=0, exploration__hold=3)
    explorer = Explorer(settings, 10**6, False, np.random.default_rng(0))
    first, *later = (explorer.draw(0).actions for _ in range(4))
    one, two = 6 / np.pi**2, 6 / np.pi**2 / 4
    still_held = [(actions == first).mean() for actions in later]
    assert still_held == pytest.approx([1 - one, 1 - one - two, 0], abs=0.04)


@pytest.mark.parametrize(("env", "waits"), [("MountainCar-v0", True), ("CartPole-v1", False)])
def test_exploration_decays_only_once_rewards_tell_something(env, waits):
    options = {"exploration__decay_steps": 100, "exploration__hold": 1, **TINY}
    counters = trained(settings_of(env, emulators=4, **options), 1000).loop.counters
    assert (counters.random_actions > 980) == waits


@pytest.mark.parametrize(("delay", "holds"), [(0, True), (100, False), (199, False), (200, True)])
def test_holding_is_on_and_off_in_turn_until_a_reward(delay, holds):
    settings = settings_of(exploration__hold_trial=100)
    explorer = Explorer(settings, 1000, masked=False, rng=np.random.default_rng(0))
    actions = np.array([explorer.draw(step, delay).actions for step in range(200)])
    assert ((actions[1:] == actions[:-1]).mean() > 0.5) == holds


def test_clipping_that_hides_every_difference_is_said(monkeypatch):
    said = []
    monkeypatch.setattr("dqn_core.progress.log.warning", said.append)
    trained(settings_of("skiing", emulators=2, network__linear=True, **TINY), 220)
    assert "clip_rewards=false" in said[0]
