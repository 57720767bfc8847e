import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainer.parts import layout_of, made_up_layout, settings_of
from trainer.envs import Timestep
from trainer.experience.replay import Replay
from trainer.experience.sizes import ring_size, slot_bytes
from trainer.experience.sum_tree import SumTree

DISCOUNT = 0.5


def make_replay(stacked=True, **changes):
    layout = made_up_layout((4, 4, 4), "uint8", atari=stacked)
    settings = settings_of("pong", **{"replay__warmup_steps": 0, "learning__n_step": 5} | changes)
    replay = Replay(layout, settings)
    replay.folded = lambda slots: replay.transitions(slots, settings.learning.n_step, DISCOUNT)
    return replay


class Naive:
    """Plays random episodes into a replay, and keeps each episode whole as the reference."""

    def __init__(self, replay, emulators, seed, ending=0.15):
        self.replay, self.rng, self.ending = replay, np.random.default_rng(seed), ending
        self.episodes, self.playing, self.shown = [], [None] * emulators, 0
        self.begin(np.arange(emulators))

    def state_after(self, stack):
        frame = self.rng.integers(1, 256, (4, 4, 1), dtype=np.uint8)
        self.shown += 1
        return np.concatenate([stack[..., 1:], frame], axis=-1)

    def begin(self, emulators):
        for emulator in emulators:
            first = self.state_after(np.zeros((4, 4, 4), np.uint8))
            self.playing[emulator] = {"states": [first], "steps": [], "serials": [self.shown - 1]}
            self.episodes.append(self.playing[emulator])
        self.replay.begin(emulators, np.stack([self.playing[e]["states"][0] for e in emulators]))

    def step(self):
        count = len(self.playing)
        actions, rewards = self.rng.integers(3, size=count), self.rng.integers(-3, 4, count)
        terminated, cut, life_lost = self.rng.random((3, count)) < self.ending
        for index, episode in enumerate(self.playing):
            episode["states"].append(self.state_after(episode["states"][-1]))
            episode["serials"].append(self.shown - 1)
            episode["steps"].append(
                (actions[index], rewards[index], terminated[index], life_lost[index])
            )
            episode["over"] = terminated[index] or cut[index]
        states = np.stack([episode["states"][-1] for episode in self.playing])
        step = Timestep(states, rewards, terminated, cut & ~terminated, life_lost)
        self.replay.add(actions, step)
        if step.ended.any():
            self.begin(np.flatnonzero(step.ended))

    def transitions(self, n, clip, lives, oldest, history, all_over=False, lost=()):
        """Each transition that can be sampled, by the bytes of its first state."""
        found = {}
        for episode in self.episodes:
            for start in range(len(episode["steps"])):
                whole = all_over or episode["over"] or start + n <= len(episode["steps"])
                if not whole or episode["serials"][max(start - history, 0)] < oldest:
                    continue
                if any(
                    one in lost for one in episode["serials"][max(start - history, 0) : start + 2]
                ):
                    continue
                total, left, end = 0.0, 1.0, start
                for _, reward, terminated, life_lost in episode["steps"][start : start + n]:
                    if episode["serials"][end + 1] in lost:
                        break
                    total += left * (np.sign(reward) if clip else reward)
                    left, end = left * DISCOUNT, end + 1
                    if terminated or (lives and life_lost):
                        left = 0.0
                        break
                last = episode["states"][end].tobytes()
                found[episode["states"][start].tobytes()] = (
                    episode["steps"][start][0],
                    total,
                    left,
                    last,
                )
        return found


def contents(replay):
    """Everything that can be sampled: the draws are stratified, so this many reach all of it."""
    if not replay.ready:
        return {}
    slots, _ = replay.sample(3 * replay.size, np.random.default_rng(0))
    rows = zip(*replay.folded(np.unique(slots)), strict=True)
    return {s.tobytes(): (a, r, discount, s_t.tobytes()) for s, a, r, discount, s_t in rows}


