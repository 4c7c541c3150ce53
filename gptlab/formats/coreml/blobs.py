"""Constants as tensors. Those in a weight file are mapped, never copied."""

import mmap
import struct
from pathlib import Path
from typing import Any

import torch

from gptlab.errors import GptlabError
from gptlab.files import LFS_POINTER
from gptlab.formats.coreml.ops.compressed import unpacked
from gptlab.formats.coreml.ops.table import DTYPES, Call, Weight, unsupported
from gptlab.graph import BITS, Constant, Function

RECORD = struct.Struct("<IIQQ")  # sentinel, dtype, size in bytes, offset of the data
SENTINEL = 0xDEADBEEF


class WeightFiles:
    """The weight files of one package. They stay mapped while any tensor of theirs lives."""

    def __init__(self) -> None:
        self._maps: dict[Path, mmap.mmap] = {}

    def require_whole(self) -> None:
        """Refuse a file that has shrunk since it was mapped: reading it would kill the process."""
        for file, data in self._maps.items():
            if data.size() < len(data):
                raise GptlabError(f"{file} was cut short after loading: restore it and load again.")

    def constants(self, function: Function) -> dict[str, Any]:
        """All that the function's ops can read. Compressed weights stay compressed."""
        values = {name: self.value(constant) for name, constant in function.constants.items()}
        if missing := unsupported(function.compressed):
            raise GptlabError(f"gptlab cannot decode weights that use {', '.join(missing)}.")
        for op in function.compressed:
            values |= Call(op, {})(values)
        return values

    def value(self, constant: Constant) -> Weight | str:
        if constant.dtype == "string":
            return "".join(map(str, constant.inline or ()))
        dtype = DTYPES[constant.dtype]
        if isinstance(constant.inline, list):
            return torch.tensor(constant.inline, dtype=dtype).reshape(constant.shape)
        if not constant.nbytes:
            return torch.empty(constant.shape, dtype=dtype)
        if (bits := BITS[constant.dtype]) < 8:
            data = torch.frombuffer(self.raw(constant), dtype=torch.uint8)
            return unpacked(data, bits, constant.shape, signed=dtype.is_signed)
        return torch.frombuffer(self.raw(constant), dtype=dtype).reshape(constant.shape)

    def raw(self, constant: Constant) -> memoryview:
        if not constant.blob:
            return memoryview(bytearray(constant.inline))
        file, offset = constant.blob
        data = self._map(file)
        if offset + RECORD.size <= len(data):
            sentinel, _, size, start = RECORD.unpack_from(data, offset)
            is_whole = sentinel == SENTINEL and size == constant.nbytes and start % 8 == 0
            if is_whole and start + size <= len(data):
                return memoryview(data)[start : start + size]
        raise GptlabError(
            f"{file} is cut short or corrupt, at offset {offset:,}: "
            "copy or convert the package again."
        )

    def _map(self, file: Path) -> mmap.mmap:
        if file not in self._maps:
            if not file.is_file() or not file.stat().st_size:
                raise GptlabError(f"{file} is missing or empty: copy the whole package again.")
            with file.open("rb") as opened:  # a private map, as torch wants writable memory
                self._maps[file] = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY)
        if self._maps[file][: len(LFS_POINTER)] == LFS_POINTER:
            raise GptlabError(f"{file} is a Git LFS pointer, not the weights: run `git lfs pull`.")
        return self._maps[file]
