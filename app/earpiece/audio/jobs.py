"""The jobs that the gateway sends to a decoder process, and the replies that it gets."""

from msgspec import Struct

from earpiece.audio.headers import AudioInfo
from earpiece.processes.pipes import Failure


class MeasureJob(Struct):
    max_seconds: float
    exact_up_to: float


class CutJob(Struct):
    max_seconds: float
    limit: float | None
    at_pauses: bool
    vad_model: str | None = None  # a path, if chunks are to be checked for speech
    first_sample: int = 0  # where a job that was preempted goes on


class Output(Struct, tag=True):
    """Its payload is more of the current chunk's WAV. With none, it shows that the job goes on."""


class ChunkEnd(Struct, tag=True):
    """Follows a chunk's last `Output`. `start` and `end` count samples."""

    start: int
    end: int
    silent: bool
    last: bool
    speech: bool


class Done(Struct, tag=True):
    info: AudioInfo | None = None


Job = MeasureJob | CutJob
JobReply = Output | ChunkEnd | Done | Failure
