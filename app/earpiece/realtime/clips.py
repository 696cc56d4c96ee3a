"""`realtime: turns`: each turn goes through the pipeline as an upload, a long one in pieces."""

import math
from dataclasses import replace

import numpy as np

from earpiece.audio.analysis import is_silent
from earpiece.audio.split import longest_pause
from earpiece.providers.model import Rules
from earpiece.proxy.audio.limits import is_measured
from earpiece.proxy.exchange import Exchange, Findings
from earpiece.proxy.pipeline import Pipeline
from earpiece.proxy.routing import Target
from earpiece.realtime.answering import LiveTurn, as_wav
from earpiece.realtime.config import Config
from earpiece.routes.chat import CHAT
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.settings import Cut
from earpiece.wire.body import Json, as_dict, dicts, loads, text_of
from earpiece.wire.reply.answers import without_asr_header
from earpiece.wire.reply.joining import gap, join_texts, sum_usage
from earpiece.wire.reply.stats import gravest
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import AudioSource

_SHORTEST_SECONDS = 1  # of a piece
_SEARCHED_SECONDS = 5  # for a pause, at the end of a piece
_CONTEXT_CHARACTERS = 200
_PROMPT_CHARACTERS = 600  # with the client's own. Whisper reads 224 tokens, and Groq takes no more.


class ClipTranscriber:
    """Serves one session with any model, so aliases, fallbacks and guards apply as to an upload."""

    def __init__(self, pipeline: Pipeline, longest_piece: float) -> None:
        self._pipeline, self._longest_piece = pipeline, longest_piece
        self._earlier_text = ""
        self._config: Config | None = None  # under which that text was heard

    def lead_seconds(self, config: Config) -> float:
        return self._window(config) + _SHORTEST_SECONDS

    async def transcribe(self, live: LiveTurn) -> Json:
        turn, exchange, config = live.turn, live.exchange, live.turn.config
        if config is not self._config:
            self._config, self._earlier_text = config, ""
        window, start, text = self._window(config), 0.0, ""
        cut = config.options.cut or self._targets(config)[0].settings.cut or "pause"
        replies: list[Json] = []
        entries: list[Json] = []
        while turn.is_open or turn.pcm:
            await live.wait_for(window + _SHORTEST_SECONDS)
            pcm = live.take(_piece_size(turn.pcm, config.rate, window, cut))
            is_whole = len(pcm) == turn.size
            if not is_whole:
                live.piece_start = start
                exchange.note(Findings([f"cut:{cut}"]))
            if is_whole or is_measured(config.options) or not is_silent(pcm):
                replies.append(await self._upload(pcm, config, exchange))
                said = replies[-1]["text"]
            else:
                exchange.note(Findings(["skipped:silent_chunk"]))
                said = ""
            await live.say(gap(text, said) + said)
            text, end = join_texts(text, said), start + len(pcm) / (2 * config.rate)
            entries.append({"start": round(start, 3), "end": round(end, 3), "text": said})
            start = end
        if len(entries) > 1:
            exchange.note(Findings(chunks=len(entries), joined=True, chunk_entries=entries))
        return _joined(replies) | {"text": text}

    async def _upload(self, pcm: bytes, config: Config, whole: Exchange) -> Json:
        fields = config.upload_fields()
        if prompt := self._prompt_with_context(config, fields.get("prompt", "")):
            fields["prompt"] = prompt
            whole.note(Findings(["added:prompt"]))
        request = Request(fields, AudioSource("bytes", as_wav([pcm], config.rate)))
        part, body, error = await self._pipeline.run(
            request, route=TRANSCRIPTIONS, options=config.options, part_of=whole
        )
        attempt = part.attempt
        whole.attempt.target = attempt.target and _without_prices(attempt.target)
        whole.note(
            Findings(
                attempt.changes,
                attempt.flags,
                chunks=attempt.chunks,
                joined=attempt.joined,
                upstream_route=attempt.upstream_route,
            )
        )
        if error:
            raise error
        reply = as_dict(loads(body.data))
        said = without_asr_header(text_of(reply.get("text"))).strip()
        # A model that is prompted with a loop goes on with it.
        context = "" if attempt.flags else join_texts(self._earlier_text, said)
        self._earlier_text = _last_words(context, _CONTEXT_CHARACTERS)
        return reply | {"text": said}

    def _prompt_with_context(self, config: Config, prompt: str) -> str | None:
        """Returns the prompt with the text before this turn, if the models take that."""
        context = _last_words(self._earlier_text, _PROMPT_CHARACTERS - len(prompt))
        if context and all(map(_takes_context, self._targets(config))):
            return join_texts(prompt, context)
        return None

    def _targets(self, config: Config) -> tuple[Target, ...]:
        return self._pipeline.router.route(config.model)

    def _window(self, config: Config) -> float:
        """The seconds that a piece may last. For a fallback, the pipeline may cut it again."""
        target, options = self._targets(config)[0], config.options
        if (options.long_audio or target.settings.long_audio) in ("whole", "refuse"):
            return self._longest_piece
        audio = (rules := _rules(target)) and rules.audio
        usual = audio.chunk_seconds if audio else None
        heard = options.chunk_seconds or target.settings.chunk_seconds or usual or math.inf
        return min(heard, self._longest_piece)


def _rules(target: Target) -> Rules | None:
    return target.rules(CHAT if target.settings.uploads_via == "chat" else TRANSCRIPTIONS)


def _takes_context(target: Target) -> bool:
    """A chat model may repeat the earlier text, or answer it."""
    rules = _rules(target)
    return rules is not None and rules.route is TRANSCRIPTIONS and rules.allows("prompt")


def _without_prices(target: Target) -> Target:
    """A turn's cost is that of its pieces, each at the prices of the model that answered it."""
    return replace(target, settings=target.settings.model_copy(update={"prices": None}))


def _last_words(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    end = text[len(text) - max(0, characters) :]
    return end.partition(" ")[2] or end


def _piece_size(pcm: bytearray, rate: int, window: float, cut: Cut) -> int:
    """Returns the bytes of the next piece: all, if they fit in the window."""
    count, shortest = len(pcm) // 2, _SHORTEST_SECONDS * rate
    if count <= window * rate:
        return len(pcm)
    latest = min(int(window * rate), count - shortest)
    if cut == "fixed":
        return 2 * latest
    earliest = max(shortest, latest - _SEARCHED_SECONDS * rate)
    return 2 * (earliest + longest_pause(np.frombuffer(pcm[2 * earliest : 2 * latest], "<i2")))


def _joined(replies: list[Json]) -> Json:
    reason = None
    for reply in replies:
        reason = gravest(reason, reply.get("finish_reason"))
    languages = [one for reply in replies for one in dicts(reply.get("languages"))]
    return {
        "usage": sum_usage([reply.get("usage") for reply in replies]),
        "logprobs": [one for reply in replies for one in dicts(reply.get("logprobs"))],
        "languages": list({str(one.get("code")): one for one in languages}.values()),
        "finish_reason": reason,
    }
