"""Failures that the machine's limits cause, and that must not be reported as Megatron's."""

import errno
import os
import re
import resource
import shutil
from contextlib import suppress
from pathlib import Path

from lossgap.launch.supervising import HUNG
from lossgap.traces.schema import Failure

_ERRORS = (errno.EFBIG, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
# Found by their text, since checkpoint writers and C++ libraries wrap them in other errors.
_EXHAUSTED = re.compile(
    "|".join(re.escape(os.strerror(number)) for number in _ERRORS)
    + r"|\bMemoryError|out of memory|can't allocate memory|can't start new thread|SIGX(FSZ|CPU)"
    + r"|Read-only file system|busy or unavailable|Failed to CUDA [cm]alloc|STATUS_ALLOC_FAILED"
)
_FULL_BELOW_BYTES = 2**20
_LOG_BYTES_READ = 2**14


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def limit_reached(failure: Failure, folder: Path, oom_kills_before: int) -> str | None:
    """The limit that ended the task whose files are in `folder`, if one did."""
    sizes = {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    largest, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if largest != resource.RLIM_INFINITY and max(sizes.values(), default=0) >= largest:
        return f"a file reached the size limit of {largest} bytes (ulimit -f)"
    if shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
        return f"the disk that holds {folder} is full"
    if "SIGKILL" in failure.message and oom_kills() > oom_kills_before:
        return "the kernel killed a rank for want of memory"
    # A helper process that fails leaves only its words in the log, and the rank waits for it.
    logs = [path for path in sizes if path.suffix == ".log" and failure.error == HUNG]
    tails = (log.read_bytes()[-_LOG_BYTES_READ:].decode(errors="replace") for log in logs)
    for text in (f"{failure.error}: {failure.message}", *_exceptions(failure.details), *tails):
        if found := _EXHAUSTED.search(text):
            return found[0]
    return None


def _exceptions(traceback: str) -> list[str]:
    """Without the indented lines, which quote source code."""
    return [line for line in traceback.splitlines() if not line.startswith(" ")]
