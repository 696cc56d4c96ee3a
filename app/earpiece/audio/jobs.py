"""The jobs that the gateway sends to a decoder process, and the replies that it gets."""

from msgspec import Struct

from earpiece.audio.headers import AudioInfo, Edit
from earpiece.processes.pipes import Failure
from earpiece.wire.reply.dialogue import Pack


class MeasureJob(Struct):
    max_seconds: float
    exact_up_to: float


class CutJob(Struct, frozen=True):
    max_seconds: float
    limit: float | None
    at_pauses: bool
    vad_model: str | None = None  # a path, if chunks are to be checked for speech
    edit: Edit = Edit()
    # Where a job that was preempted goes on. One that splits channels counts its chunks.
    first_sample: int = 0
    first_chunk: int = 0


class Output(Struct, tag=True):
    """Its payload is more of the current chunk's WAV. With none, it shows that the job goes on."""


class ChunkEnd(Struct, tag=True):
    """Follows a chunk's last `Output`. `start` and `end` count samples."""

    start: int
    end: int
    silent: bool
    last: bool
    speech: bool
    pack: Pack | None = None


class Done(Struct, tag=True):
    info: AudioInfo | None = None


Job = MeasureJob | CutJob
JobReply = Output | ChunkEnd | Done | Failure
