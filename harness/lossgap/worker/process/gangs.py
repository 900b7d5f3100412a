"""The warm parent's ranks. A gang is those of one task, and may stay for the next."""

import os
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Gang:
    # Tasks of one kind may follow each other in it. Without a kind, it ends with its task.
    kind: str
    # That of its task, or None while it has none.
    folder: str | None
    # The ranks that are alive, by pid.
    ranks: dict[int, int] = field(default_factory=dict)
    # A rank says here that it is free, and is sent the next folder.
    channels: list[socket.socket] = field(default_factory=list)
    free: int = 0

    def take(self, folder: str) -> None:
        self.folder, self.free = folder, 0
        for channel in self.channels:
            with suppress(OSError):
                channel.send(os.fsencode(folder))
        self.signal(signal.SIGCONT)

    def rest(self) -> None:
        # Gloo and NCCL have threads that poll, even with nothing to do.
        self.folder = None
        self.signal(signal.SIGSTOP)

    def disband(self) -> None:
        """Its ranks end as soon as they are free."""
        for channel in self.channels:
            channel.close()
        self.kind, self.channels = "", []
        if self.folder is None:
            self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        for pid in self.ranks:
            os.kill(pid, number)


def next_task(channel: socket.socket) -> Path:
    """In a rank."""
    with suppress(OSError):
        channel.send(b"free")
        if folder := channel.recv(65536):
            return Path(os.fsdecode(folder))
    os._exit(0)
