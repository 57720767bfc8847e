"""Each study runs for real, on fewer runs and coarser grids than by default."""

import base64
import csv
import json
import re

import pytest

from pipeline.studies import STUDIES, lambda_study, least_squares_study, mountain_car_study
from pipeline.studies.findings import select
from serving.contract import Manifest
from tests.browser import open_page
from trainer.classic.rules import TRACES


@pytest.fixture
def study(dqn, tmp_path):
    def run(name, *options, figures):
        out = tmp_path / "é study"
        result = dqn("study", name, "--out", out, "--runs=1", *options)
        page = (out / "report.html").read_text()
        assert result["report"] == str(out / "report.html") and page.count("<img") == figures
        stored = json.loads((out / "data.json").read_text())
        assert stored["format_version"] == 2
        for table, rows in stored["tables"].items():
            with (out / f"{table}.csv").open() as file:
                assert [list(row) for row in csv.DictReader(file)] == [list(row) for row in rows]
        return stored["tables"], out

    return run


def figures_of(page):
    encoded = re.findall(r'svg\+xml;base64,([^"]+)', page.read_text())
    assert encoded
    return [base64.b64decode(svg).decode() for svg in encoded]


def test_the_list(dqn):
    assert list(dqn("study")["studies"]) == list(STUDIES) and len(STUDIES) == 8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bard"], "Did you mean 'baird'?"),
        (["baird", "--env=pong"], "dqn-ablation and atari-2013 take env"),
        (["baird", "--runs=0"], "runs from 1"),
        (["baird", "--out", __file__], "Cannot write"),
        (["DQN_ablation", "--env=pongg"], "Did you mean 'pong'?"),
        (["dqn-ablation", "--set=replay.enabled=true"], "sets replay.enabled itself"),
        (["dqn-ablation", "--episodes=0"], "episodes"),
    ],
)
def test_refusals_write_nothing(dqn, tmp_path, arguments, cause):
    assert cause in dqn("study", *arguments, status=2)["error"]
    assert not (tmp_path / "home").exists()


def test_another_report_is_not_overwritten(dqn, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    dqn("study", "baird", "--out", tmp_path, status=2)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_baird_in_a_browser(study):
    data, out = study("baird", figures=4)
    last = {row["method"]: row["projected_error"] for row in data["errors"]}
    assert last["TD(0)"] > 1000 and max(last["TDC"], last["GTD2"]) < 0.1
    assert not any("mathdefault" in svg for svg in figures_of(out / "report.html"))
    page = open_page(out / "report.html")
    assert page.title == "Baird's counterexample" and all(page.images)
    assert not (page.outside or page.scripts or page.overflows)


def test_mountain_car(study, monkeypatch):
    monkeypatch.setattr(mountain_car_study, "EPISODES", 60)
    monkeypatch.setattr(mountain_car_study, "PICTURED", (1, 60))
    data, out = study("mountain-car", figures=3)
    early, late = (max(r["cost"] for r in select(data["cost_to_go"], episode=n)) for n in (1, 60))
    assert 0 < early < late < 300
    assert data["learning_curve"][0]["steps"] > 2 * data["learning_curve"][-1]["steps"]
    assert Manifest.read(out / "model").interface.env == "MountainCar-v0"


def test_lambda(study, monkeypatch):
    grids = {"WALK_LAMBDAS": (0.0, 1.0), "WALK_STEP_SIZES": (0.1, 0.9), "WALKS_A_RUN": 2}
    grids |= {"CAR_LAMBDAS": (0.9,), "CAR_STEP_SIZES": dict.fromkeys(TRACES, (1.4,))}
    for name, value in grids.items():
        monkeypatch.setattr(lambda_study, name, value)
    data, _ = study("lambda", figures=6)
    accumulating, replacing = (row["steps"] for row in data["mountain_car"])
    assert accumulating is None and replacing < 250
    errors = [row["error"] for row in select(data["random_walk"], traces="accumulating")]
    assert max(errors[:2]) < 0.6 and errors[3] is None


def test_convergence_is_as_tabulated(study):
    cells = study("convergence", figures=0)[0]["cells"]
    assert len(cells) == 46
    expected = {"yes": "converged", "chatters": "chattered", "no": "diverged"}
    surprises = [
        (cell["task"], cell["method"], cell["approximator"], cell["measured"])
        for cell in cells
        if cell["measured"] != expected[cell["lecture"]]
    ]
    # The spiral is no counterexample for methods that follow a true gradient.
    assert surprises == [
        ("Control", "Monte Carlo", "non-linear", "converged"),
        ("Control", "Gradient Q-learning", "non-linear", "converged"),
    ]


def test_least_squares(study, monkeypatch):
    monkeypatch.setattr(least_squares_study, "SIZES", (8, 16))
    data, _ = study("least-squares", figures=4)
    errors = {row["method"]: row["error"] for row in select(data["errors"], episodes=5)}
    assert errors["LSTD"] < errors["TD(0)"] / 2
    assert len(data["times"]) == 12


def test_lspi_chain(study):
    data, _ = study("lspi-chain", figures=6)
    last = select(data["policies"], states=4)[-4:]
    assert [row["action"] for row in last] == ["right", "right", "left", "left"]


def test_the_ablation_trains_each_variant_and_resumes(study):
    options = "--steps=700", "--episodes=4"
    data, out = study("dqn-ablation", *options, figures=2)
    settings = [Manifest.read(model).settings for model in out.glob("runs/*/model")]
    switches = [(s["replay"]["enabled"], s["learning"]["target_network"]) for s in settings]
    assert len(switches) == len(set(switches)) == len(data["scores"]) == 4
    written = [path.stat().st_mtime_ns for path in out.glob("runs/*/model")]
    assert study("dqn-ablation", *options, figures=2)[0] == data
    assert written == [path.stat().st_mtime_ns for path in out.glob("runs/*/model")]


def test_the_2013_table_says_which_scores_were_reached_resumes_and_extends(study, dqn):
    small = ["replay.warmup_steps=100", "network.linear=true", "conditions.max_frames=200"]
    options = ["--env=Pong", "--steps=300", "--episodes=2", *(f"--set={one}" for one in small)]
    tables, _ = study("atari-2013", *options, figures=1)
    [row] = tables["scores"]
    assert (row["game"], row["paper"], row["reached"], row["steps"]) == ("pong", 20, False, 300)
    assert study("atari-2013", *options, figures=1)[0] == tables
    options[1] = "--steps=400"
    assert study("atari-2013", *options, figures=1)[0]["scores"][0]["steps"] == 400
    assert "not boxing" in dqn("study", "atari-2013", "--env=boxing", status=2)["error"]
