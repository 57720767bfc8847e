import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from dqn_core.errors import BadInput
from serving import model_config, upkeep
from serving.history import Event, Score
from serving.registry import Overtaken, Registry
from tests.homes import add_version, contents, hollow_model, publish_scored


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "home")


def entries(registry):
    config = text_format.Parse(registry.config_file.read_text(), ModelServerConfig())
    assert config.WhichOneof("config") == "model_config_list"
    return {entry.name: entry for entry in config.model_config_list.config}


def test_the_config_pins_one_version_in_tf_servings_own_terms(tmp_path):
    registry = Registry(tmp_path / 'a "quoted" \\ café')
    publish_scored(registry, 1, 2)
    publish_scored(registry, 1, name="canary")
    entry = entries(registry)["game"]
    assert entry.base_path == str(registry.dir / "game")
    assert entry.model_platform == "tensorflow"
    assert entry.model_version_policy.specific.versions == [2]
    assert not entry.version_labels
    assert model_config.read(registry.config_file) == {"canary": 1, "game": 2}


def test_init_makes_an_empty_config_and_rebuilds_a_lost_one(dqn, registry):
    assert dqn("init")["live"] == {}
    assert entries(registry) == {}
    publish_scored(registry, 1, 2, 3)
    registry.rollback("game")
    written = registry.config_file.read_bytes()
    registry.config_file.unlink()
    dqn("init")
    assert registry.config_file.read_bytes() == written


def test_an_entry_that_is_not_ours_is_kept(registry):
    (registry.dir / "other" / "10").mkdir(parents=True)
    (registry.dir / "other" / "9").mkdir()
    registry.config_file.write_text(
        'model_config_list { config { name: "other" base_path: "/o" } }'
    )
    publish_scored(registry, 1)
    assert entries(registry)["other"].base_path == "/o"
    assert registry.pins() == {"other": 10, "game": 1}


@pytest.mark.parametrize(
    "text", [b"", b"model_config_list {", b"\xff", b'model_config_list { config { name: ".." } }']
)
def test_a_damaged_config_is_named_and_stops_no_rollback(dqn, registry, text):
    publish_scored(registry, 1, 2)
    registry.config_file.write_bytes(text)
    assert "models.config is damaged" in dqn("status")["damage"][0]
    assert dqn("rollback", "game")["version"] == 1
    assert registry.pins() == {"game": 1}
    assert (registry.dir / ".damaged-models.config").read_bytes() == text


def test_no_flipped_bit_in_the_config_goes_unseen_or_outlasts_a_repair(registry):
    publish_scored(registry, 1, 2, 3)
    whole, expected = registry.config_file.read_bytes(), entries(registry)
    # In the name, the path, the platform and the version.
    for place in [whole.index(word) for word in (b"game", b"/home", b"tensorflow", b"3\n")]:
        for bit in (1, 4):
            flipped = bytearray(whole)
            flipped[place] ^= bit
            registry.config_file.write_bytes(flipped)
            assert upkeep.damage(registry)
            assert upkeep.mend(registry)
            assert entries(registry) == expected


