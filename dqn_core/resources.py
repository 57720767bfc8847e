"""The cores and memory that this process may use: the container's, not the node's."""

import math
import os
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    """The number of cores that the affinity mask and the CPU quota allow, or `$DQN_CORES`."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [text.split() for text in _limits("", "cpu.max")]
    quotas += map(
        list,
        zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=True),
    )
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    if (asked := os.environ.get("DQN_CORES", "").strip()).isdecimal():
        shares.append(max(int(asked), 1))
    return min([allowed or 1, *shares])


def memory_bytes() -> int:
    """The machine's memory, or the container's limit where that is lower."""
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def _limits(controller: str, name: str) -> list[str]:
    """A limit's value in our control group and each one above it. Version 2 has controller ''."""
    if not MEMBERSHIP.exists():
        return []
    files = []
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            ours = Path(group.lstrip("/"))
            files += [CGROUPS / controller / folder / name for folder in (ours, *ours.parents)]
    return [file.read_text().strip() for file in files if file.exists()]
