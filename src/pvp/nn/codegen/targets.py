"""The instruction sets that kernels are generated for. Everything that differs between them is here."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from pvp.errors import PvpError, suggestion

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    needs: tuple[str, ...]  # CPU features, by LLVM's names.
    lanes: int  # float32 values in a vector
    registers: int
    fused: bool = True  # Multiply-add is one instruction.
    masked: bool = False  # Loads and stores of part of a vector are as fast as whole ones.
    by_element: bool = False  # Multiply-add takes one lane of a register, so nothing is broadcast.
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    dots: tuple[str, ...] = ()  # Optional features with dot products of narrow types, by LLVM's names.
    skips_below: float = 0.98  # Zeros are skipped if the cost model puts that below this share of the time.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first. Cache sizes are the small end of what such CPUs have; the host's own replace them.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512",
            _X86,
            "x86-64-v4",
            _AVX512,
            16,
            32,
            masked=True,
            l2_bytes=1 << 20,
            dots=("avx512vnni", "avx512bf16"),
        ),
        Target("avx2", _X86, "x86-64-v3", _AVX2, 8, 16, dots=("avxvnni",)),
        Target("sse", _X86, "x86-64", (), 4, 16, fused=False),
        Target(
            "neon", _ARM, "generic", (), 4, 32, by_element=True, l2_bytes=256 << 10, dots=("dotprod", "bf16")
        ),
    )
}


@cache
def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run, best first, with its own cache sizes."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    caches = _host_cache_bytes()
    # The model of zero skipping was fitted on Zen. Skylake takes a quarter longer than it says.
    is_zen = llvm.get_host_cpu_name().startswith("znver")
    return {
        name: replace(
            x,
            triple=triple,
            l1_bytes=caches.get(1, x.l1_bytes),
            l2_bytes=caches.get(2, x.l2_bytes),
            dots=tuple(filter(features.get, x.dots)),
            skips_below=x.skips_below if is_zen else 0.8,
        )
        for name, x in TARGETS.items()
        if x.triple.startswith(architecture) and all(map(features.get, x.needs))
    }


def host_target() -> Target:
    """The best target for this machine, or the one that `PVP_TARGET` names."""
    runnable = runnable_targets()
    if not runnable:
        raise PvpError(f"the engine runs on x86-64 and AArch64, not on {llvm.get_process_triple()}")
    name = os.environ.get("PVP_TARGET") or next(iter(runnable))
    if name not in runnable:
        raise PvpError(f'PVP_TARGET is "{name}", which this CPU cannot run. {suggestion(name, runnable)}')
    return runnable[name]


def _host_cache_bytes() -> dict[int, int]:
    """Data cache sizes by level, where Linux tells them. Some ARM cores share a huge L2, hence the cap."""
    return {
        int((size.parent / "level").read_text()): min(int(size.read_text().strip("K\n")) << 10, 2 << 20)
        for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if (size.parent / "type").read_text().strip() != "Instruction"
    }
