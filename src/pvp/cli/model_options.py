"""What the commands that take a model share."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from pvp.errors import PvpError

if TYPE_CHECKING:
    from pvp.nn.ops import Array, Shape


# Not paths, which would spoil hf://.
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A .prototxt, .feathermodel, .onnx or .param, or hf://OWNER/REPO/FILE."
    ),
]
Weights = Annotated[str | None, typer.Argument(metavar="WEIGHTS", help="Its .caffemodel or .bin.")]
Layers = Annotated[
    list[str] | None,
    typer.Option(
        "--layers", metavar="FILE", help="A Python file or a library with your layers. May be repeated."
    ),
]
Precision = Annotated[
    str, typer.Option("--precision", metavar="NAME", help="fp32, bf16, or int8 for a quantised model.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[INPUT=]1x3x224x224", help="An input's shape. May be repeated."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="[INPUT=]FILE.npy", help="An input to use instead of noise. May be repeated."
    ),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option("--outputs", metavar="BLOB", help="A blob to take as an output. May be repeated."),
]
Threads = Annotated[int | None, typer.Option("--threads", metavar="N", help="Default: every core.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class Opened:
    """A model as the command line gives it. One that comes without its weights gets seeded ones."""

    def __init__(
        self,
        model: str,
        weights: str | None,
        layers: list[str] | None,
        precision: str,
        shapes: list[str] | None,
        outputs: list[str] | None,
        threads: int | None = None,
        inputs: list[str] | None = None,
    ) -> None:
        import pvp.nn
        from pvp.nn.formats.files import kind_of, located
        from pvp.nn.inspection.rounding import precision_of

        self.name = model
        self.shapes, self.inputs = parsed_shapes(shapes), _by_input("--input", inputs, _array)
        self.is_untrained = weights is None and kind_of(located(model)) in ("prototxt", "param")
        load = partial(pvp.nn.load, model, weights)
        if self.is_untrained:
            load = partial(pvp.nn.load_untrained, model, shapes=self.shapes or self._shapes_of_inputs())
        self.net = load(threads=threads, precision=precision, layers=layers or (), outputs=outputs)
        self.precision = precision_of(self.net)

    def _shapes_of_inputs(self) -> Mapping[str, Shape] | Shape:
        if isinstance(self.inputs, dict):
            return {name: array.shape for name, array in self.inputs.items()}
        return self.inputs.shape


def parsed_shapes(texts: list[str] | None) -> dict[str, Shape] | Shape:
    return _by_input("--shape", texts, _shape)


def _by_input[Item](
    option: str, texts: list[str] | None, parse: Callable[[str], Item]
) -> dict[str, Item] | Item:
    """Values by input name, or a lone one without a name."""
    values = {}
    for text in texts or ():
        name, value = _named(text)
        try:
            if name in values or (not name and len(texts or ()) > 1):
                raise ValueError("Name each input once, as INPUT=...")
            values[name] = parse(value)
        except ValueError as error:
            raise PvpError(f"{option} {text}: {error}") from None
    return values.get("", values)


def _named(text: str) -> tuple[str, str]:
    """It is cut at the last "=", unless that is part of a file's path."""
    from pvp.paths import as_path

    cuts = [("", text), *((text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "=")]
    return next((cut for cut in cuts if as_path(cut[1]).is_file()), cuts[-1])


def split_numbers(text: str) -> list[str]:
    return re.split(r"\s*[xX×,]\s*|\s+", text.strip("[]() "))


def _shape(text: str) -> Shape:
    sizes = split_numbers(text)
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise ValueError("Write sizes above 0, as in 1x3x224x224 or data=1,3,224,224.")
    return tuple(map(int, sizes))


def _array(path: str) -> Array:
    import numpy as np

    from pvp.paths import as_path

    try:
        return np.array(np.lib.format.open_memmap(as_path(path), "r"))
    except OSError as error:
        raise ValueError(f"It cannot be read: {error.strerror}.") from None
    except ValueError, EOFError:
        raise ValueError("It is not a whole .npy file of numbers, as numpy.save writes.") from None
