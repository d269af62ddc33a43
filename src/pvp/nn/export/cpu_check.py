"""Generated code that asks whether the CPU has the instructions which the kernels use."""

from pvp.nn.codegen.values import Flag, Int
from pvp.nn.export.function import Function, raw, text
from pvp.nn.export.machines import Machine

_EAX, _EBX, _ECX = range(3)
# Where CPUID has each feature: leaf, subleaf, register, bit.
_CPUID_BITS = {
    "sse3": (1, 0, _ECX, 0),
    "ssse3": (1, 0, _ECX, 9),
    "fma": (1, 0, _ECX, 12),
    "sse4.1": (1, 0, _ECX, 19),
    "sse4.2": (1, 0, _ECX, 20),
    "movbe": (1, 0, _ECX, 22),
    "popcnt": (1, 0, _ECX, 23),
    "osxsave": (1, 0, _ECX, 27),
    "f16c": (1, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512cd": (7, 0, _EBX, 28),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
    "lzcnt": (0x8000_0001, 0, _ECX, 5),
}
# The bits of XCR0 which say that the system saves a feature's registers.
_SAVED_STATE = {"avx2": 0b0000_0110, "avx512f": 0b1110_0110}

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Linux's entry and bit, and the name that Apple's sysctl has.
_ARM_BITS = {
    "dotprod": (_AT_HWCAP, 20, "FEAT_DotProd"),
    "bf16": (_AT_HWCAP2, 14, "FEAT_BF16"),
}

# These two are machine code, because llvmlite assembles only for the CPU that it runs on.
_CPUID = (
    "53 4989d0 89f8 89f1 0fa2"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
    "418900 41895804 41894808"  # mov [r8], eax; mov [r8+4], ebx; mov [r8+8], ecx
    "5b c3"  # pop rbx; ret
)
_XGETBV = "31c9 0f01d0 c3"  # xor ecx, ecx; xgetbv; ret


def require_cpu(code: Function, machine: Machine, status: int) -> None:
    """Gives `status` if a feature is missing."""
    features = machine.target.needs + machine.target.dots
    for feature in features:
        lacks = _x86_lacks(code, feature) if machine.target.is_x86 else _arm_lacks(code, machine, feature)
        code.give(status, when=lacks)
    if state := max((_SAVED_STATE.get(feature, 0) for feature in features), default=0):
        code.give(status, when=_x86_lacks(code, "osxsave"))
        _define(code, "xgetbv", "i32 @xgetbv()", _XGETBV)
        code.give(status, when=~(code.call(Int, "i32", "xgetbv") & state).equals(state))


def _x86_lacks(code: Function, feature: str) -> Flag:
    leaf, subleaf, register, bit = _CPUID_BITS[feature]
    _define(code, "cpuid", "void @cpuid(i32, i32, ptr)", _CPUID)
    registers = code.stack_slot("[3 x i32]").of("i32")
    code.call_void("cpuid", f"i32 {leaf & 0x8000_0000}", "i32 0", registers)
    beyond_last = (registers[_EAX] & 0xFFFF_FFFF) < leaf  # Such a leaf answers with another's bits.
    code.call_void("cpuid", f"i32 {leaf}", f"i32 {subleaf}", registers)
    return beyond_last | (registers[register] & (1 << bit)).equals(0)


def _define(code: Function, name: str, signature: str, machine_code: str) -> None:
    body = raw(bytes.fromhex(machine_code))
    code.declarations[name] = f"define internal {signature} naked nounwind prologue {body} {{ unreachable }}"


def _arm_lacks(code: Function, machine: Machine, feature: str) -> Flag:
    entry, bit, name = _ARM_BITS[feature]
    if machine.system != "apple":
        return (code.call(Int, "i64", "getauxval", f"i64 {entry}") & (1 << bit)).equals(0)
    answer, size = (code.stack_slot("i64").of("i64") for _ in range(2))
    answer[0], size[0] = 0, 4  # An unknown name leaves it 0.
    code.call(
        Int, "i32", "sysctlbyname", text(code, f"hw.optional.arm.{name}"), answer, size, "ptr null", "i64 0"
    )
    return answer[0].equals(0)
