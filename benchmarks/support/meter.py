"""CPU time, memory and file handles of a process together with all its descendants."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 1 << 20


class Meter:
    def __init__(self, pid):
        self.root = psutil.Process(pid)

    def cpu_seconds(self):
        """User and system time so far, with that of children that have ended."""
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def memory_mib(self):
        """Resident memory. Pages that processes share count once for each of them."""
        return self._total(lambda process: process.memory_info().rss) / MIB

    def handles(self):
        return self._total(psutil.Process.num_fds)

    def reset_peak(self):
        self._total(lambda process: Path(f"/proc/{process.pid}/clear_refs").write_text("5"))

    def peak_mib(self):
        """The sum of the living processes' peaks since `reset_peak`. Linux only.

        The kernel keeps these, so no spike is missed as it would be between two samples.
        """
        return self._total(_peak_kib) / 1024

    def _total(self, measure):
        total = 0
        for process in [self.root, *self.root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                total += measure(process)
        return total


def _peak_kib(process):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) if found else 0  # a zombie has none
