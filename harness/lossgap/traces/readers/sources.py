"""The bytes of a file, gzipped or not, in pieces and within the limits of size."""

import codecs
import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lossgap.errors import BadInput

MIB = 2**20
MAX_BYTES = 2048 * MIB
MAX_LINE_BYTES = 16 * MIB
# Logs shrink about 20 times. Past this ratio a file is refused without unpacking the rest.
MAX_EXPANSION = 200
PIECE = 2 * MIB

# How much is unpacked before the rate of unpacking is trusted.
_SAMPLE = 32 * MIB
_GZIP = b"\x1f\x8b"
_OTHER_PACKING = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    _GZIP: "gzipped more than once",
}


@contextmanager
def opened(path: Path) -> Iterator["Source"]:
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_BYTES:
                raise too_large(str(path), MAX_BYTES)
            yield Source(file, str(path), size)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def too_large(name: str, limit: int, form: str = "a file") -> BadInput:
    return BadInput(f"{name}: larger than the limit of {limit // MIB} MiB for {form}, unpacked")


class Source:
    """Read once from start to end, so that a pipe serves as well as a file."""

    def __init__(self, file: BinaryIO, name: str, stored_size: int = 0) -> None:
        self.name, self._stored_size = name, stored_size
        stored = _Replay(file.read(2), file)
        self._pieces = self._unpacked(stored)
        self.head = next(self._pieces, b"")
        for magic, packing in _OTHER_PACKING.items():
            if self.head.startswith(magic):
                raise BadInput(f"{name}: this is {packing}; unpack it, or export it as CSV")
        if self.head[257:263] in (b"ustar\0", b"ustar "):
            raise BadInput(f"{name}: this is a tar archive; unpack it")

    def pieces(self) -> Iterator[bytes]:
        return itertools.chain([self.head], self._pieces)

    def opening(self) -> bytes:
        """Enough of the text to tell its form."""
        return next(_as_utf8(iter([self.head]), self.head))[: MIB // 4]

    def text(self) -> Iterator[bytes]:
        """Pieces with UTF-16 turned into UTF-8, and every kind of line end into a line feed."""
        return _as_utf8(self.pieces(), self.head)

    def lines(self) -> Iterator[bytes]:
        """Pieces of `text` that end where a line ends."""
        rest = b""
        for piece in self.text():
            if end := piece.rfind(b"\n") + 1:
                yield b"".join((rest, memoryview(piece)[:end]))
                rest = b""
            rest += piece[end:]
            if len(rest) > MAX_LINE_BYTES:
                limit = MAX_LINE_BYTES // MIB
                raise BadInput(f"{self.name}: a line is longer than the limit of {limit} MiB")
        yield rest

    def _unpacked(self, stored: "_Replay") -> Iterator[bytes]:
        file: Any = gzip.GzipFile(fileobj=stored) if stored.start == _GZIP else stored
        size = 0
        while True:
            try:
                piece = file.read(PIECE)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise BadInput(f"{self.name}: damaged gzip file: {error}") from None
            if not piece:
                return
            size += len(piece)
            if size > MAX_BYTES:
                raise too_large(self.name, MAX_BYTES)
            if size > _SAMPLE:
                self._check_expansion(size / stored.count)
            yield piece

    def _check_expansion(self, ratio: float) -> None:
        if ratio > MAX_EXPANSION:
            limit = f"the limit of {MAX_EXPANSION} times its size"
            raise BadInput(f"{self.name}: unpacks to more than {limit}")
        # An estimate, so it must be clearly over.
        if ratio * self._stored_size > 1.25 * MAX_BYTES:
            raise too_large(self.name, MAX_BYTES)


class _Replay(io.RawIOBase):
    """A file whose first bytes were already taken. Counts what it hands out."""

    def __init__(self, start: bytes, file: BinaryIO) -> None:
        self.start, self._file, self.count = start, file, 0

    def read(self, size: int = -1) -> bytes:
        piece = self.start[self.count : self.count + size]
        piece += self._file.read(size - len(piece))
        self.count += len(piece)
        return piece


def _as_utf8(pieces: Iterator[bytes], head: bytes) -> Iterator[bytes]:
    wide = None
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        wide = "utf-16"
    elif head[:4].count(0) == 2 and head[0:1] != head[1:2]:
        wide = "utf-16-le" if head[0] else "utf-16-be"
    decoder = codecs.getincrementaldecoder(wide)(errors="replace") if wide else None
    after_return = False
    for number, piece in enumerate(pieces):
        if decoder:
            piece = decoder.decode(piece).encode()
        if number == 0:
            piece = piece.removeprefix(codecs.BOM_UTF8)
        if after_return:
            piece = piece.removeprefix(b"\n")
        after_return = piece.endswith(b"\r")
        yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece
