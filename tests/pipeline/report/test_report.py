import base64
import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from dqn_core.errors import BadInput
from pipeline.evaluation import RandomPolicy
from pipeline.evaluation.episodes import EpisodeStore
from pipeline.evaluation.plan import Series, share_out
from pipeline.evaluation.results import CurvePoint, gather
from pipeline.evaluation.storage import Location
from pipeline.evaluation.worker import play_unit
from pipeline.report import write_report
from pipeline.report.figures import style
from pipeline.report.pages import number
from pipeline.report.plots import learning_curves
from pipeline.report.random_play import random_plays, warnings
from pipeline.report.write import write_reports
from serving.contract import NAMED_CONDITIONS, Conditions
from tests.browser import open_page
from tests.evaluations import evaluation
from trainer import envs

SCORES = np.random.default_rng(0).integers(5, 22, 60)
CURVE = [CurvePoint(step=step, score=step / 100 - 21, mean_max_q=0.5) for step in range(0, 4000, 5)]
HOSTILE = '=1+$x_$ <script>alert("é")<b>'


def played(out, game, **conditions):
    series = Series.of(RandomPolicy(envs.describe(game)), 0, None, conditions, ())
    folder = Location.of(out)
    [share] = share_out([(series, folder / "games", range(3))], 1)
    play_unit(share.units[0], (), stopped=lambda: False)
    return gather(series, EpisodeStore(folder / "games", 3), folder, [], new_episodes=3, seconds=1)


def test_the_page_opens_offline_and_starts_with_the_result(tmp_path):
    result = evaluation(tmp_path / "pong", SCORES, CURVE, name=HOSTILE)
    page = open_page(write_report([result], tmp_path / "page.html", videos=False).html, width=420)
    opening = page.text[:500]
    assert f"Pong: a mean score of {SCORES.mean():.1f}" in opening
    assert f"{(SCORES.mean() + 20.7) / 35.3:.0%} of the way" in opening
    assert "sticky actions at 0.25" in opening
    assert HOSTILE.upper() in opening
    for phrase in ("Interquartile mean", "It overestimates", "+0.50", "Never used: LEFT"):
        assert phrase in page.text
    assert (
        "DQN, 2015 paper\t18.9\t50,000,000\tepsilon 0.05 no sticky actions at most 18,000"
        in page.text
    )
    assert len(page.images) == 7
    assert all(page.images)
    assert (page.scripts, page.outside, page.overflows) == (0, [], False)


def test_the_videos_play_and_cut_off_episodes_are_counted(tmp_path):
    result = played(tmp_path / "out", "space_invaders", max_frames=600)
    page = open_page(write_report([result], tmp_path / "page.html").html)
    assert page.videos == pytest.approx([151 / 30] * 2, abs=0.1)
    assert f"Best episode: a score of {number(result.scores.max())}" in page.text
    assert "3 of 3 episodes cut off" in page.text


def test_a_replay_that_goes_another_way_or_cannot_be_drawn_is_not_shown(tmp_path):
    result = played(tmp_path / "catch", "catch")
    wrong = result.details.best.model_copy(update={"score": 7})
    details = result.details.model_copy(update={"best": wrong})
    report = write_report(replace(result, details=details), tmp_path / "a.html")
    assert "the environment is not the same here" in report.html.read_text()
    report = write_report(played(tmp_path / "d", "tests.toys:Dice-v0"), tmp_path / "b.html")
    assert "cannot be drawn" in report.html.read_text()


def test_one_episode_makes_a_page(tmp_path):
    report = write_report(evaluation(tmp_path / "one", [0]), tmp_path / "page.html", videos=False)
    assert "One episode says nothing about the spread." in report.html.read_text()


