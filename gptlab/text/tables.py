"""Tables of strings as flat arrays, which Swift maps from a safetensors file."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np


def string_table(name: str, entries: Iterable[tuple[bytes, int]]) -> dict[str, np.ndarray]:
    """The arrays of Swift's `StringTable`. To be searched, the entries must be sorted."""
    keys, values = list(zip(*entries, strict=True)) or ((), ())
    return {
        f"{name}.bytes": np.frombuffer(b"".join(keys), np.uint8),
        f"{name}.starts": np.cumsum([0, *map(len, keys)], dtype=np.int32),
        f"{name}.values": np.array(values, np.int32),
    }


def read_strings(tables: dict[str, np.ndarray], name: str) -> list[tuple[str, int]]:
    data = tables[f"{name}.bytes"].tobytes()
    keys = (data[start:end].decode() for start, end in pairwise(tables[f"{name}.starts"]))
    return list(zip(keys, tables[f"{name}.values"].tolist(), strict=True))
