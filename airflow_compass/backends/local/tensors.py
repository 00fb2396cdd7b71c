"""Finding tensors in safetensors and PyTorch files, and reading a few of their values, without torch."""

import json
import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

_SAMPLED_VALUES = 1024
_LARGEST_HEADER_BYTES = 100_000_000
# The dtypes have safetensors' names. Any other takes one byte for a value, or less.
_VALUE_BYTES = {"F64": 8, "I64": 8, "U64": 8, "F32": 4, "I32": 4, "U32": 4, "F16": 2, "BF16": 2, "I16": 2, "U16": 2}
_FLOAT_FORMATS = {"F64": "d", "F32": "f", "F16": "e", "BF16": "f"}
_STORAGE_DTYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
# How far a value moves when it is rounded to bfloat16, or to float16 near zero.
_ROUNDING = {"rel_tol": 2**-8, "abs_tol": 2**-24}
_FORMAT_ERRORS = (ValueError, LookupError, TypeError, AttributeError, EOFError, pickle.PickleError, zipfile.BadZipFile)
_ZIP_ENTRY_HEADER = struct.Struct("<26xHH")


class UnreadableWeightsError(Exception):
    """A file is not in the format that its name says, or is cut short."""


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor lies in its file."""

    dtype: str
    shape: tuple[int, ...]
    offset: int
    """In bytes, from the start of the file or of `zip_entry`'s data."""
    zip_entry: int | None = None
    """Where the header of its entry starts, in a file that is a zip archive."""


@dataclass(frozen=True)
class TensorSample:
    """The first and last values of a tensor."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @property
    def is_zero(self) -> bool:
        return not any(self.data)

    def matches(self, other: "TensorSample") -> bool:
        """Return whether both hold the same values, but for rounding to another precision."""
        if self.shape != other.shape:
            return False
        if self.dtype == other.dtype:
            return self.data == other.data
        if self.dtype not in _FLOAT_FORMATS or other.dtype not in _FLOAT_FORMATS:
            return False
        pairs = zip(self._floats(), other._floats(), strict=True)
        return all(first == second or math.isclose(first, second, **_ROUNDING) for first, second in pairs)

    def _floats(self) -> list[float]:
        data = self.data
        if self.dtype == "BF16":
            # A bfloat16 is the upper half of a float32.
            data = b"".join(b"\0\0" + data[start : start + 2] for start in range(0, len(data), 2))
        return [value for (value,) in struct.iter_unpack("<" + _FLOAT_FORMATS[self.dtype], data)]


def find_tensors(file: IO[bytes], file_name: str) -> dict[str, StoredTensor]:
    """Return the tensors of a `.safetensors` or `.bin` file by name, or raise `UnreadableWeightsError`."""
    try:
        if file_name.endswith(".safetensors"):
            return _find_in_safetensors(file)
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        return _find_in_torch_zip(file) if is_zip else _find_in_old_torch_file(file)
    except _FORMAT_ERRORS as error:
        raise UnreadableWeightsError(f"{file_name} cannot be read ({error})") from None


def read_sample(file: IO[bytes], file_name: str, tensor: StoredTensor) -> TensorSample:
    """Read the start of a tensor's first row and the end of its last one.

    Formats that order the rows of an attention head differently, as Mistral's does, agree on these two.
    """
    start = tensor.offset
    if tensor.zip_entry is not None:
        file.seek(tensor.zip_entry)
        name_length, extra_length = _ZIP_ENTRY_HEADER.unpack(file.read(_ZIP_ENTRY_HEADER.size))
        start += tensor.zip_entry + _ZIP_ENTRY_HEADER.size + name_length + extra_length
    value_bytes = _VALUE_BYTES.get(tensor.dtype, 1)
    size = math.prod(tensor.shape) * value_bytes
    row_length = tensor.shape[-1] if tensor.shape else 1
    length = min(min(row_length, _SAMPLED_VALUES) * value_bytes, size)
    data = b""
    for position in (start, start + size - length):
        file.seek(position)
        data += file.read(length)
    if len(data) < 2 * length:
        raise UnreadableWeightsError(f"{file_name} is cut short")
    return TensorSample(tensor.dtype, tensor.shape, data)


def _find_in_safetensors(file: IO[bytes]) -> dict[str, StoredTensor]:
    header_length = int.from_bytes(file.read(8), "little")
    if header_length > _LARGEST_HEADER_BYTES:
        raise ValueError("it has no safetensors header")
    header = json.loads(file.read(header_length))
    header.pop("__metadata__", None)
    return {
        name: StoredTensor(entry["dtype"], tuple(entry["shape"]), 8 + header_length + entry["data_offsets"][0])
        for name, entry in header.items()
    }


class _Storage(NamedTuple):
    key: str
    dtype: str
    size: int
    """In bytes."""


class _PickledTensor(NamedTuple):
    storage: _Storage
    tensor: StoredTensor
    """Its offset is that within the storage."""


class _StateDictUnpickler(pickle.Unpickler):
    """Reads the layout of a state dict. It imports and calls nothing that the file names."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if name == "OrderedDict":
            return OrderedDict
        if name == "_rebuild_tensor_v2":
            return _describe_tensor
        if name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        if name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _device, value_count, *_ = pid
        self.storages[key] = _Storage(key, dtype, value_count * _VALUE_BYTES.get(dtype, 1))
        return self.storages[key]

    def load_tensors(self) -> dict[str, _PickledTensor]:
        return {name: value for name, value in self.load().items() if isinstance(value, _PickledTensor)}


def _describe_tensor(
    storage: _Storage, first_value: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> _PickledTensor | None:
    """Stand in for torch's function that rebuilds a tensor. One whose values are not stored in order is left out."""
    for axis, stride in enumerate(strides):
        if shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]):
            return None
    offset = first_value * _VALUE_BYTES.get(storage.dtype, 1)
    return _PickledTensor(storage, StoredTensor(storage.dtype, tuple(shape), offset))


def _find_in_torch_zip(file: IO[bytes]) -> dict[str, StoredTensor]:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        with archive.open(entries["data.pkl"]) as pickled:
            tensors = _StateDictUnpickler(pickled).load_tensors()
    return {
        name: replace(tensor, zip_entry=entries[f"data/{storage.key}"].header_offset)
        for name, (storage, tensor) in tensors.items()
    }


def _find_in_old_torch_file(file: IO[bytes]) -> dict[str, StoredTensor]:
    """Read the format of torch before 1.6: five pickles, then each storage after its length in 8 bytes."""
    for _ in ("magic number", "protocol version", "system information"):
        _StateDictUnpickler(file).load()
    unpickler = _StateDictUnpickler(file)
    tensors = unpickler.load_tensors()
    storage_keys = _StateDictUnpickler(file).load()
    starts = {}
    position = file.tell()
    for key in storage_keys:
        starts[key] = position + 8
        position = starts[key] + unpickler.storages[key].size
    return {
        name: replace(tensor, offset=starts[storage.key] + tensor.offset) for name, (storage, tensor) in tensors.items()
    }
