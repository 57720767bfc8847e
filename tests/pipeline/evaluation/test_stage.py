"""Whole jobs, on the local runner."""

import json
import os
import shutil

import numpy as np
import pytest

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation import Evaluation, RandomPolicy, evaluate, upkeep
from pipeline.report import write_report
from pipeline.report.references import reference_scores
from serving.contract import MANIFEST_FILE, NAMED_CONDITIONS, Conditions
from tests import evaluations
from tests.models import catch_model, nature_model
from trainer import envs


def test_the_command_plays_reports_and_says_where(dqn, catcher, tmp_path):
    result = dqn("evaluate", catcher, "--episodes", "1e2", "--out", tmp_path / "out [1]")
    out = tmp_path / "out [1]"
    lines = [json.loads(line) for line in (out / "episodes.jsonl").read_text().splitlines()]
    assert [line["episode"] for line in lines] == list(range(100))
    assert result["mean"] == pytest.approx(np.mean([line["score"] for line in lines]))
    assert 0 < result["ci95"][0] < result["mean"] < result["ci95"][1] < 1
    assert (result["episodes"], result["steps"], result["out"]) == (100, 900, str(out))
    assert json.loads((out / "summary.json").read_text())["mean"] == result["mean"]
    assert (out / "report.html").read_text().count("<video") == 2
    assert Evaluation.read(out).scores.tolist() == [line["score"] for line in lines]


def test_several_models_of_several_environments_each_get_a_folder(dqn, catcher, tmp_path):
    models = (catcher, "random:catch", "random:CartPole-v1", catcher)
    result = dqn("evaluate", *models, "--episodes", 60, "--conditions", "nips2013")
    ours, random, cart, again = result["evaluations"]
    assert ours == again
    assert ours["mean"] > 0 > random["mean"]
    assert 15 < cart["mean"] < 30
    assert ours["conditions"]["epsilon"] == 0.05
    assert len({ours["out"], random["out"], cart["out"]}) == 3
    assert result["report"].startswith(str(tmp_path / "home"))


def test_a_real_network_plays_the_same_episodes_with_any_number_of_workers(tmp_path):
    model = nature_model(tmp_path / "model", "space_invaders")
    job = {"episodes": 3, "overrides": {"max_frames": 1900}}
    one, two = (evaluate(model, out=tmp_path / f"{n}", workers=n, **job) for n in (1, 2))
    assert one[0].games == two[0].games  # down to the last bit of the predicted values
    assert all(game.predicted_value for game in one[0].games)
    assert len(set(one[0].scores)) > 1


def test_more_episodes_play_only_the_new_ones_and_fewer_are_the_first(dice, started, tmp_path):
    seen = []
    [ten] = evaluate(dice, out=tmp_path / "a", episodes=10, workers=2)
    [more] = evaluate(dice, out=tmp_path / "a", episodes=50, progress=lambda *p: seen.append(p))
    [few] = evaluate(dice, out=tmp_path / "a", episodes=4)
    assert sorted(seed for _, seed in started()) == list(range(50))
    assert (more.summary.new_episodes, few.summary.new_episodes) == (40, 0)
    assert [game.steps for game in ten.games] == [12, 2, 2] * 3 + [12]  # as planned, not quickest
    assert (more.games[:10], more.games[:4]) == (ten.games, few.games)
    assert (seen[0][:2], seen[-1][:2]) == ((10, 50), (50, 50))
    assert evaluate(dice, out=tmp_path / "b", episodes=50, workers=3)[0].games == more.games
    [other] = evaluate(dice, out=tmp_path / "a", episodes=50, seed=1)
    assert not set(other.scores) & set(more.scores)


def test_episodes_of_another_model_or_other_conditions_are_never_counted(catcher, tmp_path):
    out, model = tmp_path / "out", shutil.copytree(catcher, tmp_path / "model")
    [before] = evaluate(model, out=out, episodes=20)
    (out / "report.html").write_text("the old model's page")
    [after] = evaluate(catch_model(model), out=out, episodes=20)
    assert before.mean < after.mean == 1
    assert not (out / "report.html").exists()
    [cut] = evaluate(model, out=out, episodes=20, conditions=Conditions(max_frames=3))
    assert (cut.mean, cut.summary.truncated) == (0, 20)


