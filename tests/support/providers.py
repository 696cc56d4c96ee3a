"""A mock of each provider: `Upstream(MockProvider("mistral"))`, with the key `key_of("mistral")`.

It refuses what the provider refuses, in that provider's error body, and ignores what it ignores.
Its answer is a JSON report of what it really took in; `reports(text)` reads that back.
"""

import base64
import io
import json
import re
import wave
from functools import lru_cache

import av
from aiohttp import web

from tests.support import audio
from tests.support.provider_facts import FACTS, is_reasoning
from tests.support.provider_replies import (
    response,
    response_events,
    speech,
    transcript,
    transcript_events,
)
from tests.support.upstream import USAGE, chunk, completion, event, stream

PROVIDERS = list(FACTS)

_CONTAINERS = {"mov": "m4a", "matroska": "webm", "asf": "wma"}
_MEDIA_TYPES = {"mpeg": "mp3", "mp4": "m4a", "x-wav": "wav"}
_DATA_URI = re.compile(r"data:(?:audio/([\w-]+))?;base64,(.*)", re.DOTALL)
_OTHER_PARTS = {"text", "image_url", "video_url", "file"}
_IGNORED_BY_VLLM = re.compile("languages|keywords|include$|known_speaker|chunking_strategy")


class Refused(Exception):
    def __init__(self, text, status=400):
        self.text, self.status = text, status


def key_of(name):
    return f"secret-for-{name}"


def reports(text):
    """The reports in a reply: one per upstream call, each with `heard` (seconds) and `ignored`."""
    return [json.loads(found) for found in re.findall(r"\{[^{}]*\}", text)]


@lru_cache(16)  # most tests send one clip many times
def listen(data):
    """The format and length of a clip, to a server that believes a WAV's header."""
    try:
        with av.open(io.BytesIO(data)) as file:
            container = file.format.name.partition(",")[0]
        length = audio.seconds(data)
    except (av.FFmpegError, IndexError):
        raise Refused("Invalid or corrupted audio data.") from None
    if container == "wav":
        length = min(length, _stated_seconds(data))
    return _CONTAINERS.get(container, container), length


def _stated_seconds(wav):
    try:
        with wave.open(io.BytesIO(wav)) as file:
            return file.getnframes() / file.getframerate()
    except wave.Error as error:
        return float("inf") if "unknown" in str(error) else 0


def _decode(text):
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Refused("Non-base64 digit found") from None


def _read_part(part):
    """The shape of an audio part, the format that it claims, and its bytes."""
    match part:
        case {"type": "input_audio", "input_audio": str(text)}:
            return "C", None, _decode(text)
        case {"type": "input_audio", "input_audio": {"data": str(text), "format": str(label)}}:
            uri = _DATA_URI.fullmatch(text)
            return "B" if uri else "A", label, _decode(uri[2] if uri else text)
        case {"type": "input_audio", "audio_url": str(url)} if _DATA_URI.fullmatch(url):
            label, text = _DATA_URI.fullmatch(url).groups()
            return "E", _MEDIA_TYPES.get(label, label or "none"), _decode(text)
        case {"type": "audio_url", "audio_url": {"url": str(url)}} if _DATA_URI.fullmatch(url):
            label, text = _DATA_URI.fullmatch(url).groups()
            return "D", _MEDIA_TYPES.get(label, label or "none"), _decode(text)
    raise Refused(f"Unsupported chat content part type: {part.get('type')!r}")


def _check_tools(body):
    """Chat wants its tools nested, and each result right after the message that asked for it."""
    tools = body["tools"] if isinstance(body.get("tools"), list) else ()
    if any("name" not in tool.get("function", ()) for tool in tools):
        raise Refused("Missing required parameter: 'tools[0].function'.")
    awaited = set()
    for message in body["messages"]:
        if message.get("role") != "tool":
            awaited = {call.get("id") for call in message.get("tool_calls") or ()}
        elif message.get("tool_call_id") not in awaited:
            raise Refused("A message with role 'tool' must answer a preceding 'tool_calls'.")


class MockProvider:
    """An `answer` for `Upstream`."""

    def __init__(self, name):
        self.name, self.facts = name, FACTS[name]
        self.by_uuid = {}

    async def __call__(self, call):
        try:
            self._check_key(call.headers)
            if call.path.endswith("/chat/completions"):
                return await self._reply(call, self.hear_chat(call.json))
            if call.path.endswith("/responses"):
                return await self._respond(call)
            if call.path.endswith("/audio/speech"):
                return self._speak(call.json)
            return await self._transcribe(call)
        except Refused as refusal:
            body = self.facts.error(refusal.status, refusal.text)
            return web.json_response(body, status=refusal.status)

    def hear_chat(self, body):
        """The report for a chat request, or Refused."""
        ignored = self._check_fields(body.keys() - {"model", "messages"}, self.facts.fields)
        if self.facts.fields is None:  # vLLM reads what it knows, and skips these
            ignored = sorted(k for k in body if re.match("guided_(?!decoding)|extra_body", k))
        for text, applies in self.facts.refuses.items():
            if applies(body):
                raise Refused(text)
        _check_tools(body)
        heard = [clip for message in body["messages"] for clip in self._hear(message, body)]
        if len(heard) > self.facts.max_clips:
            raise Refused("Multiple inputs of the same modality are not supported.")
        return {"heard": heard, "ignored": ignored}

    def _check_key(self, headers):
        scheme = "Bearer " if self.facts.key_header == "authorization" else ""
        if headers.get(self.facts.key_header) != scheme + key_of(self.name):
            raise Refused("Incorrect API key provided.", 401)

    def _check_fields(self, given, known):
        unknown = [] if known is None else sorted(given - known)
        if unknown and self.facts.unknown:
            raise Refused(f"Unrecognized argument: {', '.join(unknown)}", self.facts.unknown)
        return unknown

    def _hear(self, message, body):
        if keys := self.facts.message_keys:
            known = keys.get(message.get("role"), keys["user"])
            self._check_fields(message.keys() - {"role", "content"}, known)
        content = message.get("content")
        parts = content if isinstance(content, list) else []
        clips = [part for part in parts if part.get("type") not in _OTHER_PARTS]
        if self.name == "anthropic":
            return []
        if clips and self.name in ("openai", "azure") and message["role"] != "user":
            raise Refused("Audio is allowed only in user messages.")
        return [self._hear_part(part, body["model"]) for part in clips]

    def _hear_part(self, part, model):
        shape, label, data = _read_part(part)
        nemotron = self.name == "nvidia" and "nemotron" in model
        if shape not in ("D" if nemotron else self.facts.shapes):
            raise Refused(f"unsupported content[].type: {part['type']}")
        heard = self._hear_clip(data, label, self.facts.formats, self.facts.max_bytes)
        if "uuid" not in part:
            return heard
        if self.facts.fields is not None:
            self._check_fields({"uuid"}, set())
            return heard
        return self.by_uuid.setdefault(part["uuid"], heard)

    def _hear_clip(self, data, label, formats, max_bytes):
        if len(data) > max_bytes:
            raise Refused("Maximum content size limit exceeded.", 413)
        container, length = listen(data)
        if container not in formats or label not in (None, container):
            raise Refused(f"Invalid audio format: {container} labelled {label}")
        if length > self.facts.max_seconds:
            raise Refused("Audio exceeds the maximum allowed duration.")
        if self.name == "ollama":
            with av.open(io.BytesIO(data)) as file:
                if (file.streams.audio[0].rate, file.streams.audio[0].channels) != (16000, 1):
                    return 0
        return round(min(length, self.facts.window), 3)

    async def _reply(self, call, report):
        text = json.dumps(report)
        if not call.json.get("stream"):
            return completion(text)
        pieces = [chunk({"role": "assistant", "content": text[:9]}), chunk({"content": text[9:]})]
        pieces.append(chunk(None, "stop"))
        asked = (call.json.get("stream_options") or {}).get("include_usage")
        if self.name == "gemini":
            pieces = [{**piece, "usage": USAGE} for piece in pieces]
        elif self.name == "groq":
            pieces[-1]["x_groq"] = {"usage": USAGE}
        elif self.name in ("mistral", "together", "fireworks"):
            pieces[-1]["usage"] = USAGE
        elif asked:
            pieces.append(chunk(choices=[], usage=USAGE))
        if self.name == "azure":
            blank = {"id": "", "model": "", "object": "", "created": 0}
            pieces.insert(0, chunk(**blank, choices=[], prompt_filter_results=[]))
        elif self.name in ("openrouter", "llamacpp"):
            pieces.insert(0, b": PROCESSING\n\n")
        return await stream(call, [*pieces, event(b"[DONE]")])

    async def _respond(self, call):
        body, heard = call.json, []
        if self.name in ("openai", "azure") and is_reasoning(body) and "temperature" in body:
            raise Refused("Unsupported parameter: 'temperature' is not supported with this model.")
        for item in body["input"] if isinstance(body["input"], list) else ():
            parts = item.get("content") or item.get("output")
            for part in parts if isinstance(parts, list) else ():
                if part["type"] not in ("input_text", "output_text") and "file_id" not in part:
                    heard.append(self._hear_in_response(part, item.get("role", "user")))
        text = json.dumps({"heard": heard, "ignored": []})
        return await stream(call, response_events(text)) if body.get("stream") else response(text)

    def _hear_in_response(self, part, role):
        shape, label, data = _read_part(part)
        if shape != self.facts.responses_shape or role != "user":
            raise Refused(f"Invalid value: '{part['type']}'.")
        formats = {"wav", "mp3"} | ({"m4a", "webm", "ogg"} if shape == "E" else set())
        if (heard := self._hear_clip(data, label, formats, 37.5 * 2**20)) > 1200:
            raise Refused("The clip is longer than 20 minutes.")
        return heard

    def _speak(self, body):
        if self.facts.speech is None:
            raise Refused("Not Found", 404)
        if unknown := body.keys() - {"model", "input"} - self.facts.speech:
            raise Refused(f"Unrecognized argument: {', '.join(unknown)}")
        form = body.get("response_format", "wav")
        if form not in self.facts.speech_formats:
            raise Refused(f"response_format must be one of {sorted(self.facts.speech_formats)}")
        if self.facts.voice_as_text and not isinstance(
            body.get("voice_id", body.get("voice")), str
        ):
            raise Refused("voice: Input should be a valid string")
        spoken = speech(self.name, form, body)
        if self.name == "mistral":
            return {"audio_data": base64.b64encode(spoken).decode()}
        return web.Response(body=spoken, content_type="audio/wav" if form == "wav" else "audio/pcm")

    async def _transcribe(self, call):
        uploads = self.facts.uploads
        routes = ("/transcriptions", "/translations")[: 1 + bool(uploads and uploads.translates)]
        if not uploads or not call.path.endswith(routes):
            raise Refused("Not Found", 404)
        fields, label, data = self._read_upload(call, uploads)
        if len(data) + sum(len(value) for _, value in call.form) > uploads.max_form_bytes:
            raise Refused("Maximum content size limit exceeded.", 413)
        ignored = self._check_fields(fields.keys() - {"model"}, uploads.fields)
        if uploads.fields is None:
            ignored = sorted(filter(_IGNORED_BY_VLLM.match, fields))
        heard = self._hear_clip(data, label, uploads.formats, uploads.max_bytes)
        for refusal, applies in uploads.refuses.items():
            if applies(fields, heard):
                raise Refused(refusal)
        text = json.dumps({"heard": [heard], "ignored": ignored})
        if uploads.events and fields.get("stream") == "true":
            return await stream(call, transcript_events(uploads.events, text, fields))
        form = fields.get("response_format", "json")
        if form != "json" and form not in uploads.answers and uploads.fields is not None:
            raise Refused(f"Unsupported response_format: {form}")
        if form == "text" and uploads.fields is not None:
            return web.Response(text=text)
        return transcript(self.name, text, heard, fields)

    def _read_upload(self, call, uploads):
        if uploads.as_json and call.json:
            fields = dict(call.json)
            _, label, data = _read_part(
                {"type": "input_audio", "input_audio": fields.pop("input_audio", None)}
            )
            if isinstance(fields.get("temperature"), str):
                raise Refused("temperature: expected number, received string")
            return fields, label, data
        if uploads.as_json or not call.file:
            raise Refused("No audio in the request.")
        if self.name == "mistral":  # it knows no brackets
            return dict(call.form), call.file[0].rpartition(".")[2], call.file[2]
        fields = {name.partition("[")[0]: value for name, value in call.form}
        return fields, call.file[0].rpartition(".")[2], call.file[2]
