"""The choice of algorithm for a convolution that mixes channels."""

from __future__ import annotations

from collections.abc import Callable

from pvp.nn.kernels.elements import BF16, BYTE, FP32, Element
from pvp.nn.ops import Array, Window
from pvp.nn.plan import costs
from pvp.nn.plan.jobs.base import Context, ImageJob, Results
from pvp.nn.plan.jobs.direct import DirectJob
from pvp.nn.plan.jobs.winograd import WinogradJob
from pvp.nn.plan.steps import Label
from pvp.nn.plan.views import View


def conv_job(
    context: Context,
    layer: str,
    source: View,
    stored_as: Callable[[View, Element], View],
    window: Window,
    results: Results,
    weight: Array,
    density: float,
    fill: int = 0,
) -> ImageJob:
    """`density` is the share of the source that is likely to be non-zero. `fill` pads bytes."""
    target, (outputs, inputs), (images, height, width, _) = (
        context.target,
        weight.shape[:2],
        results.out.shape,
    )
    groups = source.shape[3] // inputs
    conv = costs.ConvShape(window, inputs, outputs // groups, groups, height, width)
    rate = costs.LAST_CACHE_RATE if context.weights_stay_cached else costs.MEMORY_RATE
    element = BYTE if source.element is BYTE else FP32 if inputs % 2 else context.products
    ratio = costs.skipping_ratio(target, conv, density) if element is FP32 else 1
    cycles = costs.direct_cycles(target, conv, rate, min(ratio, 1), element)
    options = []
    if weight.dtype == FP32.dtype and (groups == 1 or window.strides == (1, 1)):
        options = [
            costs.best_winograd(target, conv, rate),
            costs.bf16_winograd(target, conv, rate) if element is BF16 else None,
        ]
    winograd = min(filter(None, options), key=lambda choice: choice.cycles, default=None)
    job: ImageJob
    if winograd and winograd.cycles < 0.95 * cycles:
        job, cycles, element = (
            WinogradJob(context, source, results, weight, conv, winograd),
            winograd.cycles,
            winograd.element,
        )
        method = f"winograd {winograd.down.outputs}×{winograd.across.outputs}"
    else:
        job = DirectJob(context, stored_as(source, element), results, weight, conv, ratio < 0.98, fill)
        method = "direct, skipping zeros" if ratio < 0.98 else "direct"
    job.label, job.cycles = (
        Label(layer, method, 2 * results.out.size * weight[0].size, element.name),
        cycles * images,
    )
    return job
