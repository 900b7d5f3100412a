"""Noticing that no rank of a task does anything."""

import psutil

# Counted in looks and not in seconds, so that a pause of the whole machine does not count.
_LOOKS = 15
# Of a rank, over all the looks. Gloo has a thread for each group, which polls even when idle.
_IDLE_CPU_SECONDS = 0.5


class Stillness:
    def __init__(self) -> None:
        self._pids: list[int] = []
        self._wakings: list[int] = []
        self._cpu_seconds: list[float] = []
        self._looks = 0

    def watch(self, pid: int) -> None:
        self._pids.append(pid)

    def has_set_in(self) -> bool:
        """One look. True once for each stretch in which no rank's main thread has woken."""
        try:
            ranks = [psutil.Process(pid) for pid in self._pids]
            asleep = all(rank.status() == psutil.STATUS_SLEEPING for rank in ranks)
            wakings = [sum(rank.num_ctx_switches()) for rank in ranks]
            cpu_seconds = [sum(rank.cpu_times()[:2]) for rank in ranks]
        except psutil.Error:
            return False
        spent = (now - then for now, then in zip(cpu_seconds, self._cpu_seconds, strict=True))
        if ranks and asleep and wakings == self._wakings and max(spent) < _IDLE_CPU_SECONDS:
            self._looks += 1
        else:
            self._wakings, self._cpu_seconds, self._looks = wakings, cpu_seconds, 0
        return self._looks == _LOOKS
