"""TensorBoard event files: checksummed records that each hold one `Event` protocol buffer.

TensorBoard's own reader needs gRPC and samples long runs down, and six fields suffice here.
"""

import os
import re
import struct
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from lossgap.errors import BadInput
from lossgap.traces.curves import Curve, RunCurves
from lossgap.traces.readers import names, settings
from lossgap.traces.readers.points import MAX_POINTS, check_count, latest, note_restarts
from lossgap.traces.readers.sources import MAX_LINE_BYTES, Source, opened
from lossgap.traces.schema import LOSS

MAX_DEPTH = 8
_AGAINST_SAMPLES = " vs samples"
_TEXT = "/text_summary"
_FRAME = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_FLOAT = struct.Struct("<f")
# Field numbers in TensorBoard's event.proto, summary.proto and tensor.proto.
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES, _STRINGS = 1, 4, 5, 6, 8
# The time, the step, and the start of a short summary.
_USUAL = re.compile(rb"\x09.{8}\x10([\x80-\xff]{0,7}[\x00-\x7f])\x2a[\x00-\x7f]", re.DOTALL)
_NUMBER_FORMATS = {1: "<f", 2: "<d"}


def recognises(head: bytes) -> bool:
    return len(head) >= _FRAME.size and _FRAME.unpack_from(head)[1] == _checksum(head[:8])


def read_folder(folder: Path, loss: str | None) -> RunCurves:
    by_folder: dict[str, list[Path]] = {}
    for parent, children, files in os.walk(folder):
        if len(Path(parent).relative_to(folder).parts) >= MAX_DEPTH and children:
            raise BadInput(f"{folder}: nested deeper than the limit of {MAX_DEPTH} folders")
        # The name holds the time at which the file was begun. macOS adds `._` twins.
        events = [name for name in files if "tfevents" in name and not name.startswith("._")]
        if events:
            by_folder[parent] = [Path(parent, name) for name in sorted(events, key=_naturally)]
    if not by_folder:
        raise BadInput(f"{folder}: no TensorBoard event files (*tfevents*) in this folder")
    paths = by_folder.get(str(folder)) or next(iter(by_folder.values()))
    if len(by_folder) > 1 and str(folder) not in by_folder:
        found = ", ".join(sorted(by_folder)[:6])
        raise BadInput(f"{folder}: holds several runs; name one of {found}")
    return read_files(_each_opened(paths), str(folder), loss)


def read_files(sources: Iterable[Source], where: str, loss: str | None) -> RunCurves:
    run = RunCurves("tensorboard", {})
    events = _Events(run, loss)
    for source in sources:
        before = {tag: len(steps) for tag, (steps, _) in events.scalars.items()}
        events.read(source)
        for tag, count in before.items():
            at = events.scalars[tag][0]
            if names.metric_called(tag) == LOSS and 0 < count < len(at):
                run.resumes = sorted({*run.resumes, at[count]})
    if not events.tags:
        raise BadInput(f"{where}: the event files hold no scalars")
    chosen = names.choose(events.tags, loss, where)
    run.loss_name = chosen[LOSS]
    for metric, tag in chosen.items():
        at, values = events.scalars[tag]
        steps, numbers = np.frombuffer(at, np.int64), np.frombuffer(values, np.float64)
        places = latest(steps)
        run.curves[metric] = Curve(steps[places], numbers[places])
        if metric == LOSS:
            note_restarts(run, steps, numbers)
            # The twin tag is written at the same moments, with the samples as its step.
            twin = events.scalars.get(tag + _AGAINST_SAMPLES)
            if twin and len(twin[0]) == len(steps):
                run.samples = Curve(steps[places], np.array(twin[0], np.float64)[places])
    run.counts_samples = run.loss_name.endswith(_AGAINST_SAMPLES)
    return run


def _each_opened(paths: list[Path]) -> Iterator[Source]:
    for path in paths:
        with opened(path) as source:
            yield source


