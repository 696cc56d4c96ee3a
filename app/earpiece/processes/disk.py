"""Keeps room on a disk for the journal, which may share it with the spool or captured content."""

import shutil
from pathlib import Path

_KEPT_FREE_BYTES = 256 << 20  # or a tenth of a smaller disk
_LEAST_STEP_BYTES = 1 << 14


def spare_bytes(folder: Path | str) -> float:
    """How much can be written in `folder` without taking the journal's room."""
    disk = shutil.disk_usage(folder)
    return disk.free - min(_KEPT_FREE_BYTES, disk.total / 10)


def has_room(folder: Path | str, size: int) -> bool:
    return size <= spare_bytes(folder)


def step_bytes(folder: Path | str, most: int) -> int:
    """How much one step of a deletion may change. SQLite needs room for a copy of all of that."""
    return max(_LEAST_STEP_BYTES, min(most, shutil.disk_usage(folder).free // 8))
