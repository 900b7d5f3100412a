"""Megatron's indexed datasets: `PREFIX.idx` describes the token ids that `PREFIX.bin` holds.

Read here and not by the target, so that every target gets the same samples.
"""

import hashlib
import struct
from pathlib import Path
from typing import Any

import numpy

from lossgap.errors import BadInput

_MAGIC = b"MMIDIDX\x00\x00"
# The magic, the version, the type of a token, and the numbers of sequences and of documents.
_HEADER = struct.Struct("<9sQBQQ")
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_HASHED_WINDOWS = 256
_HASHED_TOKENS = 4096


def find_index(prefix: Path) -> Path | None:
    """The index that a prefix, or the name of either file, stands for."""
    stem = prefix.with_suffix("") if prefix.suffix in (".idx", ".bin") else prefix
    candidates = (Path(f"{prefix}.idx"), Path(f"{stem}.idx"))
    return next((index for index in candidates if index.is_file()), None)


def read_tokens(index: Path) -> numpy.ndarray[Any, Any]:
    """Every document's tokens, end to end, mapped from the disk."""
    data = index.with_suffix(".bin")
    try:
        token_type, count = _described(index)
        size, expected = data.stat().st_size, count * token_type.itemsize
        if size != expected:
            raise BadInput(f"{data} has {size} bytes, but its index describes {expected}")
        return numpy.memmap(data, dtype=token_type, mode="r")
    except OSError as error:
        raise BadInput(f"{error.filename or data}: {error.strerror}") from None


def tokens_digest(index: Path) -> str:
    """Datasets run to terabytes, so this covers the length and evenly spaced windows."""
    tokens = read_tokens(index)
    digest = hashlib.sha256(f"{tokens.dtype} {len(tokens)}".encode())
    for start in range(0, len(tokens), max(_HASHED_TOKENS, len(tokens) // _HASHED_WINDOWS)):
        digest.update(tokens[start : start + _HASHED_TOKENS].tobytes())
    return digest.hexdigest()


def _described(index: Path) -> tuple[numpy.dtype[Any], int]:
    with index.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise BadInput(f"{index} is not the index of a Megatron dataset")
        _, version, code, sequences, _ = _HEADER.unpack(header)
        if version != 1:
            raise BadInput(f"{index}: version {version} is unknown; this lossgap reads version 1")
        if code not in _TOKEN_TYPES:
            raise BadInput(f"{index}: the dataset holds no token ids (its type code is {code})")
        # A length of four bytes for each sequence, and then an offset of eight.
        if index.stat().st_size < _HEADER.size + 12 * sequences:
            raise BadInput(f"{index} is cut short: it should list {sequences} sequences")
        count = int(numpy.fromfile(file, dtype="<i4", count=sequences).sum(dtype="i8"))
    if count <= 0:
        raise BadInput(f"{index}: the dataset is empty")
    return numpy.dtype(_TOKEN_TYPES[code]), count
