"""The tables of a `.pte`. ExecuTorch's generated reader would import torch, and take seconds."""

import mmap
import struct
from itertools import pairwise
from typing import Any

import flatbuffers
from flatbuffers.number_types import Int8Flags, Int32Flags, Int64Flags, Uint32Flags, Uint64Flags

# The fields that gptlab reads: each one's place in ExecuTorch's `program.fbs`, and its type.
# A table or a string is stored as a 32-bit pointer.
FIELDS: dict[str, tuple[int, Any]] = {
    "Program.execution_plan": (1, Uint32Flags),
    "Program.segments": (4, Uint32Flags),
    "Program.constant_segment": (5, Uint32Flags),
    "Program.named_data": (7, Uint32Flags),
    "ExecutionPlan.name": (0, Uint32Flags),
    "ExecutionPlan.values": (2, Uint32Flags),
    "ExecutionPlan.inputs": (3, Int32Flags),
    "ExecutionPlan.outputs": (4, Int32Flags),
    "ExecutionPlan.non_const_buffer_sizes": (8, Int64Flags),
    "EValue.val": (1, Uint32Flags),
    "String.string_val": (0, Uint32Flags),
    "Tensor.scalar_type": (0, Int8Flags),
    "Tensor.sizes": (2, Int32Flags),
    "DataSegment.offset": (0, Uint64Flags),
    "DataSegment.size": (1, Uint64Flags),
    "SubsegmentOffsets.segment_index": (0, Uint32Flags),
    "SubsegmentOffsets.offsets": (1, Uint64Flags),
    "NamedData.segment_index": (1, Uint32Flags),
}
ALIGNMENT = 128  # of a segment
BASE_AT = 24  # where the file's header says at which byte the segments start
TOTAL_AT = 32  # and where it gives their size


class PteTable(flatbuffers.Table):
    """A table whose fields go by their names in `FIELDS`. The root table's pointer is at 0."""

    def __init__(self, data: mmap.mmap | bytearray, pointer: int = 0) -> None:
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

    def replace(self, field: str, value: int | list[int]) -> None:
        """Overwrite a stored number, or a vector with another of the same length."""
        at, kind = self.offset(field), FIELDS[field][1]
        assert at, f"{field} is not stored"
        if isinstance(value, list):
            self.GetVectorAsNumpy(kind, at)[:] = value
        else:
            kind.packer_type.pack_into(self.Bytes, self.Pos + at, value)


def packed_bytes(program: PteTable) -> tuple[int, int]:
    """What XNNPACK packs for each loaded method: its own matrices, and a shared embedding."""
    segments = program.tables("Program.segments")
    names = program.tables("Program.named_data")
    indices = {name.number("NamedData.segment_index") for name in names}
    shared = 0  # a tied embedding that is stored once, at the front of the constants
    if program.offset("Program.constant_segment"):
        constants = program.table("Program.constant_segment")
        home = constants.number("SubsegmentOffsets.segment_index")
        if home in indices:
            indices.remove(home)
            offsets = constants.numbers("SubsegmentOffsets.offsets")
            shared = min((offset for offset in offsets if offset > 0), default=0)
    return sum(segments[index].number("DataSegment.size") for index in indices), shared


def store_once(data: bytearray, size: int) -> None:
    """Edit a program that has a constant of `size` bytes twice. Any other stays as it is."""
    program = PteTable(data)
    segments = program.tables("Program.segments")
    constants = program.table("Program.constant_segment")
    (base,) = struct.unpack_from("<Q", data, BASE_AT)
    starts = [base + segment.number("DataSegment.offset") for segment in segments]
    home = constants.number("SubsegmentOffsets.segment_index")
    for name in program.tables("Program.named_data"):
        copy = name.number("NamedData.segment_index")
        if segments[copy].number("DataSegment.size") != size:
            continue
        values = data[starts[copy] : starts[copy] + size]
        for begin, end in pairwise(constants.numbers("SubsegmentOffsets.offsets")):
            if end - begin >= size and data.startswith(values, starts[home] + begin):
                _move_to_front(data, constants, starts[home], begin, end)
                _drop(data, program, copy, home, starts[copy])
                return


def _move_to_front(data: bytearray, constants: PteTable, start: int, begin: int, end: int) -> None:
    """`begin` and `end` count from `start`, where the constants' segment is in the file."""
    data[start : start + end] = data[start + begin : start + end] + data[start : start + begin]
    offsets = constants.numbers("SubsegmentOffsets.offsets")
    for index, offset in enumerate(offsets[1:], 1):  # the first stands for no tensor
        if offset == begin:
            offsets[index] = 0
        elif offset < begin:
            offsets[index] += end - begin
    constants.replace("SubsegmentOffsets.offsets", offsets)


def _drop(data: bytearray, program: PteTable, copy: int, home: int, start: int) -> None:
    """Empty the segment `copy`, which is at `start` in the file, and send its names to `home`."""
    for name in program.tables("Program.named_data"):
        if name.number("NamedData.segment_index") == copy:
            name.replace("NamedData.segment_index", home)
    dropped, *later = program.tables("Program.segments")[copy:]
    saved = dropped.number("DataSegment.size") // ALIGNMENT * ALIGNMENT
    dropped.replace("DataSegment.size", 0)
    for segment in later:
        segment.replace("DataSegment.offset", segment.number("DataSegment.offset") - saved)
    (total,) = struct.unpack_from("<Q", data, TOTAL_AT)
    struct.pack_into("<Q", data, TOTAL_AT, total - saved)
    del data[start : start + saved]
