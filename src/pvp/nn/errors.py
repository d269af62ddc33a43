"""What can go wrong with a model, told apart by whose fault it is."""

from pvp.errors import PvpError


class ModelError(PvpError, ValueError):
    """The model's files are unreadable, inconsistent or ask for something unsupported."""


class InputError(PvpError, ValueError):
    """The arrays given to a net do not fit it."""


class LayerError(PvpError):
    """A user's layer raised, or broke its own contract. Their exception is the `__cause__`."""


class ShapeError(ValueError):
    """An op cannot take these operands. Tracing adds the layer's name and reports it."""


class NotYetKnown(BaseException):
    """A layer asked for contents that exist only at run time, so it is lowered later.

    A layer's own `except Exception` must not swallow this.
    """

    def __init__(self, value: object) -> None:
        self.value = value
