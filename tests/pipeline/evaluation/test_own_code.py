"""A user's own simulator and rule: masks, arguments, edits, and logs of what was played."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation import RandomPolicy, RulePolicy, evaluate
from pipeline.report import write_report
from tests.browser import open_page
from trainer import envs

SIMULATOR = """
import gymnasium

class Till(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, {} * action, True, False, {{}}

gymnasium.register("Till-v0", Till)
"""


def here(players, out, **options):
    return evaluate(players, out=out, in_process=True, **{"episodes": 20} | options)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    for module in ("my_till", "my_rules"):
        sys.modules.pop(module, None)
    gymnasium.registry.pop("Till-v0", None)


def test_no_player_takes_an_illegal_action(shelf, shopper, tmp_path):
    names = ("dearest", "cheapest", "whimsical")
    players = [shopper, RandomPolicy(shelf), *(RulePolicy(f"tests.toys:{n}", shelf) for n in names)]
    model, random, dearest, cheapest, whimsical = here(players, tmp_path, episodes=100)
    assert model.scores.tolist() == dearest.scores.tolist()
    # Of two items in four, the dearer is worth 7/3 on average and the cheaper 2/3.
    means = [one.mean / 8 for one in (dearest, cheapest, random, whimsical)]
    assert means == pytest.approx([7 / 3, 2 / 3, 1.5, 1.5], abs=0.12)
    [exploring] = here(shopper, tmp_path / "e", episodes=100, overrides={"epsilon": 0.5})
    assert exploring.mean / 8 == pytest.approx((7 / 3 + 1.5) / 2, abs=0.12)
    assert here(players[-1], tmp_path / "again")[0].games == whimsical.games[:20]


def test_a_rule_that_cannot_play_is_named(shelf, tmp_path):
    with pytest.raises(DqnError, match=r"tests.toys:careless returned 3, where the legal"):
        here(RulePolicy("tests.toys:careless", shelf), tmp_path)
    for name, message in [
        ("tests.toys:absent", "no function 'absent'"),
        ("nowhere:rule", "Could not import 'nowhere'"),
        ("os:getcwd", "must take an observation"),
    ]:
        with pytest.raises(BadInput, match=message):
            RulePolicy(name, shelf)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_episodes_count_only_for_the_code_that_played_them(own_folder):
    def played(reward, action, out="out"):
        (own_folder / "my_till.py").write_text(SIMULATOR.format(reward))
        (own_folder / "my_rules.py").write_text(f"def rule(observation):\n    return {action}\n")
        rule = RulePolicy("my_rules:rule", envs.describe("my_till:Till-v0"))
        [result] = evaluate(rule, out=out, episodes=3, workers=1)
        return result

    first = played(2, 1, "first")
    assert (first.mean, played(2, 1, "first").summary.new_episodes) == (2, 0)
    assert played(2, "False", "first").mean == 0
    first, edited = played(2, 1, "first"), played(500, 1)
    assert edited.mean == 500
    report = write_report([first, edited], "both.html")
    assert not report.summary.pairs[0].same_simulator
    assert "different simulators" in report.remarks[0]
    assert "beats" not in report.html.read_text().partition("</title>")[0]


def test_a_what_if_is_labelled_and_a_rule_plays_beside_the_model(dqn, shopper, tmp_path):
    [plain] = here(shopper, tmp_path / "plain")
    options = ("--episodes", 20, "--env-arg", "price=10", "--workers", 1, "--no-videos")
    result = dqn("evaluate", shopper, "tests.toys:cheapest", *options)
    model, rule = result["evaluations"]
    assert model["mean"] == pytest.approx(10 * plain.mean)
    assert (model["what_if"], model["warnings"]) == ({"price": 10}, [])
    assert model["mean"] > model["random"]["mean"]["value"] > rule["mean"]
    assert rule["warnings"] == ["It does no better than random play."]

    page = open_page(f"{model['out']}/report.html", width=390)
    assert "What-if: played with price=10" in page.text
    assert "Random play scores" in page.text[:400]
    for atari_or_alarm in ("game", "frame", "cut off by"):
        assert atari_or_alarm not in page.text.lower()
    assert not page.overflows


def test_each_episode_is_recorded_once_with_its_probabilities(shopper, tmp_path):
    out, logs = tmp_path / "out", tmp_path / "logs [1]"
    job = {"overrides": {"epsilon": 0.5}, "record": logs}
    here(shopper, out, episodes=5, overrides=job["overrides"])  # played before, and not recorded
    here(shopper, out, episodes=11, **job)
    [result] = evaluate(shopper, out=out, episodes=30, workers=2, **job)
    assert here(shopper, tmp_path / "fewer", episodes=9, **job)[0].games == result.games[:9]
    damaged = min(logs.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert here(shopper, out, episodes=30, **job)[0].summary.new_episodes == 8

    rows = [row for file in logs.iterdir() for row in pq.ParquetFile(file).read().to_pylist()]
    rows.sort(key=lambda row: int(row["episode"].rpartition("-")[2]))
    assert [row["observation.day"] for row in rows] == list(range(8)) * 30
    assert np.reshape([row["reward"] for row in rows], (30, 8)).sum(1).tolist() == [*result.scores]
    for row in rows:
        greedy = row["action"] == np.flatnonzero(row["action_mask"])[-1]
        assert row["probability"] == (0.75 if greedy else 0.25)
        assert row["truncated"] == (row["step"] == 7)


def test_a_recording_is_a_log_to_estimate_from(dqn, shopper, tmp_path):
    [truth] = here(shopper, tmp_path / "truth", episodes=300)
    here(shopper, tmp_path, episodes=300, seed=1, overrides={"epsilon": 0.5}, record=tmp_path / "l")
    result = dqn("evaluate", shopper, "--data", tmp_path / "l")
    assert result["logged_mean"] < result["ci95"][0] < result["mean"] < result["ci95"][1]
    assert result["mean"] == pytest.approx(truth.mean, abs=0.8)
    assert Path(result["report"]).is_file()
    refused = dqn("evaluate", shopper, "--data", tmp_path / "l", "--episodes", 5, status=2)
    assert "takes no --episodes" in refused["error"]
