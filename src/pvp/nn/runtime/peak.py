"""This machine's limit: the rate of multiply-adds that nothing holds up."""

import time
from dataclasses import dataclass

from pvp.nn.codegen.targets import Target
from pvp.nn.codegen.values import Variable
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.plan.steps import Call, Phase, Plan
from pvp.nn.plan.views import Address, Buffer
from pvp.nn.runtime.executable import Executable

_CHAINS, _TURNS = 12, 100_000


@dataclass(frozen=True)
class _MultiplyAdds(Kernel):
    def emit(self, code: KernelCode) -> None:
        memory = code.pointer("memory")
        x, sums = code.load(memory), [Variable(code.constant(i)) for i in range(_CHAINS)]
        for _ in code.loop(0, _TURNS):
            for total in sums:
                total.value = total.value.fma(x, x)
        for i, total in enumerate(sums, 1):
            code.store(memory + i * code.lanes, total.value)


def peak_flops(target: Target) -> float:
    """Float32 operations a second on one core, measured in about 20 ms."""
    call = Call(_MultiplyAdds(), {"memory": Address(Buffer("work", 4 * target.lanes * (_CHAINS + 1)))})
    run, times = Executable(Plan({}, {}, [Phase([[call]], [])], 1), target, []), []
    for _ in range(100):
        start = time.perf_counter()
        run({})
        times.append(time.perf_counter() - start)
    return 2 * target.lanes * _CHAINS * _TURNS / min(times)
