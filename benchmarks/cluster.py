"""`pvp run --ray local` against the plain run on the same cores, and what an item costs the driver.

    python benchmarks/cluster.py classify 3000 --photo PHOTO --model build/networks/resnet18.onnx
    python benchmarks/cluster.py save 3000 --photo PHOTO
    python benchmarks/cluster.py trivial 300000

Rates leave out the first tenth of the items, so they are those of a long job. The start is shown by itself.
Each run has a network namespace with only loopback.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
LINKS_TO_A_FILE = 50_000  # File systems have a limit.


class Sample(NamedTuple):
    items: int
    seconds: float
    cpu_seconds: float
    megabytes: float


def write_job(folder: Path, options: argparse.Namespace) -> None:
    (folder / "media").mkdir()
    if options.job == "trivial":
        np.save(original := folder / "one.npy", np.zeros(1))
        (folder / "nodes.py").write_text("import pvp\n@pvp.node\ndef size(x) -> int:\n    return x.size\n")
        nodes = [{"name": "a", "func": {"library": "nodes.py", "name": "size"}}]
    elif options.job == "classify":
        original = options.photo
        nodes = [{"name": "a", "func": "classify", "params": {"model": str(options.model.absolute())}}]
    else:
        original = options.photo
        nodes = [{"name": "a", "func": "blur"}, {"name": "b", "func": "write_images"}]
    for number in range(options.items):
        path = folder / "media" / f"{number}{original.suffix}"
        if number % LINKS_TO_A_FILE:
            path.hardlink_to(path.with_stem(str(number - number % LINKS_TO_A_FILE)))
        else:
            shutil.copy(original, path)
    kind = "tensor" if options.job == "trivial" else "image"
    nodes.insert(0, {"name": "src", "data": {"type": kind, "source": "media"}})
    edges = [" -> ".join(node["name"] for node in nodes)]
    (folder / "job.json").write_text(json.dumps({"nodes": nodes, "edges": edges}))


def measure(folder: Path, items: int, *words: str) -> list[Sample]:
    """The command's own process at its first item, and after each tenth."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    command = [*ISOLATED, sys.executable, "-m", "pvp", "run", "job.json", "--out", "out", *words]
    began, samples = time.perf_counter(), []
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        for count, _ in enumerate(process.stdout, start=1):
            if count == 1 or count % (items // 10) == 0:
                cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
                samples.append(Sample(count, time.perf_counter() - began, cpu, memory))
    assert count == items and process.returncode == 0
    return samples


def rate(samples: list[Sample]) -> float:
    return (samples[-1].items - samples[1].items) / (samples[-1].seconds - samples[1].seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["classify", "save", "trivial"])
    parser.add_argument("items", type=int)
    parser.add_argument("--photo", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--only-ray", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_job(folder := Path(name), options)
        local = None if options.only_ray else measure(folder, options.items)
        ray = measure(folder, options.items, "--ray", "local")
    for title, samples in [("local", local), ("ray", ray)][not local :]:
        print(f"{title:6}{rate(samples):8.1f} items/s, the first after {samples[0].seconds:.1f} s")
    if local:
        print(f"ratio {rate(ray) / rate(local):8.2f}")
    cost = (ray[-2].cpu_seconds - ray[1].cpu_seconds) / (ray[-2].items - ray[1].items)
    print(f"driver{cost * 1e6:8.0f} µs of CPU for each item")
    print("driver MB at each tenth:", *(f"{sample.megabytes:.1f}" for sample in ray[1:]))


if __name__ == "__main__":
    main()
