"""Keeps room on a disk for the journal, which may share it with the spool or captured content."""

import shutil
from pathlib import Path

_KEPT_FREE_BYTES = 256 << 20  # or a tenth of a smaller disk


def has_room(folder: Path | str, size: int) -> bool:
    """Can `size` more bytes be written in `folder` without taking the journal's room?"""
    disk = shutil.disk_usage(folder)
    return disk.free - size >= min(_KEPT_FREE_BYTES, disk.total / 10)
