"""The choice of algorithm for a convolution that mixes channels."""

from collections.abc import Callable

from pvp.nn.kernels.elements import BF16, BYTE, FP32, SHORT, Element, integer_products
from pvp.nn.plan import costs
from pvp.nn.plan.jobs.base import Context, Convolution, ImageJob
from pvp.nn.plan.jobs.direct import DirectJob
from pvp.nn.plan.jobs.winograd import WinogradJob
from pvp.nn.plan.steps import Label
from pvp.nn.plan.views import View

# Winograd sums four times the result, which must fit 32 bits.
_MOST_SHORT_INPUTS = 2**31 // (4 * 9 * 255 * 128)


def conv_job(
    context: Context,
    layer: str,
    conv: Convolution,
    density: float,
    stored_as: Callable[[View, Element], View],
) -> ImageJob:
    """`density` is the share of the source that is likely to be non-zero."""
    target, shape, out = context.target, conv.shape, conv.results.out
    rate = costs.LAST_CACHE_RATE if context.weights_stay_cached else costs.MEMORY_RATE
    element = FP32 if shape.inputs % 2 else context.products
    if conv.source.element is BYTE:
        element = integer_products(target) or BYTE
    ratio = costs.skipping_ratio(target, shape, density) if element is FP32 else 1
    cycles, options = costs.direct_cycles(target, shape, rate, min(ratio, 1), element), []
    # Whole-numbered weights are a quantised layer's, whose sums must be exact.
    if conv.weight.dtype == FP32.dtype and (shape.groups == 1 or conv.window.strides == (1, 1)):
        options.append(costs.best_winograd(target, shape, rate))
        options.append(costs.narrow_winograd(target, shape, rate, BF16) if element is BF16 else None)
    elif element is SHORT and not conv.fill and shape.inputs % 2 == 0 and shape.inputs <= _MOST_SHORT_INPUTS:
        options.append(costs.narrow_winograd(target, shape, rate, SHORT))
    winograd = min(filter(None, options), key=lambda choice: choice.cycles, default=None)
    job: ImageJob
    if winograd and winograd.cycles < 0.95 * cycles:
        job, cycles, element = WinogradJob(context, conv, winograd), winograd.cycles, winograd.element
        method = f"winograd {winograd.down.outputs}×{winograd.across.outputs}"
    else:
        skipping = ratio < target.skips_below
        widens_itself = element is SHORT and conv.source.is_dense_along(3)  # Not while it also transposes.
        source = conv.source if widens_itself else stored_as(conv.source, element)
        job = DirectJob(context, conv._replace(source=source), element, skipping)
        method = "direct, skipping zeros" if skipping else "direct"
    job.label = Label(layer, method, 2 * out.size * conv.weight[0].size, element.name)
    job.cycles = cycles * out.shape[0]
    return job
