"""The choice of algorithm for a convolution that mixes channels."""

from __future__ import annotations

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
    window: Window,
    results: Results,
    weight: Array,
    density: float,
) -> ImageJob:
    """`density` is the share of the source that is likely to be non-zero."""
    target, (outputs, inputs), (images, height, width, _) = (
        context.target,
        weight.shape[:2],
        results.out.shape,
    )
    groups = source.shape[3] // inputs
    conv = costs.ConvShape(window, inputs, outputs // groups, groups, height, width)
    rate = costs.LAST_CACHE_RATE if context.weights_stay_cached else costs.MEMORY_RATE
    ratio = costs.skipping_ratio(target, conv, density)
    skipping = ratio < 0.98
    cycles, winograd = (
        costs.direct_cycles(target, conv, rate, min(ratio, 1)),
        costs.best_winograd(target, conv, rate),
    )
    job: ImageJob
    if winograd and winograd.cycles < 0.95 * cycles and (groups == 1 or window.strides == (1, 1)):
        job, cycles = WinogradJob(context, source, results, weight, conv, winograd), winograd.cycles
        method = f"winograd {winograd.down.outputs}×{winograd.across.outputs}"
    else:
        job = DirectJob(context, source, results, weight, conv, skipping)
        method = "direct, skipping zeros" if skipping else "direct"
    job.label, job.cycles = Label(layer, method, 2 * results.out.size * weight[0].size), cycles * images
    return job