def _naturally(name: str) -> list[str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", name)]


class _Events:
    def __init__(self, run: RunCurves, loss: str | None) -> None:
        self._run, self._loss = run, loss
        self.tags: dict[str, None] = {}
        self.scalars: dict[str, tuple[array[int], array[float]]] = {}
        # A scalar's summary, less the four bytes of its value, is the same at every step.
        self._known: dict[bytes, str] = {}

    def read(self, source: Source) -> None:
        for record in _records(source, self._run):
            try:
                self._read_event(record, source.name)
            except (IndexError, ValueError, TypeError, OverflowError, struct.error):
                raise BadInput(f"{source.name}: a record is not a TensorBoard event") from None

    def _read_event(self, record: bytes, where: str) -> None:
        if (usual := _USUAL.match(record)) and (tag := self._known.get(record[usual.end() : -4])):
            if tag in self.scalars:
                step = _varint(record, usual.start(1))[0]
                self._add(tag, step, _FLOAT.unpack(record[-4:])[0], where)
        else:
            self._read_fields(record, where)

    def _read_fields(self, record: bytes, where: str) -> None:
        event = dict(_fields(record))
        step, summary = event.get(_EVENT_STEP, 0), event.get(_EVENT_SUMMARY, b"")
        if not isinstance(step, int) or not isinstance(summary, bytes):
            raise TypeError
        entries = [dict(_fields(entry)) for _, entry in _fields(summary) if type(entry) is bytes]
        for entry in entries:
            tag = _bytes(entry, _TAG).decode(errors="replace")
            tensor = dict(_fields(_bytes(entry, _TENSOR)))
            if simple := _bytes(entry, _SIMPLE_VALUE):
                self._add(tag, step, _FLOAT.unpack(simple)[0], where)
                if len(entries) == 1 and list(entry)[-1] == _SIMPLE_VALUE:
                    self._known[summary[:-4]] = tag
            elif _STRINGS in tensor:
                text = _bytes(tensor, _STRINGS).decode(errors="replace")
                settings.remember(self._run.config, tag.removesuffix(_TEXT), text)
            elif layout := _NUMBER_FORMATS.get(int(tensor.get(_DTYPE, 0))):
                content = b"".join(_bytes(tensor, f) for f in (_CONTENT, _FLOATS, _DOUBLES))
                if len(content) == struct.calcsize(layout):
                    self._add(tag, step, struct.unpack(layout, content)[0], where)

    def _add(self, tag: str, step: int, value: float, where: str) -> None:
        if tag not in self.tags:
            self.tags[tag] = None
            plain = tag.removesuffix(_AGAINST_SAMPLES)
            metric = names.metric_called(plain)
            if self._loss in (tag, plain) or metric == LOSS or (metric and plain == tag):
                self.scalars[tag] = array("q"), array("d")
        if points := self.scalars.get(tag):
            points[0].append(step)
            points[1].append(value)
            if len(points[0]) > MAX_POINTS:
                check_count(len(points[0]), where)


def _records(source: Source, run: RunCurves) -> Iterator[bytes]:
    data, offset = b"", 0
    sound_frames: set[tuple[int, int]] = set()
    for piece in source.pieces():
        data, at = data + piece, 0
        while at + _FRAME.size <= len(data):
            frame = length, checksum = _FRAME.unpack_from(data, at)
            if frame not in sound_frames:
                if checksum != _checksum(data[at : at + 8]):
                    raise BadInput(f"{source.name}: damaged event file at byte {offset + at}")
                if length > 4 * MAX_LINE_BYTES:
                    raise BadInput(f"{source.name}: a record is larger than the limit of 64 MiB")
                sound_frames.add(frame)
            end = at + _FRAME.size + length
            if end + _CHECKSUM.size > len(data):
                break
            record = data[at + _FRAME.size : end]
            if _CHECKSUM.unpack_from(data, end)[0] != _checksum(record):
                raise BadInput(f"{source.name}: damaged event file at byte {offset + at}")
            yield record
            at = end + _CHECKSUM.size
        data, offset = data[at:], offset + at
    if data:
        run.notes.append(f"has an event file that ends in mid-record: {Path(source.name).name}")


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        if key & 7 == 2:
            length, at = _varint(message, at)
        elif key & 7 in (1, 5):
            length = 8 if key & 7 == 1 else 4
        else:
            raise ValueError
        yield key >> 3, message[at : at + length]
        at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    if (number := message[at]) < 0x80:
        return number, at + 1
    number = 0
    for shift in range(0, 70, 7):
        byte, at = message[at], at + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise ValueError


def _bytes(fields: dict[int, int | bytes], number: int) -> bytes:
    value = fields.get(number, b"")
    return value if isinstance(value, bytes) else b""
