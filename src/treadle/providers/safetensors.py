"""Reads safetensors files a few rows at a time, with no torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STORED_TYPES = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_ROWS_AT_ONCE = 1024


class Stored(NamedTuple):
    file: Path
    offset: int
    stored_type: str
    shape: tuple[int, ...]

    def mapped(self) -> NDArray[Any]:
        return np.memmap(self.file, _STORED_TYPES[self.stored_type], "r", self.offset, self.shape)


def tensors_in(folder: Path) -> Iterator[tuple[str, Stored]]:
    for path in sorted(folder.glob("*.safetensors")):
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > path.stat().st_size:
                raise ValueError(f"{path.name} is not a safetensors file")
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            yield name, Stored(path, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))


def as_floats(mapped: NDArray[Any]) -> Iterator[NDArray[np.float32]]:
    """The rows in slices, so that a large tensor is never in memory whole."""
    for first in range(0, len(mapped), _ROWS_AT_ONCE):
        rows = np.asarray(mapped[first : first + _ROWS_AT_ONCE])
        is_bfloat = rows.dtype == np.uint16  # numpy has no such type: it is the top half of a float
        yield (rows.astype(np.uint32) << 16).view(np.float32) if is_bfloat else rows.astype(np.float32)
