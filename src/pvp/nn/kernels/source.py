"""The channels-last image that a kernel with its own padding reads."""

from typing import NamedTuple

from pvp.nn.codegen.values import Index, Int, Pointer
from pvp.nn.kernels.base import KernelCode
from pvp.nn.kernels.elements import Element


class Source(NamedTuple):
    channels: int
    pixel_stride: int
    element: Element

    def padding(self, code: KernelCode) -> Pointer:
        """A row of whatever lies outside the image."""
        return code.pointer("padding", self.element.ir)

    def row(self, code: KernelCode, image: Index, y: Int, x: Int) -> Pointer:
        """Row `y` from column `x` on, or the padding if there is no such row."""
        corner = image * code.number("image_stride") + x * self.pixel_stride
        start = code.pointer("x", self.element.ir) + corner + y * code.number("row_stride")
        return y.within(code.number("height")).select(start, self.padding(code))
