"""What `--target` and `--cpu` name: an operating system, an instruction set, and a core to tune for."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple

import llvmlite.binding as llvm

from pvp.errors import PvpError, suggestion
from pvp.nn.codegen.targets import TARGETS, Target, host_target

System = Literal["linux", "android", "apple"]


class Machine(NamedTuple):
    target: Target
    system: System
    cpu: str  # As the user names it.
    tuning: str | None = None  # A core whose timings LLVM schedules for. It adds no instruction.

    @property
    def attributes(self) -> str:
        """To follow a kernel's signature."""
        return f' "tune-cpu"="{self.tuning}"' if self.tuning else ""


def _core(name: str, l1: int, l2: int, *dots: str) -> Target:
    """Cache sizes are in KB for one core: its share, where several have an L2 between them."""
    return replace(TARGETS[name], l1_bytes=l1 << 10, l2_bytes=l2 << 10, dots=dots)


_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_PLAIN = {name: replace(target, dots=()) for name, target in TARGETS.items()}
_LEVELS = {
    "generic": _PLAIN["neon"],
    "x86-64": _PLAIN["sse"],
    "x86-64-v2": replace(_PLAIN["sse"], cpu="x86-64-v2", needs=_V2),
    "x86-64-v3": _PLAIN["avx2"],
    "x86-64-v4": _PLAIN["avx512"],
    **_PLAIN,
}
_CORES = {
    name: target
    for names, target in {
        "nehalem westmere sandybridge ivybridge goldmont tremont": _LEVELS["x86-64-v2"],
        "haswell broadwell skylake": _core("avx2", 32, 256),
        "alderlake raptorlake meteorlake": _core("avx2", 32, 1024, "avxvnni"),
        "skylake-avx512": _core("avx512", 32, 1024),
        "cascadelake": _core("avx512", 32, 1024, "avx512vnni"),
        "icelake-client": _core("avx512", 48, 512, "avx512vnni"),
        "icelake-server tigerlake": _core("avx512", 48, 1280, "avx512vnni"),
        "sapphirerapids emeraldrapids graniterapids": _core("avx512", 48, 2048, "avx512vnni", "avx512bf16"),
        "znver1 znver2 znver3": _core("avx2", 32, 512),
        "znver4": _core("avx512", 32, 1024, "avx512vnni", "avx512bf16"),
        "znver5": _core("avx512", 48, 1024, "avx512vnni", "avx512bf16"),
        "cortex-a35 cortex-a53": _core("neon", 32, 128),
        "cortex-a57 cortex-a72 cortex-a73": _core("neon", 32, 256),
        "cortex-a55": _core("neon", 32, 128, "dotprod"),
        "cortex-a75 cortex-a76 cortex-a77": _core("neon", 64, 256, "dotprod"),
        "cortex-a78 cortex-a78ae": _core("neon", 32, 256, "dotprod"),
        "cortex-x1 neoverse-n1": _core("neon", 64, 1024, "dotprod"),
        "cortex-a510 cortex-a520": _core("neon", 32, 128, "dotprod", "bf16"),
        "cortex-a710 cortex-a715 cortex-a720": _core("neon", 32, 256, "dotprod", "bf16"),
        "cortex-x2 cortex-x3 cortex-x4": _core("neon", 64, 1024, "dotprod", "bf16"),
        "neoverse-n2 neoverse-v1 neoverse-v2": _core("neon", 64, 1024, "dotprod", "bf16"),
        "apple-a12": _core("neon", 128, 2048),
        "apple-a13 apple-a14 apple-m1": _core("neon", 128, 2048, "dotprod"),
        "apple-a15 apple-a16 apple-a17 apple-m2 apple-m3 apple-m4": _core(
            "neon", 128, 2048, "dotprod", "bf16"
        ),
    }.items()
    for name in names.split()
}

# What may follow the architecture in a triple, and LLVM's spelling of it. Apple's linker wants a version.
_SYSTEMS: list[tuple[str, System, str]] = [
    (r"(?:\w+-)?linux-android(\d*)", "android", r"unknown-linux-android\1"),
    (r"(?:\w+-)?linux(?:-gnu)?", "linux", "unknown-linux-gnu"),
    (r"(?:\w+-)?linux-musl", "linux", "unknown-linux-musl"),
    (r"apple-(?:darwin[\d.]*|macosx?)", "apple", "apple-macosx11.0"),
    (r"apple-ios(-simulator)?", "apple", r"apple-ios14.0\1"),
    (r"apple-(macosx?\d[\d.]*|ios\d[\d.]*(?:-simulator)?)", "apple", r"apple-\1"),
]
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_USUAL_TRIPLES = (
    *("x86_64-linux-gnu", "aarch64-linux-gnu", "aarch64-linux-android"),
    *("arm64-apple-macos", "arm64-apple-ios"),
)


def machine_for(triple: str | None, cpu: str | None) -> Machine:
    """The default triple is this machine's, and so is its default CPU. Another's is the plainest one."""
    own = llvm.get_process_triple()
    spelt, system = _parsed(triple or own)
    is_own = spelt == _parsed(own)[0]
    is_x86 = spelt.startswith("x86_64")
    cpu = (cpu or ("native" if is_own else "x86-64" if is_x86 else "generic")).strip().lower()
    if cpu == "native" and host_target().is_x86 == is_x86:
        return Machine(replace(host_target(), triple=spelt), system, cpu)
    known = {name: x for name, x in (_LEVELS | _CORES).items() if x.is_x86 == is_x86}
    if cpu not in known:
        raise PvpError(f'there is no CPU "{cpu}" for {triple or own}. {suggestion(cpu, known)}')
    return Machine(replace(known[cpu], triple=spelt), system, cpu, cpu if cpu in _CORES else None)


def _parsed(triple: str) -> tuple[str, System]:
    first, _, rest = triple.strip().lower().partition("-")
    architecture = _ARCHITECTURES.get(first)
    for pattern, system, spelling in _SYSTEMS if architecture else ():
        if (match := re.fullmatch(pattern, rest)) and (architecture, system) != ("x86_64", "apple"):
            return f"{architecture}-{match.expand(spelling)}", system
    raise PvpError(f'pvp cannot export for "{triple}". The usual targets are {", ".join(_USUAL_TRIPLES)}.')
