"""The jobs that the gateway sends to a decoder process, and the replies that it gets."""

from msgspec import Struct

from earpiece.audio.formats.headers import AudioInfo
from earpiece.processes.messages import Failure


class Ping(Struct):
    """Asks only for `Done`, which shows that the process is alive."""


class MeasureJob(Struct):
    max_seconds: float
    exact_up_to: float


class CutJob(Struct):
    max_seconds: float
    limit: float | None
    at_pauses: bool


class Output(Struct, tag=True):
    """Its payload is more of the current chunk's WAV. With none, it shows that the job goes on."""


class ChunkEnd(Struct, tag=True):
    start: float
    end: float
    silent: bool
    last: bool


class Done(Struct, tag=True):
    info: AudioInfo | None = None


Job = Ping | MeasureJob | CutJob
JobReply = Output | ChunkEnd | Done | Failure