def test_two_models_are_compared_episode_by_episode(dqn, tmp_path):
    # The gain is far smaller than the spread of the scores, so only pairing can show it.
    gain = np.tile([0, 1], 30)
    old = evaluation(tmp_path / "old", [*SCORES, 21, 21], CURVE)
    new = evaluation(tmp_path / "new", SCORES + gain, CURVE, name=HOSTILE)
    result = dqn("report", old.out, new.out, "--out", tmp_path / "both.html")
    [pair] = result["pairs"]
    assert (pair["baseline"], pair["episodes"], pair["difference"]["value"]) == ("old", 60, 0.5)
    assert pair["difference"]["ci95"] == pytest.approx([0.37, 0.63], abs=0.02)
    wins = np.sign(np.subtract.outer(SCORES + gain, SCORES)).mean() / 2 + 0.5
    assert pair["probability_of_improvement"]["value"] == pytest.approx(wins)
    assert json.loads((tmp_path / "summary.json").read_text())["pairs"] == [pair]

    page = open_page(tmp_path / "both.html")
    assert page.title == f"Pong: {HOSTILE} beats old"
    assert (page.scripts, list(map(bool, page.images))) == (0, [True, True])
    rows = list(csv.DictReader((tmp_path / "both.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["score"]) for row in rows] == [*old.scores, *new.scores]
    assert rows[-1]["model"] == "'" + HOSTILE  # text, not a formula


def test_scores_under_other_conditions_are_not_compared(dqn, tmp_path):
    sticky = evaluation(tmp_path / "a", SCORES)
    plain = evaluation(tmp_path / "b", SCORES, conditions=Conditions(sticky_actions=0))
    result = dqn("report", sticky.out, plain.out, "--out", tmp_path / "page.html", status=2)
    assert "sticky_actions: 0.25 vs 0" in result["error"]
    assert not (tmp_path / "page.html").exists()
    # A job that played both still leaves each its own page.
    assert write_reports([sticky, plain], videos=False, own_folder=True)[0] is None
    assert sorted(tmp_path.rglob("*.html")) == [e.out / "report.html" for e in (sticky, plain)]


def test_a_study_is_grouped_by_settings_and_lists_what_is_missing(tmp_path):
    scales = {"pong": (-20.7, 14.6), "breakout": (1.7, 30.5), "boxing": (0.1, 12.1)}
    scales |= {"freeway": (0, 29.6), "pacman": (0, 1)}  # the last has no published score
    cells = [(double, game, seed) for double in (0, 1) for game in scales for seed in range(3)]
    lacking = {(1, "pong", 2), *((0, "freeway", seed) for seed in range(3))}
    results = []
    for double, game, seed in (cell for cell in cells if cell not in lacking):
        random, human = scales[game]
        score = random + (0.5 + double / 2 + (seed - 1) / 10) * (human - random)
        settings = {
            "seed": seed,
            "learning": {"double": bool(double)},
            "evaluation": {"seed": seed},
        }
        out = tmp_path / f"{game}-{double}-{seed}"
        results.append(evaluation(out, [score - 9, score + 9], game=game, settings=settings))
    report = write_report(results, tmp_path / "study.html")

    study = report.summary.study
    plain, double = study.groups
    assert (study.games, study.left_out) == (["boxing", "breakout", "pong"], ["freeway", "pacman"])
    assert (plain.missing, double.missing) == ({"freeway": [0, 1, 2]}, {"pong": [2]})
    assert plain.aggregate.interquartile_mean.value == pytest.approx(0.5)
    low, high = plain.aggregate.interquartile_mean.ci95
    assert 0.3 < low < 0.45 < 0.55 < high < 0.7  # the seeds' spread, not the games' far larger one
    assert double.aggregate.difference.value == pytest.approx(0.475)
    assert double.aggregate.probability_of_improvement.value == 1
    page = open_page(report.html)
    assert page.title == "B (double=True) beats A (double=False)"
    assert "Missing from B (double=True): Pong seed 2." in page.text
    assert list(map(bool, page.images)) == [True, True]


def test_one_seed_an_environment_gives_no_interval_over_seeds(tmp_path):
    conditions = NAMED_CONDITIONS["nature2015"]
    results = [
        evaluation(tmp_path / g, SCORES, game=g, conditions=conditions) for g in ("pong", "qbert")
    ]
    [group] = write_report(results, tmp_path / "page.html").summary.study.groups
    assert group.aggregate.interquartile_mean.ci95 is None


def test_a_summary_that_is_not_the_reports_own_is_never_overwritten(tmp_path):
    a, b = (evaluation(tmp_path / name, SCORES) for name in "ab")
    before = (a.out / "summary.json").read_text()
    assert write_report([a, b], a.out / "both.html").summary_file == a.out / "both.summary.json"
    assert (a.out / "summary.json").read_text() == before
    for _ in range(2):
        assert (
            write_report([a, b], tmp_path / "both.html").summary_file == tmp_path / "summary.json"
        )


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("episodes.jsonl", lambda text: text[:-30]),
        ("episodes.jsonl", lambda text: text.split("\n", 1)[1]),
        ("episodes.jsonl", lambda text: text.replace('"score": ', '"score": 9', 1)),
        ("summary.json", lambda text: text[:50]),
    ],
)
def test_a_damaged_evaluation_is_refused(tmp_path, file, damage):
    out = evaluation(tmp_path / "out", SCORES).out
    (out / file).write_text(damage((out / file).read_text()))
    with pytest.raises(BadInput, match="damaged"):
        write_report([out], tmp_path / "page.html")
    shutil.rmtree(out)
    with pytest.raises(BadInput, match="not a finished evaluation"):
        write_report([out], tmp_path / "page.html")


def test_numbers_keep_the_digits_that_matter():
    values = (12345.6, 18.94, 1, -0.0, 0.0042, -20.7)
    assert " ".join(map(number, values)) == "12,346 18.9 1.00 0 0.0042 \N{MINUS SIGN}20.7"


def test_one_environments_seeds_have_a_median_of_their_own(tmp_path):
    results = [
        evaluation(tmp_path / str(seed), [score - 1, score + 1], settings={"seed": seed})
        for seed, score in enumerate((1, 2, 12))
    ]
    report = write_report(results, tmp_path / "page.html")
    [group] = report.summary.study.groups
    assert (group.aggregate.median.value, group.aggregate.mean.value) == (2, 5)
    assert "over 3 training seeds" in report.html.read_text()


@pytest.mark.parametrize(
    ("scores", "counts", "epsilon", "expected"),
    [
        (SCORES, (9, 1, 0, 0), 0, []),
        (SCORES, (0, 900, 0, 0), 0, ["same action, FIRE."]),
        (SCORES, (11, 867, 11, 11), 0.05, ["same action, FIRE, apart from exploration."]),
        (SCORES, (30, 850, 10, 10), 0.05, []),
        ([-21, -21, -20.5], (1, 1, 1, 1), 0, ["no better than random play."]),
        ([-21, -21, -18], (1, 1, 1, 1), 0, ["as far as these episodes can tell."]),
    ],
)
def test_a_policy_that_has_learnt_nothing_is_told_so(tmp_path, scores, counts, epsilon, expected):
    result = evaluation(tmp_path, scores, conditions=Conditions(epsilon=epsilon))
    result = replace(result, games=[one._replace(action_counts=counts) for one in result.games])
    [random] = random_plays([result]).values()
    found = warnings(result, random)
    assert all(map(str.endswith, found, expected, strict=True))


def test_evaluations_during_training_are_drawn():
    curve = [CurvePoint(step=100, score=1), CurvePoint(step=200, score=2, evaluation=7)]
    with style():
        image = learning_curves([("exploring", 0, curve)], "score", "score")
    assert b"evaluated during training" in base64.b64decode(image.partition("base64,")[2][:-2])
