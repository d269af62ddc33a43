"""A Caffe net as its files state it: layers, parameters and blobs, with no meaning given to them yet."""

from dataclasses import dataclass, field

from pvp.nn.formats.caffe.text import Message
from pvp.nn.ops import Array


@dataclass(frozen=True)
class CaffeLayer:
    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    parameters: Message = field(default_factory=dict)  # By block: {"relu_param": {"negative_slope": 0.1}}.
    blobs: tuple[Array, ...] = ()
    blob_names: tuple[str, ...] = ()  # Blobs of one name are shared. An empty name shares nothing.


@dataclass(frozen=True)
class CaffeNet:
    """The net at test time, in today's spelling. Input, data and loss layers are not among `layers`."""

    name: str
    inputs: dict[str, tuple[int | None, ...] | None]
    layers: tuple[CaffeLayer, ...]
    outputs: tuple[str, ...] = ()  # Without any, the tops that nothing reads.
