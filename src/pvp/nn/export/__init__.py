"""A net as standalone code: the plan, kernels and driver of `pvp.nn.load`, in an object with a C API."""

from pvp.nn.export.exporting import Export, export_net

__all__ = ["Export", "export_net"]
