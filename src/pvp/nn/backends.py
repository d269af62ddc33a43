"""Which backend runs a net."""

from pvp.nn.net import Backend, Reference


def backend_for(precision: str) -> Backend:
    return Reference()