def test_work_done_twice_counts_once(dice, tmp_path):
    flags = ["--direct_runner_bundle_repeat=1"]
    [first] = evaluate(dice, out=tmp_path, episodes=30, beam_args=flags)
    for file in list(tmp_path.glob("games/*/*")):
        shutil.copy(file, file.with_name("0" + file.name))
    [second] = evaluate(dice, out=tmp_path, episodes=31)
    assert (second.games[:30], second.episodes) == (first.games, 31)


@pytest.mark.parametrize(("fault", "message"), [("RAISE", "off the table"), ("DIE", "status 9")])
def test_a_failed_worker_fails_the_job_and_a_rerun_ends_it(dice, tmp_path, fault, message):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(DqnError, match=message):
        patch.setenv(f"DICE_{fault}", "55")
        evaluate(dice, out=tmp_path, episodes=60, workers=2)
    assert not (tmp_path / "summary.json").exists()
    [done] = evaluate(dice, out=tmp_path, episodes=60, workers=2)
    assert [game.episode for game in done.games] == list(range(60))


@pytest.mark.parametrize(
    "file", ["saved_model.pb", "variables/variables.data-00000-of-00001", MANIFEST_FILE]
)
def test_a_damaged_model_fails_before_any_episode(dice, started, catcher, tmp_path, file):
    model = shutil.copytree(catcher, tmp_path / "model")
    (model / file).write_bytes((model / file).read_bytes()[:20])
    with pytest.raises(BadInput, match="damaged"):
        evaluate([dice, model], out=tmp_path / "out")
    assert not started()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "not an exported model"),
        (["random:pnog"], "Did you mean 'pong'"),
        (["ftp://models/pong"], "no file system"),
        (["--episodes", "0"], "episodes"),
        (["--episodes", "1e9"], "1,000,000"),
        (["--workers", "0"], "workers"),
        (["--seed", "-1"], "seed"),
        (["--conditions", "nature"], "nature2015"),
        (["--set", "stiky_actions=0"], "sticky_actions"),
        (["--set", "epsilon=2"], "epsilon"),
        (["--out", __file__ + "/out"], "Cannot write"),
        (["--", "--runer=DaskRunner"], "--runner"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(dqn, catcher, tmp_path, arguments, message):
    assert message in dqn("evaluate", catcher, *arguments, status=2)["error"]
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_neither_read_nor_overwritten(dice, tmp_path):
    evaluate(dice, out=tmp_path, episodes=2)
    (tmp_path / "summary.json").write_text('{"format_version": 3}')
    for action in (lambda: evaluate(dice, out=tmp_path), lambda: Evaluation.read(tmp_path)):
        with pytest.raises(BadInput, match="format version 3"):
            action()


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        (Conditions(sticky_actions=0), "at most 30 different episodes"),
        (Conditions(sticky_actions=0, noop_max=0), "one episode repeated"),
        *((named, None) for named in NAMED_CONDITIONS.values()),
    ],
)
def test_conditions_without_chance_get_no_interval(tmp_path, conditions, reason):
    summary = evaluations.evaluation(tmp_path, range(40), conditions=conditions).summary
    intervals = [summary.ci95, summary.median.ci95, summary.interquartile_mean.ci95]
    if reason:
        assert reason in summary.no_interval
        assert intervals == [None] * 3
    else:
        assert all(intervals)


def test_random_play_scores_what_was_published(tmp_path):
    players = [
        RandomPolicy(envs.describe(game)) for game in ("qbert", "space_invaders", "breakout")
    ]
    for result in evaluate(players, out=tmp_path, episodes=12, overrides={"sticky_actions": 0}):
        low, high = result.ci95
        assert low <= reference_scores(result.manifest.interface)["random"] <= high, result


def test_any_character_may_stand_in_a_path(catcher, tmp_path):
    folder = tmp_path / os.fsdecode(b"exp [1] \\ * ? \xff")
    model = shutil.copytree(catcher, folder / "model")
    evaluate(model, out=folder / "out", episodes=4, workers=1)
    [result] = evaluate(model, out=folder / "out", episodes=4)
    assert (result.summary.new_episodes, Evaluation.read(result.out).games) == (0, result.games)
    write_report(result, result.out / "report.html", videos=False)
    assert upkeep.damage(result.out) == []
