"""Any one file of an evaluation may be damaged."""

import errno
import shutil
from pathlib import Path

import pytest

from dqn_core.errors import Damaged
from pipeline.evaluation import Evaluation, evaluate, upkeep
from pipeline.report import views, write_report

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format-1/runs/sample"


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut(file):
    file.write_bytes(file.read_bytes()[:-20])


def contents(folder):
    return {file: file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def evaluated(player, out, episodes=12):
    return evaluate(player, out=out, episodes=episodes, in_process=True)[0]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing is nearly all of a page's cost."""
    monkeypatch.setattr(views, "model_page", lambda *_: "<html>" + "a page " * 100 + "</html>")


@pytest.fixture
def whole(dice, tmp_path):
    """An evaluation that was played in two goes, with its report."""
    out = tmp_path / "exp [1] \\ é"
    evaluated(dice, out, 6)
    result = evaluated(dice, out)
    write_report(result, out / "report.html")
    assert upkeep.damage(out) == []
    return result


def each_file_of(whole, tmp_path):
    files = [file.relative_to(whole.out) for file in contents(whole.out)]
    assert len(files) == 9
    for number, file in enumerate(files):
        copy = shutil.copytree(whole.out, tmp_path / str(number))
        yield copy, copy / file


@pytest.mark.parametrize("harm", [flip, cut, Path.unlink])
def test_damage_to_any_file_is_named_and_mended(whole, dice, tmp_path, harm):
    for out, file in each_file_of(whole, tmp_path):
        before = contents(out)
        harm(file)
        [found] = upkeep.damage(out)
        assert file.name in found
        assert upkeep.mend(out)
        assert upkeep.damage(out) == []
        assert contents(out).keys() == before.keys()
        mended = Evaluation.read(out)
        assert (mended.games, mended.details) == (whole.games, whole.details)
        assert evaluated(dice, out).summary.new_episodes == 0


@pytest.mark.parametrize("harm", [flip, cut, Path.unlink])
def test_the_same_command_gets_past_damage_to_any_file(whole, dice, tmp_path, harm):
    for out, file in each_file_of(whole, tmp_path):
        harm(file)
        others = contents(out).keys()
        again = evaluated(dice, out)
        assert (again.games, again.details) == (whole.games, whole.details)
        assert again.summary.new_episodes <= 6
        assert Evaluation.read(out).games == whole.games
        assert others <= contents(out).keys()
        assert evaluated(dice, out).summary.new_episodes == 0


def test_a_failing_read_deletes_nothing(whole, dice, tmp_path, monkeypatch):
    read, failing = Path.read_bytes, []

    def read_bytes(path):
        if path in failing:
            raise OSError(errno.EIO, "Input/output error")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    for out, file in each_file_of(whole, tmp_path):
        before = contents(out)
        failing.append(file)
        assert "could not be read" in upkeep.damage(out)[0]
        assert "Nothing" in upkeep.mend(out)[0]
        failing.clear()
        assert contents(out) == before
        failing.append(file)
        assert evaluated(dice, out).games == whole.games
        failing.clear()
        assert before.keys() <= contents(out).keys()


def test_a_changed_length_is_caught_as_well_as_a_changed_score(whole):
    file = whole.out / "episodes.jsonl"
    file.write_text(file.read_text().replace('"steps": 12', '"steps": 13'))
    with pytest.raises(Damaged, match="checksum"):
        Evaluation.read(whole.out)


def test_what_cannot_be_made_again_is_set_aside_whole(whole):
    shutil.rmtree(whole.out / "games")
    assert upkeep.damage(whole.out) == []
    cut(whole.out / "episodes.jsonl")
    upkeep.mend(whole.out)
    assert upkeep.damage(whole.out) == []
    assert len(list(whole.out.glob("*.damaged"))) == 3


def test_random_plays_lost_scores_are_named_too(catcher, tmp_path):
    result = evaluated(catcher, tmp_path)
    write_report(result, tmp_path / "report.html")
    store = tmp_path / "games" / result.summary.series.played_at_random().key
    file = min(store.glob("*.games.json"))  # how many there are depends on the time taken
    file.unlink()
    assert upkeep.damage(tmp_path) == [f"{file} is missing."]
    upkeep.mend(tmp_path)
    assert upkeep.damage(tmp_path) == []


def test_a_comparison_is_checked_too(whole, dice, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "comparison_page", lambda *_: "<html></html>")
    both = write_report([whole, evaluated(dice, tmp_path / "b")], tmp_path / "both/report.html")
    assert upkeep.damage(both.html.parent) == []
    flip(both.summary_file)
    assert "summary.json is damaged" in upkeep.damage(both.html.parent)[0]


def test_format_1_is_whole_until_a_score_changes(tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    out = run / "evaluation"
    assert upkeep.damage(out) == []
    [file] = out.glob("games/*/*.games.json")
    before = file.read_text()
    file.write_text(before.replace(",1.0,", ",9.0,", 1))
    assert file.read_text() != before
    assert file.name in upkeep.damage(out)[0]
    again = evaluated(run / "model", out, 20)
    assert (again.mean, again.summary.new_episodes) == (1, 20)
