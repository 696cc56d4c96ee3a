"""To be deleted once the plan calls only `AudioPreparer.prepare`, which does both steps."""

from earpiece.wire.request.shapes import Slot


def without_stored_files(slots: list[Slot], *_: object) -> list[Slot]:
    return slots


def add_references(*_: object) -> None:
    pass
