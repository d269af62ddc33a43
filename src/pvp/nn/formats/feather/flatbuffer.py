"""FlatBuffers to and from dicts, by a schema that is plain data.

The flatbuffers package writes them. It verifies nothing that it reads, so reading is done here.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pvp.nn.errors import ModelError

TEXT = "text"


class Field(NamedTuple):
    name: str
    kind: str | Table  # `TEXT`, a table, or the `struct` code of a number.
    default: Any = 0
    many: bool = False


Record = dict[str, Any]


class Table(NamedTuple):
    """Fields by slot."""

    fields: Mapping[int, Field]
    dependent: Callable[[Record], Mapping[int, Field]] = lambda record: {}  # More, given those above.


def decode(contents: bytes, root: Table) -> Record:
    """The fields that are present. Vectors of numbers are views of `contents`."""
    return dict(_Decoder(contents).value(0, root))


class _Decoder:
    def __init__(self, contents: bytes) -> None:
        self.contents = contents
        self.allowance = 8 * len(contents)  # Offsets may share a target, so a small file could be endless.

    def span(self, start: int, size: int) -> memoryview:
        if not 0 <= start <= len(self.contents) - size:
            raise ModelError(f"it points to bytes {start} to {start + size}, but has {len(self.contents)}")
        self.allowance -= size
        if self.allowance < 0:
            raise ModelError("its parts overlap")
        return memoryview(self.contents)[start : start + size]

    def number(self, position: int, code: str) -> Any:
        return struct.unpack(f"<{code}", self.span(position, struct.calcsize(f"<{code}")))[0]

    def target(self, position: int) -> int:
        if not (offset := self.number(position, "I")):
            raise ModelError(f"the offset at byte {position} is zero")
        return int(position + offset)

    def value(self, position: int, kind: str | Table) -> Any:
        if kind == TEXT:
            return str(self.vector(position, "B"), "utf-8", "replace")
        if isinstance(kind, str):
            return self.number(position, kind)
        start = self.target(position)
        record = self.fields(start, kind.fields)
        return record | self.fields(start, kind.dependent(record))

    def fields(self, start: int, fields: Mapping[int, Field]) -> Record:
        vtable = start - self.number(start, "i")
        slots = self.number(vtable, "H") // 2 - 2
        return {
            field.name: (self.vector if field.many else self.value)(start + offset, field.kind)
            for slot, field in fields.items()
            if slot < slots and (offset := self.number(vtable + 4 + 2 * slot, "H"))
        }

    def vector(self, position: int, kind: str | Table) -> Any:
        start = self.target(position)
        count = self.number(start, "I")
        if isinstance(kind, str) and kind != TEXT:
            return np.frombuffer(self.span(start + 4, count * struct.calcsize(f"<{kind}")), f"<{kind}")
        return [self.value(start + 4 + 4 * index, kind) for index in range(count)]


def encode(record: Record, root: Table) -> bytes:
    import flatbuffers
    from flatbuffers import number_types

    builder = flatbuffers.Builder()
    flags = {
        "?": number_types.BoolFlags,
        "i": number_types.Int32Flags,
        "I": number_types.Uint32Flags,
        "f": number_types.Float32Flags,
    }

    def vector(items: Any, kind: str | Table) -> Any:
        if isinstance(kind, str) and kind != TEXT:
            return builder.CreateNumpyVector(np.asarray(items, f"<{kind}").ravel())
        offsets = [child(item, kind) for item in items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def child(value: Any, kind: str | Table) -> Any:
        if isinstance(kind, str):
            return builder.CreateString(value)
        fields = {**kind.fields, **kind.dependent(value)}
        given = {slot: field for slot, field in fields.items() if value.get(field.name) is not None}
        offsets = {
            slot: (vector if field.many else child)(value[field.name], field.kind)
            for slot, field in given.items()
            if field.many or field.kind == TEXT or not isinstance(field.kind, str)
        }
        builder.StartObject(max(given, default=-1) + 1)
        for slot, field in given.items():
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            else:
                builder.PrependSlot(flags[str(field.kind)], slot, value[field.name], field.default)
        return builder.EndObject()

    try:
        builder.Finish(child(record, root))
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("a .feathermodel cannot hold more than 2 GiB") from None
    return bytes(builder.Output())
