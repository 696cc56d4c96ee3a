"""What will be sent to one backend for a request, and how it becomes a call."""

from dataclasses import dataclass

from earpiece.providers.model import Rules
from earpiece.proxy.fitting import Fitted
from earpiece.proxy.offload import offload
from earpiece.proxy.routing import Target
from earpiece.upstream.upstream import Call
from earpiece.wire.body import Json, write_body
from earpiece.wire.request import Request
from earpiece.wire.request.forms import write_form
from earpiece.wire.request.parts import AudioPart, audio_part, fill

PATHS = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "responses": "/responses",
    "embeddings": "/embeddings",
    "transcriptions": "/audio/transcriptions",
    "translations": "/audio/translations",
    "tokenize": "/tokenize",
    "detokenize": "/detokenize",
}


@dataclass(slots=True)
class Plan:
    request: Request
    target: Target
    rules: Rules  # of the upstream's route, which `audio_via` may make another than the client's
    body: Json  # adapted, with slots where the audio goes
    audio: Fitted
    hides_usage: bool = False  # usage was asked for only for the record's sake

    @property
    def path(self) -> str:
        return PATHS[self.rules.route]

    async def call(self, chunk: AudioPart | None = None) -> Call:
        """The call for the whole request, or for one chunk of its long clip."""
        size = self.audio.size + (chunk.content.size if chunk and chunk.content else 0)
        return await offload(size, self._write, chunk)

    def _write(self, chunk: AudioPart | None) -> Call:
        body, upload = self.filled(chunk)
        if self.rules.is_form and self.rules.upload == "multipart":
            return Call(self.path, *write_form(body, upload))
        return Call(self.path, write_body(body))

    def filled(self, chunk: AudioPart | None = None) -> tuple[Json, AudioPart | None]:
        """The body with its audio in place, and the file that goes beside it in a form."""
        pieces = self.audio.pieces
        if self.audio.long and chunk:
            pieces = {**pieces, self.audio.long.clip.slot: [chunk]}
        if not pieces:
            return self.body, None
        if self.rules.is_form:
            ((piece,),) = pieces.values()
            return self._with_upload(piece)
        key = self.request.messages_key
        parts = {slot: [self._part(piece) for piece in some] for slot, some in pieces.items()}
        return {**self.body, key: fill(self.body[key], parts)}, None

    def _part(self, piece: AudioPart) -> Json:
        assert self.rules.audio is not None
        chosen = self.target.upstream.settings.audio_format
        # A URL goes in the provider's own shape, which is the one known to take it.
        is_chosen = chosen and (piece.content or chosen == "audio_url")
        return audio_part(piece, str(chosen) if is_chosen else self.rules.audio.shape)

    def _with_upload(self, piece: AudioPart) -> tuple[Json, AudioPart | None]:
        if self.rules.upload == "json":
            return {
                **self.body,
                "input_audio": audio_part(piece, "input_audio")["input_audio"],
            }, None
        if piece.content:
            return self.body, piece
        name = next((key for key in ("url", "file_url") if self.rules.allows(key)), "file")
        return {**self.body, name: piece.url}, None
