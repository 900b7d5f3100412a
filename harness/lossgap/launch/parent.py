"""The launcher's end of a warm parent: a process that has imported a target and forks ranks."""

import json
import queue
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from lossgap.errors import ExitCode, LossgapError, error_for
from lossgap.launch.slots import Stopped

_IMPORT_SECONDS = 900

Events = queue.SimpleQueue[dict[str, Any]]


class WarmParent:
    """Reached only through its own pipes, and gone, with its ranks, as soon as they close."""

    def __init__(
        self, *, label: str, device: str, env: dict[str, str], log: Path, warm: bool, python: str
    ):
        self._label, self._log = label, log
        self._listeners: dict[str, Events] = {}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._closed = self._ready = self._gone = False
        self._failure: tuple[int, str] | None = None
        self._settled = threading.Event()
        command = [
            python,
            "-m",
            "lossgap.worker.process.parent",
            device,
            "warm" if warm else "cold",
        ]
        # Linux signals a child when the *thread* that started it ends, so this one has to stay.
        self._thread = threading.Thread(target=self._serve, args=(command, env), daemon=True)
        self._thread.start()

    def wait_until_ready(self) -> None:
        if not self._settled.wait(_IMPORT_SECONDS):
            self._failure = ExitCode.HARNESS_ERROR, f"it has not finished after {_IMPORT_SECONDS} s"
        if self._closed:
            raise Stopped("stopped")
        if not self._ready:
            # Without a word from the parent, it is unknown whose fault its death was.
            code, why = self._failure or (ExitCode.HARNESS_ERROR, self._log_tail())
            raise error_for(code, f"{self._label} cannot be imported here: {why}")

    def start(self, folder: Path, ranks: int) -> Events:
        """Each rank sends its `pid`, and its `code` as it ends the task, unless `gone` comes."""
        events = Events()
        with self._lock:
            if self._gone:
                raise self.lost()
            self._listeners[str(folder)] = events
        self._send({"folder": str(folder), "ranks": ranks})
        return events

    def signal(self, folder: Path, number: int) -> None:
        self._send({"folder": str(folder), "signal": number})

    def lost(self) -> LossgapError:
        if self._closed:
            return Stopped("stopped")
        return LossgapError(f"the process that starts ranks ended:\n{self._log_tail()}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process:
                self._process.terminate()
        self._thread.join()

    def _send(self, message: dict[str, Any]) -> None:
        # If the parent is gone, its listeners hear of it from `_serve`.
        with self._lock, suppress(OSError, ValueError):
            if self._process and self._process.stdin:
                print(json.dumps(message), file=self._process.stdin, flush=True)

    def _serve(self, command: list[str], env: dict[str, str]) -> None:
        try:
            with self._lock, self._log.open("w") as log:
                if self._closed:
                    return
                self._process = process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=env,
                    text=True,
                    start_new_session=True,
                )
            with suppress(BrokenPipeError), process:
                for line in process.stdout or ():
                    self._deliver(json.loads(line))
        finally:
            with self._lock:
                self._gone = True
                for events in self._listeners.values():
                    events.put({"gone": True})
            self._settled.set()

    def _deliver(self, event: dict[str, Any]) -> None:
        if "folder" in event:
            self._listeners[event["folder"]].put(event)
        elif "code" in event:
            self._failure = event["code"], event["message"]
        else:
            self._ready = True
            self._settled.set()

    def _log_tail(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-12:])
