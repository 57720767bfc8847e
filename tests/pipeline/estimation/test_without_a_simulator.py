"""From a table to an estimate of a trained model, with no simulator."""

import numpy as np

from serving.policy import Policy


def test_a_log_of_costs_trains_a_model_that_keeps_to_it_and_passes(dqn, tmp_path):
    """Every action costs, so action 1, which the log never takes, would look free."""
    rng, rows = np.random.default_rng(0), ["episode;observation.cue;action;cost;terminated"]
    for row, (cue, action) in enumerate(2 * rng.integers(2, size=(2000, 2))):
        rows.append(f"{row // 10};{cue};{action};{-100 if action == cue else -300};{row % 10 == 9}")
    data = tmp_path / "last month [1].csv"
    data.write_text("\n".join(rows))

    command = ["train", "--data", data, "--set", "data.columns.reward=cost", "--run-id", "costs"]
    early = dqn(*command, "--steps", 3000)
    assert 1 not in Policy(early["model_dir"])({"cue": [0, 2]})[0]
    trained = dqn(*command, "--steps", 12000)
    assert Policy(trained["model_dir"])({"cue": [0, 2]})[0].tolist() == [0, 2]
    result = dqn("evaluate", trained["model_dir"], "--data", data)
    low, high = result["ci95"]
    assert -1200 < low < -1000 < high < -800 and result["held_out"] and result["passed"]
