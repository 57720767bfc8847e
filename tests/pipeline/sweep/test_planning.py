"""What a sweep means, and how it searches and ranks. No run is trained here."""

import tomllib
from math import log10
from types import SimpleNamespace

import pytest

from pipeline.cli.sweep import _varied
from pipeline.sweep.plan import SweepPlan
from pipeline.sweep.runs import Milestone, SweepRun
from pipeline.sweep.search import Search
from pipeline.sweep.space import SearchRange
from pipeline.sweep.winner import ranking, settings_file
from trainer.runs.plan import plan

RATE = "optimizer.learning_rate"


def planned(home, vary, seeds=1, trials=None, **options):
    options = options if "env" in vary else {"env": "catch"} | options
    return SweepPlan(
        None, options, vary, home=home, name=None, seeds=seeds, trials=trials, actors=None
    )


def finish(run, score, curve=()):
    points = [SimpleNamespace(step=step, score=value) for step, value in curve]
    run.status = "finished"
    run.evaluation = SimpleNamespace(mean=score, details=SimpleNamespace(curve=points))
    return run


def play_out(search, score):
    while pilot := search.next_pilot():
        search.after(finish(pilot, score(pilot.settings)))
    return [run.settings for run in search.runs]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("network.hidden=[64],[32, 32]", [[64], [32, 32]]),
        ("learning.double=true, FALSE", [True, False]),
        ("Learning.Loss= huber ,Squared,", ["huber", "squared"]),
        ("replay.capacity=20k,1e4,10_000", [20_000, 10_000]),
        (f"{RATE}=1e-3,0.001,.01", [0.001, 0.01]),
    ],
)
def test_values_are_read_as_people_type_them(tmp_path, typed, values):
    assert [*planned(tmp_path, _varied([typed])).space.values()] == [values]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say what to sweep"),
        (["--vary", RATE], "KEY=A,B"),
        (["--vary", f"{RATE}="], "has no values"),
        (["--vary", "learning_rat=1,2"], "Unknown setting"),
        (["--vary", f"{RATE}=1e-3,-1"], "greater than 0"),
        (["--vary", f"{RATE}=1e-4..1e-3"], "Add --trials"),
        (["--vary", f"{RATE}=1e-3..1e-4", "--trials", 2], "must rise"),
        (["--vary", f"{RATE}=1,2", "--set", f"{RATE}=3"], "both set and varied"),
        (["--vary", "env=pong,breakout"], "both set and varied"),
        (["--vary", "preset=fast,fats"], "Did you mean 'fast'"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "evaluation.seed=1,2"], "cannot be varied"),
        (["--seeds", 0], "1 or more"),
        (["--seeds", "1e9"], "up to 10,000"),
        (["--seeds", 2, "--run-id", "../out"], "not allowed"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(dqn, tmp_path, arguments, message):
    assert message in dqn("sweep", "--env", "catch", *arguments, status=2)["error"]
    assert not (tmp_path / "home").exists()


def test_a_grid_has_every_combination_and_keeps_its_runs_as_it_grows(tmp_path):
    def ids(rates, seeds):
        vary = {"env": ["catch", "CartPole-v1"], RATE: rates, "steps": [6000, 7000]}
        sweep = planned(tmp_path, vary, seeds, seed=5)
        assert {run.seed for run in sweep.grid()} == set(range(5, 5 + seeds))
        return {(sweep.id, sweep.assignment(run).run_id) for run in sweep.grid()}

    small, large = ids([1e-3], 1), ids([1e-2, 1e-3], 2)
    assert (len(small), len(large)) == (4, 16)
    assert small < large


def test_every_trial_is_scored_under_the_same_conditions_and_the_winner_on_new_episodes(tmp_path):
    sweep = planned(
        tmp_path,
        {"preset": ["fast", "nips2013"]},
        env="pong",
        overrides={"replay.capacity": 60_000},
    )
    first, second = (sweep.assignment(run) for run in sweep.grid())
    assert sweep.settings({"preset": "nips2013"}, "pong").conditions != first.conditions
    assert second.conditions == first.conditions
    [fresh] = sweep.runs(1, {"preset": "fast"}, range(1, 2))
    assert sweep.assignment(fresh).evaluation_seed != first.evaluation_seed


def test_the_settings_file_gives_the_winners_run(tmp_path):
    changes = {"network.hidden": [8, 8], RATE: 1e-2}
    sweep = planned(tmp_path, {key: [value] for key, value in changes.items()}, steps=7000)
    settings = sweep.settings(changes, sweep.envs[0])
    (tmp_path / "best.toml").write_text(text := settings_file(settings, changes))
    assert plan(tmp_path / "best.toml", home=tmp_path).settings == settings
    assert "checkpoint" not in tomllib.loads(text)


def test_each_environment_weighs_the_same_and_a_failed_seed_counts_against_a_trial():
    scores = {1: (1000, 0.0), 2: (990, 1.0), 3: (900, 0.5), 4: (1000, None)}
    runs = [
        SweepRun(trial, {}, env, 0) if score is None else finish(SweepRun(trial, {}, env, 0), score)
        for trial, pair in scores.items()
        for env, score in zip(("large", "small"), pair, strict=True)
    ]
    assert ranking(runs) == [2, 1, 3, 4]


def test_a_search_starts_from_the_given_settings_and_closes_in_on_the_best(tmp_path):
    vary = {RATE: "1e-6..1", "network.hidden": [[8], [8, 8]]}
    sweep = planned(tmp_path, vary, trials=30, overrides={"learning.n_step": 2})
    assert sweep.space[RATE] == SearchRange(1e-6, 1)
    assert "learning.n_step" not in sweep.space

    def distance(settings):
        return abs(log10(settings[RATE]) + 2)

    tried = play_out(Search(sweep), lambda settings: -distance(settings))
    assert tried[0] == {RATE: 1e-6, "network.hidden": [8]}
    assert any("learning.target_period" in settings for settings in tried)
    # Drawn at random, they would lie 1.7 away on average.
    assert sum(map(distance, tried[-10:])) / 10 < 1.1


def test_a_search_resumes_and_draws_again_only_what_is_damaged(tmp_path):
    sweep = planned(tmp_path, {}, trials=12)
    search = Search(sweep)
    pilot = search.next_pilot()
    pilot.stop(Milestone(step=1000, score=-1))
    search.after(pilot)
    tried = play_out(search, len)
    files = sorted((sweep.dir / "trials").iterdir())
    files[10].write_text(files[10].read_text().replace('rate": ', 'rate": 1'))

    again = Search(planned(tmp_path, {}, trials=13))
    resumed = play_out(again, len)
    assert resumed[:11] == tried[:10] + tried[11:]
    assert all(settings.get(RATE, 0) < 1 for settings in resumed[11:])
    assert len(resumed) == 13
    assert again.runs[0].status == "stopped"


def test_a_small_space_is_tried_once(tmp_path):
    fixed = {key: values[0] for key, values in planned(tmp_path, {}, trials=1).space.items()}
    del fixed[RATE]
    sweep = planned(tmp_path, {RATE: [1e-3, 1e-2, 1e-1]}, trials=9, overrides=fixed)
    assert sorted(each[RATE] for each in play_out(Search(sweep), len)) == [1e-3, 1e-2, 1e-1]


def test_only_a_pilot_is_held_to_the_median_and_its_other_seeds_wait_for_it(tmp_path):
    search = Search(planned(tmp_path, {}, seeds=2, trials=4))
    for early in (1, 9, 2):
        pilot = search.next_pilot()
        assert search.bars(pilot, 8000) == []
        curve = [(1000, -50), (2000, early), (3000, 50), (4000, 10 * early)]
        [second_seed] = search.after(finish(pilot, 0, curve))
    assert search.bars(second_seed, 8000) == []
    pilot = search.next_pilot()
    assert search.bars(pilot, 8000) == [
        Milestone(step=2000, score=2),
        Milestone(step=4000, score=20),
    ]
    pilot.stop(Milestone(step=2000, score=1))
    assert search.after(pilot) == []
