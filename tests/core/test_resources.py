import pytest

from dqn_core import resources


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}
            | {"pod/memory.max": "1000000", "pod/job/memory.max": "max"},
        ),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {"cpu/cpu.cfs_quota_us": "100000"}
            | {"cpu/cpu.cfs_period_us": "100000", "memory/job/memory.limit_in_bytes": "1000000"},
        ),
    ],
)
def test_cores_and_memory_are_the_containers(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    assert (resources.cores(), resources.memory_bytes()) == (1, 1_000_000)
