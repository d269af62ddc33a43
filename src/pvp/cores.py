"""How many cores this process may really use."""

import math
import os
from pathlib import Path


def available_cores() -> int:
    """The CPU affinity, cut down to the container's quota."""
    allowed = os.process_cpu_count() or 1
    return min([allowed, *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_quotas(membership: Path, root: Path) -> list[int]:
    """The quota in cores of each control group around this process, for cgroup v1 and v2."""
    if not membership.exists():
        return []
    quotas = []
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            files = [root / controllers / folder / name for name in names]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if len(words) == 2 and words[0].isdigit():  # "max" and "-1" mean no quota.
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas
