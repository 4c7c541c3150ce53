"""The tables of a `.pte`. ExecuTorch's generated reader would import torch, and take seconds."""

import mmap
import struct
from typing import Any

import flatbuffers
from flatbuffers.number_types import Int8Flags, Int32Flags, Int64Flags, Uint32Flags

# The fields that gptlab reads: each one's place in ExecuTorch's `program.fbs`, and its type.
# A table or a string is stored as a 32-bit pointer.
FIELDS: dict[str, tuple[int, Any]] = {
    "Program.execution_plan": (1, Uint32Flags),
    "ExecutionPlan.name": (0, Uint32Flags),
    "ExecutionPlan.values": (2, Uint32Flags),
    "ExecutionPlan.inputs": (3, Int32Flags),
    "ExecutionPlan.outputs": (4, Int32Flags),
    "ExecutionPlan.non_const_buffer_sizes": (8, Int64Flags),
    "EValue.val": (1, Uint32Flags),
    "String.string_val": (0, Uint32Flags),
    "Tensor.scalar_type": (0, Int8Flags),
    "Tensor.sizes": (2, Int32Flags),
}
SCALAR_TYPES = {"uint8": 0, "int8": 1, "int32": 3, "int64": 4, "bool": 11}
SCALAR_TYPES |= {"float16": 5, "float32": 6, "float64": 7, "bfloat16": 15}


def declared_size(data: mmap.mmap) -> int:
    """Where the header says that the last segment ends, or 0 if it does not say."""
    magic, length, _, start, size = struct.unpack_from("<4sIQQQ", data, 8)
    return start + size if magic == b"eh00" and length >= 32 else 0


class PteTable(flatbuffers.Table):
    """A table whose fields go by their names in `FIELDS`. The root table's pointer is at 0."""

    def __init__(self, data: mmap.mmap, pointer: int = 0) -> None:
        super().__init__(data, flatbuffers.Table(data, 0).Indirect(pointer))

    def offset(self, field: str) -> int:
        """Where a field is in this table, or 0 if it is not stored. Zeros are never stored."""
        return int(self.Offset(4 + 2 * FIELDS[field][0]))  # a vtable begins with two sizes

    def number(self, field: str) -> int:
        at = self.offset(field)
        return self.Get(FIELDS[field][1], self.Pos + at) if at else 0

    def numbers(self, field: str) -> list[int]:
        at = self.offset(field)
        return self.GetVectorAsNumpy(FIELDS[field][1], at).tolist() if at else []

    def text(self, field: str) -> bytes:
        at = self.offset(field)
        return self.String(self.Pos + at) if at else b""

    def table(self, field: str, index: int | None = None) -> "PteTable":
        at = self.offset(field)
        if not at or (index is not None and index not in range(self.VectorLen(at))):
            raise LookupError(f"{field} lacks a table")
        return PteTable(self.Bytes, self.Pos + at if index is None else self.Vector(at) + 4 * index)

    def tables(self, field: str) -> list["PteTable"]:
        return [self.table(field, index) for index in range(len(self.numbers(field)))]
