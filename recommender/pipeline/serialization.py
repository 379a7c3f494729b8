"""Serialize trees of dataclasses, arrays and sparse matrices to JSON and compressed NPY, without pickle."""

import json
import pkgutil
from collections.abc import Sequence
from compression.zstd import ZstdFile
from dataclasses import dataclass, fields, is_dataclass
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array, write_array
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from recommender.mining.sparse import Indices, Matrix


@dataclass(frozen=True)
class NarrowArray:
    """An array in a narrower type, with the values that overflow it listed apart."""

    values: NDArray[Any]
    overflow_positions: Indices
    overflow_values: NDArray[Any]

    @classmethod
    def from_array(cls, array: NDArray[Any], dtype: DTypeLike) -> NarrowArray:
        values = array.astype(dtype, copy=False)
        positions = np.flatnonzero(values != array)
        return cls(values, positions, array[positions])

    def to_array(self) -> NDArray[Any]:
        array = self.values.astype(self.overflow_values.dtype, copy=False)
        array[self.overflow_positions] = self.overflow_values
        return array


@dataclass(frozen=True)
class PackedMatrix:
    """A CSR matrix in a form that compresses well: small counts, and differences between columns."""

    data: NarrowArray
    column_deltas: NarrowArray
    indptr: Indices
    column_count: int

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> PackedMatrix:
        data = NarrowArray.from_array(matrix.data, np.uint8 if matrix.dtype.kind == "i" else matrix.dtype)
        deltas = matrix.indices.copy()
        deltas[1:] -= matrix.indices[:-1]
        return cls(data, NarrowArray.from_array(deltas, np.int16), matrix.indptr, matrix.shape[1])

    def to_matrix(self) -> Matrix:
        indices, shape = self.column_deltas.to_array(), (len(self.indptr) - 1, self.column_count)
        np.cumsum(indices, dtype=indices.dtype, out=indices)
        return csr_array((self.data.to_array(), indices, self.indptr), shape=shape)


def encode_value(value: Any, arrays: list[NDArray[Any]] | None = None) -> Any:
    """Convert `value` to JSON types. Each array is appended to `arrays` and replaced by its index."""
    match value:
        case np.ndarray() if arrays is not None:
            arrays.append(value)
            return {"$array": len(arrays) - 1}
        case np.generic():
            return value.item()
        case csr_array():
            return encode_value(PackedMatrix.from_matrix(value), arrays)
        case dict():
            return {key: encode_value(item, arrays) for key, item in value.items()}
        case list() | tuple():
            return [encode_value(item, arrays) for item in value]
        case _ if is_dataclass(value):
            members = {field.name: getattr(value, field.name) for field in fields(value)}
            return encode_value(members, arrays) | {"$class": f"{value.__module__}:{type(value).__name__}"}
    return value


def decode_value(data: Any, arrays: Sequence[NDArray[Any]] = ()) -> Any:
    """Invert `encode_value`. Tuples come back as lists, and only this package's classes are instantiated."""
    match data:
        case {"$array": index}:
            return arrays[index]
        case {"$class": name, **members}:
            if not name.startswith("recommender.") or not is_dataclass(cls := pkgutil.resolve_name(name)):
                raise ValueError(f"{name!r} is not a dataclass of the recommender package.")
            value = cls(**decode_value(members, arrays))  # type: ignore[operator]
            return value.to_matrix() if isinstance(value, PackedMatrix) else value
        case dict():
            return {key: decode_value(item, arrays) for key, item in data.items()}
        case list():
            return [decode_value(item, arrays) for item in data]
    return data


def dump_value(value: object, file: IO[bytes]) -> None:
    arrays: list[NDArray[Any]] = []
    header = json.dumps([encode_value(value, arrays), len(arrays)])
    with ZstdFile(file, "w", level=1) as stream:
        stream.write(f"{header}\n".encode())
        for array in arrays:
            write_array(stream, array, allow_pickle=False)


def load_value(file: IO[bytes]) -> Any:
    with ZstdFile(file) as stream:
        tree, array_count = json.loads(stream.readline())
        return decode_value(tree, [read_array(stream, allow_pickle=False) for _ in range(array_count)])
