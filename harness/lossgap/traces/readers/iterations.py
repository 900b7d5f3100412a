"""The iteration lines of a log without its white space, as columns of numbers.

Most lines have their fields in the same places, and numpy reads those all at once. The others
are read one by one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lossgap.traces.curves import METRICS, Floats, Ints, Mask
from lossgap.traces.schema import LOSS

STEP = "step"
SAMPLES = "consumed samples"
SKIPPED = "number of skipped iterations"
NANS = "number of nan iterations"
# Present in a record whose line went on past the place of the loss.
PAST_LOSS = "past the loss"
HEAD = re.compile(rb"iteration(\d{1,15})/\w{1,15}\|")
LONGEST_RECORD = 4000

_FIELDS = {name.replace(" ", "").encode(): name for name in (*METRICS, SAMPLES, SKIPPED, NANS)}
_AFTER_LOSS = re.compile(rb"lossscale:|gradnorm:|numberofskipped|numberofnan")
_NUMBER = rb"[-+]?(?:\d+\.?\d*(?:[Ee][-+]\d\d)?|(?i:nan|inf))"
# A number counts once it is known to be whole: by its exponent, or by what follows it.
_FIELD = re.compile(
    rb"(?<![a-z_])(%b):(%b)(?:(?=[|/])|(?<=[Ee][-+]\d\d))" % (b"|".join(_FIELDS), _NUMBER)
)
_FORMAT = re.compile(rb"(0{1,15})(?:\.(0{1,9}))?(?:E([-+])00)? *,")
_WIDEST_NUMBER = 16
_POWERS = np.array([float(10**power) for power in range(23)])
_MARGIN = b" " * 64
_NUMBERS = msgspec.json.Decoder(list[float])

_Chars = NDArray[np.uint8]


class _Cell(NamedTuple):
    """Where a field stands in the usual line: after so many bars, and behind this key."""

    name: str
    bars: int
    key: bytes


class Records:
    def __init__(self) -> None:
        self.count = 0
        # A few values of each field as they were printed.
        self.tokens: dict[str, list[str]] = defaultdict(list)
        # Grown in place, since many small arrays would leave the heap full of holes.
        self._columns: dict[str, tuple[bytearray, bytearray]] = {}

    def add(self, packed: bytes) -> None:
        packed = _MARGIN + packed + _MARGIN
        chars = np.frombuffer(packed, np.uint8)
        bars = np.flatnonzero(chars == ord("|"))
        steps, first_bars = _heads(chars, bars)
        if not (count := len(steps)):
            return
        starts = bars[first_bars] + 1
        usual = _record_at(packed, starts[count // 2])
        cells = _cells(usual, packed)
        values, fits = _read_alike(chars, bars, first_bars, cells)
        if _AFTER_LOSS.search(usual):
            values[PAST_LOSS] = np.zeros(count)
        present = {name: fits.copy() for name in values}
        # A few of the usual records as well, to learn how the numbers are printed.
        for place in {*np.flatnonzero(~fits).tolist(), *range(0, count, count // 4 + 1)}:
            for name, token in _fields(_record_at(packed, starts[place])).items():
                if name not in values:
                    values[name], present[name] = np.zeros(count), np.zeros(count, np.bool_)
                values[name][place], present[name][place] = float(token), True
                if len(self.tokens[name]) < 200:
                    self.tokens[name].append(token.decode())
        values[STEP], present[STEP] = steps, np.ones(count, np.bool_)
        for name, column in values.items():
            numbers, has = self._caught_up(name)
            numbers += column.data
            has += present[name].data
        self.count += count

    def take(self, name: str) -> tuple[Floats, Mask]:
        """A column, NaN where a record lacks it, and which records have it."""
        numbers, has = self._caught_up(name)
        del self._columns[name]
        values, present = np.frombuffer(numbers, np.float64), np.frombuffer(has, np.bool_)
        values[~present] = np.nan
        return values, present

    def _caught_up(self, name: str) -> tuple[bytearray, bytearray]:
        numbers, has = self._columns.setdefault(name, (bytearray(), bytearray()))
        numbers += bytes(8 * (self.count - len(has)))
        has += bytes(self.count - len(has))
        return numbers, has


def _record_at(packed: bytes, start: int) -> bytes:
    following = HEAD.search(packed, start, start + LONGEST_RECORD)
    return packed[start : following.start() if following else start + LONGEST_RECORD]


def _fields(record: bytes) -> dict[str, bytes]:
    fields: dict[str, bytes] = {}
    for key, token in _FIELD.findall(record):
        fields.setdefault(_FIELDS[key], token)
        if NANS in fields:
            break
    garbled = LOSS not in fields and b"lmloss:" in record
    if not garbled and _AFTER_LOSS.search(record):
        fields[PAST_LOSS] = b"0"
    return fields


def _heads(chars: _Chars, bars: Ints) -> tuple[Floats, Ints]:
    """Each `HEAD`: its step, and the number of the bar that ends it."""
    slashes = np.flatnonzero(chars == ord("/"))
    slashes = slashes[_is_digit(chars[slashes - 1])]
    first_bars = np.searchsorted(bars, slashes)
    near = np.append(bars, len(chars) + _WIDEST_NUMBER)[first_bars] - slashes <= _WIDEST_NUMBER
    slashes, first_bars = slashes[near], first_bars[near]
    before = _rows(chars, slashes - _WIDEST_NUMBER, _WIDEST_NUMBER)
    digits = (~_is_digit(before[:, ::-1])).argmax(axis=1)
    found = (digits > 0) & _reads(chars, slashes - digits - len(b"iteration"), b"iteration")
    starts, digits = (slashes - digits)[found], digits[found]
    return _numbers(chars, starts, digits), first_bars[found]


def _cells(usual: bytes, packed: bytes) -> list[_Cell]:
    """Empty if this record is too odd to stand for the others."""
    names = _fields(usual).keys() - {PAST_LOSS}
    cells: dict[str, _Cell] = {}
    for bars, text in enumerate(usual.split(b"|")[:-1]):
        key = text.partition(b":")[0]
        if _FIELDS.get(key) in names:
            cells.setdefault(_FIELDS[key], _Cell(_FIELDS[key], bars, b"|%b:" % key))
    # A record that lacks the last field may have been cut short.
    others_have_more = NANS not in names and any(
        key + b":" in packed for key, name in _FIELDS.items() if name not in names
    )
    sound = cells.keys() == names and (LOSS in names or b"lmloss:" not in usual)
    return list(cells.values()) if sound and not others_have_more else []


def _read_alike(
    chars: _Chars, bars: Ints, first_bars: Ints, cells: list[_Cell]
) -> tuple[dict[str, Floats], Mask]:
    """The columns, and which records have their fields where `cells` says."""
    if not cells:
        return {}, np.zeros(len(first_bars), np.bool_)
    fits = first_bars + cells[-1].bars + 1 < np.append(first_bars[1:], len(bars))
    spans = {}
    for cell in cells:
        opening = np.minimum(first_bars + cell.bars, len(bars) - 2)
        starts = bars[opening] + len(cell.key)
        lengths = bars[opening + 1] - starts
        fits &= _reads(chars, bars[opening], cell.key) & (lengths > 0)
        spans[cell.name] = starts, lengths
    values = {}
    try:
        for name, (starts, lengths) in spans.items():
            values[name] = np.zeros(len(fits))
            values[name][fits] = _numbers(chars, starts[fits], lengths[fits])
    except ValueError:
        return {}, np.zeros(len(first_bars), np.bool_)
    return values, fits


def _is_digit(chars: _Chars) -> Mask:
    return (chars >= ord("0")) & (chars <= ord("9"))


def _reads(chars: _Chars, starts: Ints, text: bytes) -> Mask:
    """Whether `text`, of at least eight bytes, stands at each start."""
    words = np.ndarray(len(chars) - 7, "<u8", chars, strides=1)
    same = np.ones(len(starts), np.bool_)
    # The first eight bytes and the last eight tell all of Megatron's fields apart.
    for at in {0, len(text) - 8}:
        same &= words[starts + at] == int.from_bytes(text[at : at + 8], "little")
    return same


def _rows(chars: _Chars, starts: Ints, width: int) -> _Chars:
    windows = np.ndarray(len(chars) - width + 1, f"V{width}", chars, strides=1)
    return windows[starts].view(np.uint8).reshape(len(starts), width)


def _numbers(chars: _Chars, starts: Ints, lengths: Ints) -> Floats:
    if not len(starts):
        return np.zeros(0)
    width = min(int(lengths.max()), 2 * _WIDEST_NUMBER) + 1
    table = _rows(chars, starts, width)
    if lengths.min() < width - 1:
        table[np.arange(width) >= lengths[:, None]] = ord(" ")
    # Some print `now/average`, or `samples/total`.
    if (slashes := table == ord("/")).any():
        table[np.logical_or.accumulate(slashes, axis=1)] = ord(" ")
    table[:, -1] = ord(",")
    text = table.tobytes()
    if text == text[:width] * len(table):
        return np.full(len(table), float(text[: width - 1]))
    if (fixed := _in_one_format(table)) is not None:
        return fixed
    try:
        numbers = _NUMBERS.decode(b"[%b]" % text[:-1])
    except msgspec.DecodeError:
        numbers = [float(token) for token in text[:-1].split(b",")]
    return np.fromiter(numbers, np.float64, len(numbers)).reshape(len(table))


def _in_one_format(table: _Chars) -> Floats | None:
    """Numbers whose digits all stand in the same columns are read by arithmetic."""
    digits = (table - ord("0")) * _is_digit(table)
    blanked = (table - digits).tobytes()
    first = blanked[: table.shape[1]]
    if not (form := _FORMAT.fullmatch(first)) or blanked != first * len(table):
        return None

    def number(places: Iterable[int]) -> Floats:
        total = np.zeros(len(table))
        for place in places:
            total *= 10
            total += digits[:, place]
        return total

    whole, fraction = range(*form.span(1)), range(*form.span(2))
    exponent = number([form.end(3), form.end(3) + 1] if form[3] else [])
    shift = (len(fraction) + (exponent if form[3] == b"-" else -exponent)).astype(np.intp)
    # One division of two exact numbers rounds as `float` does.
    if len(whole) + len(fraction) > 15 or shift.min() < 0 or shift.max() >= len(_POWERS):
        return None
    return np.asarray(number([*whole, *fraction]) / _POWERS[shift])
