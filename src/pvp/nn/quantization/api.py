"""`pvp.nn.quantize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pvp.errors import suggestion
from pvp.nn.conversion import source_files, write_model
from pvp.nn.errors import InputError, ModelError
from pvp.nn.formats.files import Location
from pvp.nn.inspection.samples import Inputs, given_inputs
from pvp.nn.loading import Layers, read_model
from pvp.nn.net import Net, Reference
from pvp.paths import as_path

if TYPE_CHECKING:
    from pvp.nn.quantization.accuracy import Accuracy


@dataclass(frozen=True)
class Quantization:
    path: Path
    calibrated_on: int
    checked_on: int  # Other samples than those calibrated on.
    accuracy: dict[str, Accuracy]  # By output, or by what is given to a layer that ranks or selects.
    int8_layers: list[str]
    kept_layers: list[str]  # In float32.
    losses: dict[str, float]  # If layers had to be ranked: the error with each alone in int8, worst first.


def quantize(
    model: Location,
    weights: Location | None = None,
    *,
    samples: Sequence[Inputs],
    to: Location,
    max_error: float | None = None,
    keep: Sequence[str] = (),
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
) -> Quantization:
    """Write the model as int8 ONNX. Each sample is what `net.run` takes; for pictures, see `pvp.quantize`.

    Three samples in four calibrate, and the error is measured on the others. The layers in `keep` stay in
    float32, and so do as many of the worst as it takes to meet `max_error`.
    """
    from pvp.nn.formats.onnx.writer import to_onnx
    from pvp.nn.quantization.network import Network, layers_of
    from pvp.nn.quantization.quantizer import Quantizer

    target = as_path(to)
    if target.suffix.lower() != ".onnx":
        raise ModelError(f"{target} must end in .onnx, which is the format of a quantised model")
    if max_error is not None and not max_error > 0:
        raise InputError(f"the error to allow must be above 0, such as 0.02 for 2%, not {max_error}")
    if len(samples) < 2:
        raise InputError(
            "it takes at least two samples, one to calibrate and one to check, and 100 are better"
        )
    source = read_model(*source_files(model, weights, target), layers=layers, outputs=outputs)
    if source.is_quantized:
        raise ModelError(f"{model} is quantised already")
    net = Net(source, Reference(), outputs=outputs)
    network = Network(to_onnx(net, {name: x.shape for name, x in given_inputs(net, samples[0]).items()}))
    candidates, kept = layers_of(network.products.values()), [keep] if isinstance(keep, str) else list(keep)
    for name in (name for name in kept if name not in candidates):
        raise ModelError(f'there is no convolution or dense layer "{name}". {suggestion(name, candidates)}')
    if not (free := [name for name in candidates if name not in kept]):
        raise ModelError(f"{model} has no {'other ' * bool(kept)}convolution or dense layer to quantise")

    quantizer = Quantizer(network, samples, threads)
    accuracy, losses = quantizer.accuracy(kept), {}
    if max_error is not None and max(x.error for x in accuracy.values()) > max_error:
        losses = quantizer.losses(free)
        kept = quantizer.fewest_to_keep(kept, list(losses), max_error)
        accuracy = quantizer.accuracy(kept)
    write_model(target, quantizer.model(kept).SerializeToString())
    counts = len(quantizer.calibrating), len(quantizer.checking)
    return Quantization(target, *counts, accuracy, [x for x in candidates if x not in kept], kept, losses)