def test_a_newer_history_is_refused_and_never_replaced(dqn, registry):
    publish_scored(registry, 1, 2)
    (registry.dir / "registry.json").write_text('{"format_version": 9}')
    before = contents(registry.dir)
    for command in (["status"], ["rollback", "game"], ["prune", "--keep", 0], ["init"], ["repair"]):
        assert "format version 9" in dqn(*command, status=2)["error"]
    assert contents(registry.dir) == before


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_text("{")])
def test_the_history_outlives_either_of_its_files(dqn, registry, spoil):
    publish_scored(registry, 1, 2, 3)
    for file, live in [("registry.json", 2), ("registry-copy.json", 1)]:
        spoil(registry.dir / file)
        assert file in dqn("status")["damage"][0]
        assert dqn("rollback", "game")["version"] == live
        assert dqn("status")["damage"] == []
    assert registry.read().lineage("game").scores("") == {1: (1, 100), 2: (2, 100), 3: (3, 100)}


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_text("{")])
def test_a_history_with_no_copy_is_rebuilt_from_the_versions(dqn, registry, spoil):
    registry.init("/models")
    publish_scored(registry, 1, 2, 3)
    registry.rollback("game")
    (registry.dir / "registry-copy.json").unlink()
    spoil(registry.dir / "registry.json")
    assert "dqn repair" in dqn("rollback", "game", status=2)["error"]
    assert "registry.json" in dqn("status")["damage"][0]
    assert dqn("prune", "--keep", 0)["removed"] == []
    assert dqn("repair")["remaining"] == []
    lineage = registry.read().lineage("game")
    assert (lineage.standing, lineage.withdrawn, lineage.held) == ([1, 2], {3}, True)
    assert registry.references(lineage, "") == [2, 1]  # which was the better is no longer known
    assert dqn("rollback", "game")["version"] == 1
    assert entries(registry)["game"].base_path == "/models/game"


@pytest.mark.parametrize(
    "change",
    [Registry.init, lambda one: publish_scored(one, 3), lambda one: one.rollback("game")],
    ids=["init", "publish", "rollback"],
)
def test_no_change_leaves_a_pin_that_tf_serving_could_not_load(registry, tmp_path, change):
    publish_scored(registry, 1, 2)
    for number, name in enumerate(["gone", "torn", "torn", "copied"], start=10):
        add_version(registry, hollow_model(tmp_path, number), name)
    shutil.copytree(tmp_path / "model-13", registry.dir.parent / "runs/night/model")
    model_config.write(registry.config_file, str(registry.dir), {"by-hand": 1})
    shutil.rmtree(registry.dir / "gone")
    for name, version in [("torn", 2), ("copied", 1)]:
        (registry.path(name, version) / "saved_model.pb").write_text("torn")
    change(registry)
    assert registry.pins() == {"game": registry.read().lineage("game").live, "torn": 1, "copied": 1}
    assert registry.read().lineage("torn").lost == {2}
    assert contents(registry.path("copied", 1)) == contents(tmp_path / "model-13")
    assert upkeep.damage(registry) == []


def test_a_note_that_is_not_utf_8_stops_no_rollback(dqn, registry):
    publish_scored(registry, 1, 2)
    result = dqn("rollback", "game", "--why", os.fsdecode(b"caf\xe9"))
    assert (result["version"], result["reason"][-9:]) == (1, "caf\\udce9")


def test_rollbacks_go_further_back_and_hold_until_the_release(dqn, registry):
    publish_scored(registry, 1, 2, 3)
    assert dqn("rollback", "game", "--why", "slow") == {
        "name": "game",
        "version": 2,
        "changed": True,
        "reason": "Rolled back from version 3 to 2: slow",
    }
    assert dqn("rollback", "game")["version"] == 1
    assert "no earlier version" in dqn("rollback", "game", status=2)["error"]
    with pytest.raises(Overtaken):
        publish_scored(registry, 4)
    assert dqn("release", "game")["changed"]
    assert not dqn("release", "game")["changed"]
    publish_scored(registry, 4)
    assert registry.pins() == {"game": 4}
    # The withdrawn 2 and 3 are passed over, but can be asked for.
    assert dqn("rollback", "game")["version"] == 1
    assert dqn("rollback", "game", "--to", 3)["version"] == 3
    assert registry.read().lineage("game").withdrawn == {2, 4}
    assert dqn("rollback", "game", "--offline")["version"] is None
    assert entries(registry) == {}


def test_a_rollback_never_pins_damaged_files(dqn, registry):
    publish_scored(registry, 1, 2, 3)
    (registry.path("game", 2) / "saved_model.pb").write_text("torn")
    assert "damaged" in dqn("rollback", "game", "--to", 2, status=2)["error"]
    assert "no version 9" in dqn("rollback", "game", "--to", 9, status=2)["error"]
    assert dqn("rollback", "game")["version"] == 1