@settings(max_examples=120)
@given(
    emulators=st.integers(1, 4),
    n=st.integers(1, 4),
    capacity=st.integers(1, 40),
    new_capacity=st.integers(1, 60),
    steps=st.integers(0, 90),
    ending=st.sampled_from([0.0, 0.1, 0.6]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
def test_replay_agrees_with_whole_episodes_kept_naively(
    emulators, n, capacity, new_capacity, steps, ending, flags, seed
):
    stacked, clip, lives = flags
    options = {
        "emulators": emulators,
        "learning__n_step": n,
        "learning__clip_rewards": clip,
        "learning__life_loss_ends_return": lives,
    }
    replay = make_replay(stacked, replay__capacity=capacity, **options)
    naive = Naive(replay, emulators, seed, ending)
    for _ in range(steps):
        naive.step()
    history, oldest = 3 * stacked, naive.shown - replay.size
    assert contents(replay) == naive.transitions(n, clip, lives, oldest, history)

    # Restored, even at another size, it holds the same, with the episodes in progress cut off.
    restored = make_replay(stacked, replay__capacity=new_capacity, **options)
    middle = (replay.first + replay.count) // 2
    bounds = [(replay.first, middle), (middle, replay.count)]
    restored.set_state(replay.get_state(), [(a, replay.chunk(a, b)) for a, b in bounds])
    oldest = max(oldest, naive.shown - restored.size)
    assert contents(restored) == naive.transitions(n, clip, lives, oldest, history, all_over=True)

    # Without a chunk it holds all that does not touch that chunk, also after a second restore.
    kept = bounds[seed % 2]
    holed, again = (make_replay(stacked, replay__capacity=new_capacity, **options) for _ in "12")
    holed.set_state(replay.get_state(), [(kept[0], replay.chunk(*kept))])
    again.set_state(holed.get_state(), [(holed.first, holed.chunk(holed.first, holed.count))])
    lost = range(*bounds[1 - seed % 2])
    expected = naive.transitions(n, clip, lives, oldest, history, all_over=True, lost=lost)
    assert contents(holed) == contents(again) == expected


@pytest.mark.parametrize(("terminated", "discount"), [(True, 0.0), (False, DISCOUNT)])
def test_three_steps_stop_at_an_episode_that_ends_after_one(terminated, discount):
    replay = make_replay(False, emulators=1, learning__n_step=3, learning__clip_rewards=False)
    state = [np.full((1, 4, 4, 4), value, np.uint8) for value in range(4)]
    no, one = np.array([False]), np.array([0])
    replay.begin(one, state[0])
    replay.add(one + 2, Timestep(state[1], one + 7, no | terminated, no | (not terminated), no))
    replay.begin(one, state[2])
    replay.add(one, Timestep(state[3], one + 100, no, no, no))
    assert contents(replay) == {state[0].tobytes(): (2, 7, discount, state[1].tobytes())}


def test_a_return_is_not_followed_through_a_random_action():
    options = {"learning__clip_rewards": False, "learning__random_action_ends_return": True}
    replay = make_replay(False, emulators=1, learning__n_step=3, **options)
    state, no, one = np.zeros((1, 4, 4, 4), np.uint8), np.array([False]), np.array([0])
    replay.begin(one, state)
    for reward, random in [(1, True), (10, False), (100, True), (1000, False), (0, False)]:
        replay.add(one, Timestep(state, one + reward, no, no, no), no | random)
    batch = replay.folded(np.arange(3))
    assert (batch.r_t.tolist(), batch.discount_t.tolist()) == ([6, 10, 600], [0.25, 0.5, 0.125])


def test_priorities_set_the_odds_and_the_weights():
    replay = make_replay(
        emulators=3,
        learning__n_step=1,
        replay__priority_exponent=0.5,
        replay__importance_exponent=1,
    )
    naive = Naive(replay, 3, seed=0, ending=0)
    naive.step()
    replay.prioritise(np.arange(3), np.array([1.0, 4.0, 25.0]))
    slots, weights = replay.sample(8000, np.random.default_rng(0))
    assert np.bincount(slots) == pytest.approx([1000, 2000, 5000], abs=2)
    assert weights == pytest.approx(np.array([1, 1 / 2, 1 / 5])[slots], rel=1e-4)

    naive.step()  # new transitions get the highest priority so far
    slots, _ = replay.sample(23000, np.random.default_rng(0))
    assert np.bincount(slots)[3:] == pytest.approx([5000] * 3, abs=2)


def test_without_replay_a_batch_is_the_newest_transitions():
    replay = make_replay(emulators=2, learning__n_step=1, replay__enabled=False)
    naive = Naive(replay, 2, seed=0, ending=0)
    for _ in range(700):
        naive.step()
    slots, _ = replay.sample(4, np.random.default_rng(0))
    newest = [episode["states"][at] for at in (-3, -2) for episode in naive.playing]
    assert np.array_equal(replay.folded(slots).s_tm1, newest)


@given(st.lists(st.sampled_from([0.0, 1e-9, 0.3, 7.0]), min_size=2, max_size=40).filter(any))
def test_the_sum_tree_never_draws_an_item_without_weight(weights):
    tree = SumTree(len(weights))
    tree.set(np.arange(len(weights)), np.array(weights))
    assert tree.total == pytest.approx(sum(weights))
    assert np.array(weights)[tree.find(np.linspace(0, 1, 101))].all()


def test_a_million_atari_steps_take_under_7_2_gb():
    papers = settings_of("pong", preset="nature2015")
    assert ring_size(papers) * slot_bytes(layout_of(papers)) <= 7.2e9

    small = settings_of("pong", preset="nips2013", replay__capacity=1000)
    replay = Replay(layout_of(small), small)
    arrays = [*replay._slots.values(), replay._next, replay._tree._nodes]
    assert sum(array.nbytes for array in arrays) == replay.size * slot_bytes(layout_of(small))
