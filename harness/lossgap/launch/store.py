"""The results of tasks, kept across commands in one folder of limited size."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import Struct

from lossgap.errors import BadInput, ExitCode
from lossgap.files import cache_folder, make_folder, write_atomically
from lossgap.launch.keys import signature
from lossgap.launch.supervising import TaskResult

FOLDER_VARIABLE = "LOSSGAP_STORE"
SIZE_VARIABLE = "LOSSGAP_STORE_MB"
_DEFAULT_MB = 2000
# The folder is measured again once this share of the limit has been written.
_SLACK = 0.05


class Entry(Struct):
    result: TaskResult
    # The signature that each of these files must still have.
    files: dict[str, str]


class Store:
    """One command's use of the folder. With `fresh`, it takes nothing from earlier commands.

    A crash may be a race's, so the next command tries again, unless it asks for `crashes` too.
    """

    def __init__(self, *, fresh: bool = False, crashes: bool = False) -> None:
        chosen = os.environ.get(FOLDER_VARIABLE)
        self.folder = make_folder(Path(chosen).expanduser()) if chosen else cache_folder("runs")
        self._limit, self._fresh, self._crashes = _limit(), fresh, crashes
        self._unmeasured = self._limit
        self._locks: dict[str, threading.Lock] = {}
        # Results that are not in the folder.
        self._private: dict[str, bytes] = {}
        # The keys that this command ran, and those that it took from an earlier one.
        self.ran: set[str] = set()
        self.reused: set[str] = set()

    def result(self, key: str, run: Callable[[], Entry], *, reusable: bool) -> TaskResult:
        """The stored result, or else that of `run`. Equal tasks wait for each other."""
        # The first lock spares this command's threads the polling of the second.
        with self._locks.setdefault(key, threading.Lock()), FileLock(self.folder / f"{key}.lock"):
            if entry := self._recall(key):
                if key not in self.ran:
                    self.reused.add(key)
                return entry.result
            entry = run()
            self.ran.add(key)
            encoded = msgspec.msgpack.encode(entry)
            sound = entry.result.exit_code != ExitCode.HARNESS_ERROR
            if not (reusable and sound and self._write(key, encoded)):
                self._private[key] = encoded
                # An earlier pass must not outlive a run that failed.
                self._path(key).unlink(missing_ok=True)
        if self._unmeasured >= _SLACK * self._limit:
            self.trim()
        return entry.result

    def copy(self, source: str, key: str, change: Callable[[TaskResult], TaskResult]) -> None:
        """For a task that is known to give what another gave."""
        entry = None if source in self._private else self._recall(source)
        if entry and not self._path(key).exists():
            self._write(key, msgspec.msgpack.encode(Entry(change(entry.result), entry.files)))

    def trim(self) -> None:
        """Remove what was used longest ago, until the rest is within the limit."""
        self._unmeasured, entries = 0, []
        for file in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                if file.name.endswith(".run"):
                    entries.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
        room = (1 - _SLACK) * self._limit
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                # Without its lock file a task may run twice at once, which does no harm.
                for suffix in (".run", ".lock"):
                    Path(path).with_suffix(suffix).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.run"

    def _recall(self, key: str) -> Entry | None:
        try:
            if (encoded := self._private.get(key)) is None:
                if self._fresh and key not in self.ran:
                    return None
                encoded = self._path(key).read_bytes()
                os.utime(self._path(key))
            entry = msgspec.msgpack.decode(encoded, type=Entry)
        except (OSError, msgspec.DecodeError):
            return None
        crashed = entry.result.failure and entry.result.exit_code is None
        if crashed and not (self._crashes or key in self.ran):
            return None
        unchanged = all(signature(Path(path)) == then for path, then in entry.files.items())
        return entry if unchanged else None

    def _write(self, key: str, encoded: bytes) -> bool:
        if len(encoded) > _SLACK * self._limit:
            return False
        try:
            write_atomically(self._path(key), encoded)
        except BadInput:
            # A full cache must not cost the result.
            return False
        self._private.pop(key, None)
        self._unmeasured += len(encoded)
        return True


def _limit() -> int:
    chosen = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_MB)
    if not chosen.isdecimal():
        raise BadInput(f"{SIZE_VARIABLE} must be a whole number of megabytes, not '{chosen}'")
    return int(chosen) * 10**6