@pytest.mark.parametrize("name", ["../up", 'a"b', "a b", "", "models.config", "Registry.json"])
def test_a_name_cannot_leave_the_home_or_break_the_config(dqn, tmp_path, name):
    model = hollow_model(tmp_path, 1)
    for command in (["rollback", name], ["release", name], ["publish", model, "--name", name]):
        assert "not allowed" in dqn(*command, status=2)["error"]
    assert list(tmp_path.iterdir()) == [model]


def test_a_misspelt_name_gets_the_nearest(dqn, registry):
    publish_scored(registry, 1)
    assert "Did you mean 'game'" in dqn("rollback", "gmae", status=2)["error"]


def test_the_serving_root_is_stored_once(dqn, registry, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DQN_SERVING_ROOT", "/models")
        publish_scored(registry, 1, 2)
    moved = Registry(registry.dir.parent.rename(tmp_path / "mounted elsewhere"))
    assert moved.rollback("game").version == 1
    assert entries(moved)["game"].base_path == "/models/game"
    moved.init("gs://bucket/models/")
    assert entries(moved)["game"].base_path == "gs://bucket/models/game"
    assert "must start with" in dqn("init", "--serving-root", "models", status=2)["error"]


def test_a_version_is_a_private_readable_copy_of_the_model_alone(registry, tmp_path):
    model = hollow_model(tmp_path, 1)
    original = contents(model)
    (model / "notes.txt").write_text("private")
    (model / "saved_model.pb").chmod(0o600)
    with registry.candidate(model) as candidate:
        (model / "saved_model.pb").write_text("overwritten while it is judged")
        registry.commit(candidate, registry.read().lineage("game"), reason="")
    assert contents(registry.path("game", 1)) == original
    mode = (registry.path("game", 1) / "saved_model.pb").stat().st_mode
    assert mode == registry.config_file.stat().st_mode


def test_a_folder_that_the_history_lacks_is_never_overwritten(registry):
    registry.path("game", 1).mkdir(parents=True)
    publish_scored(registry, 1)
    assert registry.pins() == {"game": 2}


def test_no_publish_replaces_a_pin_that_the_history_does_not_know(registry):
    publish_scored(registry, 1, 2)
    model_config.write(registry.config_file, str(registry.dir), {"game": 1})
    publish_scored(registry, 1, name="other")
    with pytest.raises(BadInput, match="pins version 1"):
        publish_scored(registry, 3)
    assert registry.pins() == {"game": 1, "other": 1}


def test_of_publishes_judged_against_one_version_only_one_commits(registry, tmp_path):
    publish_scored(registry, 1)
    lineage = registry.read().lineage("game")

    def attempt(number):
        with registry.candidate(hollow_model(tmp_path, number)) as candidate:
            registry.commit(candidate, lineage, reason="")

    with ThreadPoolExecutor(6) as pool:
        errors = [job.exception() for job in [pool.submit(attempt, n) for n in range(10, 16)]]
    assert sorted(isinstance(error, Overtaken) for error in errors) == [False] + [True] * 5
    assert None in errors
    assert registry.on_disk("game") == {1, 2}


def test_the_reference_is_the_best_standing_version_by_all_its_episodes(registry):
    publish_scored(registry, 10, 20, 19, 30)
    assert registry.references(registry.read().lineage("game"), "") == [4]
    registry.rollback("game")
    assert registry.references(registry.read().lineage("game"), "") == [2]
    # Version 2 was lucky: as a reference it scores 16, so 18 in all. The same episodes count once.
    again = Score(model_id=f"{2:016x}", seed=1, games=100, mean=16)
    for _ in range(2):
        registry.note(Event(name="game", action="refuse", reason="", scores=[again]))
    lineage = registry.read().lineage("game")
    assert lineage.scores("")[2] == (18, 200)
    assert registry.references(lineage, "") == [3]


def test_scores_are_pooled_only_within_one_simulator(registry):
    publish_scored(registry, 10, 20, 15)
    assert registry.references(registry.read().lineage("game"), "edited") == [2, 3]
    means = {2: 1, 3: 2}
    scores = [
        Score(model_id=f"{version:016x}", seed=0, games=20, mean=mean, simulator="edited")
        for version, mean in means.items()
    ]
    registry.note(Event(name="game", action="refuse", reason="", scores=scores))
    lineage = registry.read().lineage("game")
    assert lineage.scores("edited") == {2: (1, 20), 3: (2, 20)}
    assert (registry.references(lineage, "edited"), registry.references(lineage, "")) == ([3], [2])


def test_a_lost_version_sets_the_bar_until_the_next_publish(dqn, registry):
    publish_scored(registry, 1, 9, 5)
    (registry.path("game", 2) / "saved_model.pb").write_text("torn")
    assert "version 2" in dqn("repair")["mended"][0]
    assert registry.references(registry.read().lineage("game"), "") == [2]
    publish_scored(registry, 8.9)
    assert registry.references(registry.read().lineage("game"), "") == [4]


@pytest.mark.parametrize(
    ("versions", "change", "after"),
    [
        (0, lambda registry: publish_scored(registry, 5), 1),
        (2, lambda registry: publish_scored(registry, 5), 3),
        (3, lambda registry: registry.rollback("game"), 2),
    ],
    ids=["first publish", "publish", "rollback"],
)
def test_a_kill_at_any_point_leaves_the_change_made_or_not_made(
    registry, tmp_path, monkeypatch, versions, change, after
):
    publish_scored(registry, *range(versions))
    leftovers = []

    def photographed(step):
        """A kill leaves what is on disk at that moment, with no clean-up."""

        def call(*arguments, **options):
            leftovers.append(Registry(tmp_path / f"killed-{len(leftovers)}"))
            shutil.copytree(registry.dir, leftovers[-1].dir)
            return step(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for step in ("rename", "replace", "fsync"):
            patch.setattr(os, step, photographed(getattr(os, step)))
        change(registry)

    lives = set()
    for killed in leftovers:
        lineage = killed.read().lineage("game")
        lives.add(lineage.live)
        assert killed.pins().get("game") == lineage.live
        assert lineage.held == (after < versions and lineage.live == after)
        for version in killed.on_disk("game"):
            assert contents(killed.path("game", version)) == contents(
                registry.path("game", version)
            )
        if lineage.live != after:
            change(killed)
        assert killed.pins() == registry.pins()
        assert killed.on_disk("game") == registry.on_disk("game")
        assert len(killed.read().events) == versions + 1
    assert lives == {versions or None, after}


def test_any_history_agrees_with_a_plain_model_of_it(tmp_path):
    homes = count()

    @settings(max_examples=12)
    @given(
        st.lists(st.sampled_from(["publish", "publish", "back"]) | st.integers(1, 3), max_size=9)
    )
    def check(steps):
        registry = Registry(tmp_path / str(next(homes)))
        withdrawn = {}
        for step in steps:
            standing = [version for version, gone in withdrawn.items() if not gone]
            if step == "publish":
                publish_scored(registry, 0)
                withdrawn[len(withdrawn) + 1] = False
                continue
            to = None if step == "back" else step
            if (target := to or max(standing[:-1], default=None)) not in withdrawn:
                with pytest.raises(BadInput):
                    registry.rollback("game", to)
                continue
            registry.rollback("game", to)
            registry.release("game")
            withdrawn |= {version: version > target for version in withdrawn if version >= target}
        lineage = registry.read().lineage("game")
        assert lineage.withdrawn == {version for version, gone in withdrawn.items() if gone}
        assert registry.pins().get("game") == max(
            withdrawn.keys() - lineage.withdrawn, default=None
        )

    check()
