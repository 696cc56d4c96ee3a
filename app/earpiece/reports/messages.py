"""What the gateway and its reports process say to each other: one `Reply` to each `Step`."""

import struct
from dataclasses import dataclass
from typing import Any

from earpiece.errors import GatewayError

# A frame is these two lengths, a pickled message, and bytes that are too many to copy into it.
LENGTHS = struct.Struct("!QQ")


@dataclass
class Step:
    """Asks for a job's next piece."""

    job: int
    query: tuple[str, tuple[Any, ...]] | None  # with the first step: a method of `Queries`
    abandoned: list[int]  # jobs whose clients have left


@dataclass
class Reply:
    done: bool = False
    error: GatewayError | None = None
