"""`model.weights`: a header, then packed weights and programs, laid out to be used where they lie.

The header says which export the file is from. Damage elsewhere is found by running sums over 64-bit
words, which take no longer than reading the file once.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from pvp.nn.codegen.values import Flag, Int, Pointer, Variable
from pvp.nn.export.function import Function, constant, raw
from pvp.nn.ops import Array
from pvp.nn.plan.views import whole_lines

_MAGIC = b"pvp weights 1\n"  # With the format's version.
HEADER_BYTES = 64
_LANES = 8  # Words in a cache line.
_PREFETCH_WORDS = 256


class WeightsFile:
    def __init__(self) -> None:
        self.size = HEADER_BYTES
        self._parts: list[Array] = []
        self._by_contents: dict[bytes, int] = {}
        self._by_address: dict[tuple[int, int], tuple[int, Array]] = {}

    def add(self, contents: Array) -> int:
        """Its offset. Equal arrays are stored once."""
        data = np.ravel(contents).view(np.uint8)
        place = data.ctypes.data, len(data)
        if place not in self._by_address:
            digest = hashlib.sha256(data.data).digest()
            if digest not in self._by_contents:
                self._by_contents[digest], self.size = self.size, self.size + whole_lines(len(data))
                self._parts.append(data)
            self._by_address[place] = self._by_contents[digest], data  # Kept, so that its address is.
        return self._by_address[place][0]

    def header(self) -> bytes:
        return _MAGIC.ljust(32, b"\0") + hashlib.sha256(b"".join(self._by_contents)).digest()

    def pieces(self) -> Iterator[Array]:
        """The file's bytes, in whole cache lines."""
        for data in (np.frombuffer(self.header(), np.uint8), *self._parts):
            whole, rest = np.split(data, [len(data) // 64 * 64])
            yield from (whole, np.pad(rest, (0, -len(rest) % 64)))

    def _sums(self) -> Array:
        """For each lane, the sum of its words and the sum of that sum so far, which also notices order."""
        sums, left = np.zeros((2, _LANES), np.uint64), self.size // 64
        for piece in self.pieces():
            lines = piece.view(np.uint64).reshape(-1, _LANES)
            sums[0] += lines.sum(axis=0)
            sums[1] += np.einsum(
                "i,ij->j", np.arange(left, left := left - len(lines), -1).astype(np.uint64), lines
            )
        return sums

    def is_damaged(self, code: Function, weights: Pointer) -> Flag:
        """Emits the same sums."""
        first, second = (Variable(Int(code, f"<{_LANES} x i64>", "zeroinitializer")) for _ in range(2))
        for word in code.loop(0, self.size // 8, _LANES):
            code.prefetch(weights + word + _PREFETCH_WORDS, level=1)
            first.value += code.load_lanes(Int, weights + word, _LANES, None)
            second.value += first.value
        found = code.stack_slot(f"[{2 * _LANES} x i64]").of("i64")
        code.store(found, first.value)
        code.store(found + _LANES, second.value)
        return differs(code, found, self._sums().tobytes())


def differs(code: Function, memory: Pointer, expected: bytes) -> Flag:
    return ~code.call(
        Int, "i32", "memcmp", memory, constant(code, raw(expected)), f"i64 {len(expected)}"
    ).equals(0)
