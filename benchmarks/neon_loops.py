"""An estimate of NEON's speed: llvm-mca's cycles for the inner loops of each network's kernels.

python benchmarks/neon_loops.py [--mca llvm-mca-22] [NETWORK]...

llvm-mca simulates one core's pipelines, and takes every load to hit L1. The peak is its own rate for a loop
of nothing but multiply-adds. That is two a cycle for Neoverse N1, but one for Cortex-A76, which LLVM models
as the older Cortex-A57. The real A76 has the N1's pipelines, so the N1's figure is the harder and truer one.
"""

import argparse
import re
import subprocess
from functools import cache
from typing import NamedTuple

from networks import TUNED_ON, model_path

import pvp.nn
from pvp.nn.codegen.compiler import assembly
from pvp.nn.codegen.emitter import module
from pvp.nn.export.machines import machine_for
from pvp.nn.kernels.base import signature
from pvp.nn.kernels.direct import Direct
from pvp.nn.kernels.sliding import Sliding
from pvp.nn.kernels.winograd import Winograd

CPUS = ("cortex-a76", "neoverse-n1")
_TURNS = 100
_INNERMOST_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?\t(?:b|cb|tb).*\1\n)", re.MULTILINE)


class Loop(NamedTuple):
    text: str

    @property
    def multiply_adds(self):
        return len(re.findall(r"\tfm(?:la|ul)\t", self.text))

    @property
    def spills(self):
        """Instructions that touch the stack."""
        return self.text.count("[sp")

    def share_of_peak(self, cpu, mca):
        return _rate(self, cpu, mca) / _rate(_PEAK, cpu, mca)


_PEAK = Loop("".join(f"\tfmla\tv{i}.4s, v30.4s, v31.s[0]\n" for i in range(24)))


@cache
def _rate(loop, cpu, mca):
    command = [
        mca,
        "-mtriple=aarch64",
        f"-mcpu={cpu}",
        f"-iterations={_TURNS}",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input=loop.text, capture_output=True, text=True, check=True).stdout
    return loop.multiply_adds / (int(re.search(r"Total Cycles: +(\d+)", report)[1]) / _TURNS)


def inner_loops(kernel, machine):
    """Those of the matrix-product tile, or for a depthwise kernel the one over channels."""
    ir = module(machine.target, {signature("kernel") + machine.attributes: kernel.code_for(machine.target)})
    loops = [Loop(match[0]) for match in _INNERMOST_LOOP.finditer(assembly(ir, machine.target))]
    if isinstance(kernel, Sliding):
        return [loop for loop in loops if loop.multiply_adds]
    return [x for x in loops if re.search(r"fmla.*\.s\[\d\]", x.text) and not re.search(r"\tst.*\[x", x.text)]


def kind_of(kernel):
    if isinstance(kernel, Sliding):
        return "depthwise"
    return "one pixel" if kernel.tile_pixels == 1 else "tile"


def kernels_of(net, machine):
    graph = net.stage({name: spec.example_shape() for name, spec in net.inputs.items()}).graph
    plan = net.backend.for_target(machine.target).plan(graph, 1)
    calls = (call for step in plan.steps for call in step.tasks[0])
    return dict.fromkeys(x.kernel for x in calls if isinstance(x.kernel, Direct | Winograd | Sliding))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=TUNED_ON)
    parser.add_argument("--mca", default="llvm-mca")
    options = parser.parse_args()
    print("network | CPU | kernels | loops | with spills | share of FMA peak: least, median, most")
    for network in options.networks:
        loaded = pvp.nn.load(model_path(network))
        for cpu in CPUS:
            chosen, kinds = machine_for("aarch64-linux-gnu", cpu), {}
            for each in kernels_of(loaded, chosen):
                for loop in inner_loops(each, chosen):
                    share = loop.share_of_peak(cpu, options.mca)
                    kinds.setdefault(kind_of(each), []).append((share, loop))
            for kind, found in kinds.items():
                shares, spilling = sorted(share for share, _ in found), sum(x.spills > 0 for _, x in found)
                figures = ", ".join(f"{shares[i]:.0%}" for i in (0, len(shares) // 2, -1))
                print(f"{network} | {cpu} | {kind} | {len(found)} | {spilling} | {figures}", flush=True)
