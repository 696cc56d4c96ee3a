"""Every setting, with its default. The docstrings become the settings reference."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from earpiece.errors import did_you_mean

LongAudio = Literal["join", "parts", "whole", "refuse"]
Cut = Literal["pause", "fixed"]
Guard = Literal["flag", "repair", "off"]
Right = Literal["send", "read", "delete", "control"]

# Below this, a clip cannot always be cut into chunks of at least one second.
MIN_CHUNK_SECONDS = 2.0
# These describe one connection, or how a body is sent on it, so a proxy never passes them on.
CONNECTION_HEADERS = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade")
) | {"content-length", "content-encoding", "proxy-authenticate", "proxy-authorization"}


def _as_list(value: Any) -> Any:
    """Lets `a,b` stand for a list, as people write it in a variable."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _off_as_text(value: Any) -> Any:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else value


def _exact_path(path: str) -> str:
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[^/?#*%\s]+)+/?", path):
        raise ValueError(
            "write one whole path, such as /sleep: no host, query, wildcard, '%' or '..'"
        )
    return path


def _passable_header(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("write one header's whole name, such as x-data-parallel-rank")
    if (name := name.lower()) in ("authorization", "api-key"):
        raise ValueError(f"'{name}' holds the client's key. To pass that on, set forward_auth")
    if name in CONNECTION_HEADERS or name in ("host", "expect", "accept-encoding", "content-type"):
        raise ValueError(f"the gateway writes '{name}' itself. Leave it out")
    return name


_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Names = Annotated[list[str], BeforeValidator(_as_list)]
Paths = Annotated[list[Annotated[str, AfterValidator(_exact_path)]], BeforeValidator(_as_list)]
Headers = Annotated[
    list[Annotated[str, AfterValidator(_passable_header)]], BeforeValidator(_as_list)
]
UserPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]


class Section(BaseModel):
    """A block of the YAML file. A key with no value counts as left out."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,  # many processes are handed their settings, and validate none
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class AudioPolicy(Section):
    """What can stand at the top, on an upstream or on a model. The nearest wins."""

    chunk_seconds: Annotated[float, Field(ge=MIN_CHUNK_SECONDS)] | None = None
    """The longest clip that the model hears whole, at least 2. Unset: 30 for self-hosted
    providers, `nvidia` and `openai-compatible`, and otherwise the provider's own limit."""
    long_audio: Annotated[LongAudio | None, _ANY_CASE] = None
    """What a longer clip gets. Unset: `join` for a transcript or translation, else `parts`."""
    cut: Annotated[Cut | None, _ANY_CASE] = None
    """Where a long clip is cut. Unset: `pause`."""
    chunk_task_types: Names | None = None
    """If set, a long clip goes whole when its request has a `task_type` that is not listed."""
    chunk_concurrency: PositiveInt | None = None
    """How many chunks of one request run side by side. Unset: 8."""
    guard: Annotated[Guard | None, _ANY_CASE, BeforeValidator(_off_as_text)] = None
    """What is done about a transcript that loops. Unset: `repair` for an upload with no
    `reference` and no named run, else `flag`."""
    vad: bool | None = None
    """Do not send audio that holds no speech. Needs the extra `vad`. Unset: false."""
    strict: bool | None = None
    """Refuse a request instead of dropping one of its parameters. Unset: false."""
    extract_debug_info: bool | None = None
    """Move a `<debug_info>` block from the reply's text to `earpiece.debug_info`. Unset: false."""


class UpstreamSettings(AudioPolicy):
    provider: str | None = None
    """The kind of server. Unset: guessed from the URL's host."""
    base_url: str | None = None
    """The server's URL, with or without `/v1`. Unset: the provider's usual one."""
    base_url_env: str | None = None
    """A variable that holds the URL."""
    base_urls: Names = []
    """Replicas. Each call goes to the one with the fewest in flight."""
    api_key: SecretStr | None = None
    """The key to send."""
    api_key_env: str | None = None
    """A variable that holds the key. The start fails if it is unset."""
    forward_auth: bool = False
    """Send the client's key when this upstream has none, even if there are several upstreams."""
    headers: dict[str, str] = {}
    """Headers to add to each call."""
    forward_paths: Paths = []
    """Further paths of this server to relay as they are, such as `/sleep`."""
    forward_headers: Headers = []
    """Further request headers to pass on, such as `x-data-parallel-rank`."""
    audio_format: Annotated[Literal["audio_url", "input_audio"] | None, _ANY_CASE] = None
    """The content part that carries audio. Unset: the provider's."""
    timeout_seconds: PositiveFloat = 3600
    """The longest wait for a reply to start, or for its next bytes."""
    retries: NonNegativeInt = 2
    """Further tries after a connection fault or a status of 408, 409, 429 or 5xx."""
    startup_wait_seconds: NonNegativeFloat = 600
    """How long a request waits for a self-hosted upstream that has never answered."""
    max_concurrency: PositiveInt | None = None
    """The most calls in flight. Further ones queue."""
    requests_per_minute: PositiveFloat | None = None
    """The most calls started in a minute, evenly spaced. Further ones queue."""
    max_queue: NonNegativeInt = 1024
    """The most calls that may queue. Further requests get 429."""

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if sum(map(bool, (self.base_url, self.base_url_env, self.base_urls))) > 1:
            raise ValueError("give only one of base_url, base_url_env and base_urls")
        return self


class Prices(Section):
    input_per_million: NonNegativeFloat = 0
    """The price of a million prompt tokens."""
    output_per_million: NonNegativeFloat = 0
    """The price of a million completion tokens."""
    audio_per_minute: NonNegativeFloat = 0
    """The price of a minute of audio, on top of its tokens."""


class ModelSettings(AudioPolicy):
    upstream: str | None = None
    """The upstream that serves it. Unset: the default one."""
    name: str | None = None
    """The upstream's name for it. Unset: the alias itself."""
    audio_via: Annotated[Literal["chat", "transcriptions"], _ANY_CASE] = "chat"
    """`transcriptions` lets chat clients use a model that only transcribes."""
    uploads_via: Annotated[Literal["transcriptions", "chat"], _ANY_CASE] = "transcriptions"
    """`chat` lets transcription clients use a model that only chats."""
    realtime: Annotated[Literal["turns", "native"], _ANY_CASE] = "turns"
    """`turns` sends each turn of a live session as a clip. `native` uses the upstream's socket."""
    transcriber: str | None = None
    """Another model, whose transcript of each clip takes the clip's place."""
    fallbacks: Names = []
    """Models to try, in order, when this one's upstream is down or overloaded."""
    prices: Prices | None = None
    """Prices, from which each record's `cost` is worked out."""

    @model_validator(mode="after")
    def _reads_transcripts(self) -> Self:
        if self.transcriber and self.audio_via == "transcriptions":
            raise ValueError(
                "a model with audio_via: transcriptions reads no text, so it needs no transcriber"
            )
        return self


class ApiKey(Section):
    key: SecretStr | None = None
    """The key. A plain string in `api_keys` is short for this."""
    key_env: str | None = None
    """A variable that holds the key."""
    name: str | None = None
    """Stands for the key in records and logs."""
    requests_per_minute: PositiveInt | None = None
    """The most proxied requests in a minute, over all replicas that share a Redis."""
    can: Annotated[list[Annotated[Right, _ANY_CASE]], BeforeValidator(_as_list)] = [
        "send",
        "read",
        "delete",
    ]
    """The key's [rights](deployment.md#rights)."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"key": str(data)} if type(data) in (str, int) else data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.key and self.key.get_secret_value()) == bool(self.key_env):
            raise ValueError("give either key or key_env")
        return self


class Settings(AudioPolicy):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The port to listen on."""
    workers: PositiveInt = 1
    """Processes that serve requests. They share out the upstreams' limits and `max_inflight_mb`."""
    upstream: str | None = None
    """The default upstream's URL. With no upstream at all: `http://127.0.0.1:8000/v1`."""
    provider: str | None = None
    """The default upstream's provider."""
    upstreams: dict[str, UpstreamSettings] = {}
    """The servers that requests go to, by name."""
    default_upstream: str | None = None
    """Where a model with no alias or prefix goes. Needed only with several upstreams."""
    models: dict[str, ModelSettings] = {}
    """Aliases, by the name that clients use."""
    providers: dict[str, dict[str, Any]] = {}
    """Providers to add or adjust; see [Providers](providers.md)."""

    api_keys: Annotated[list[ApiKey], BeforeValidator(_as_list)] = []
    """Keys that clients must present."""
    allow_anonymous: bool = False
    """Listen beyond loopback with no `api_keys`, even though an upstream has a key."""
    cors_origins: Names = []
    """Other sites whose pages may call the gateway, such as `https://lab.example`. With no
    `api_keys`, also the host names by which a browser may reach it."""
    client_secret_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    """At least 32 random characters that encrypt [client secrets](live.md#browsers). Give all
    replicas the same. Unset: one is made, and kept in `data_dir`."""

    audio_root: UserPath | None = None
    """The only folder that a request's audio paths may name. Unset: paths are refused."""
    audio_hosts: Names = []
    """The only hosts that audio is fetched from: `host`, `host:port` or `*.domain`."""
    audio_fetch_seconds: PositiveFloat = 60
    """The longest that one fetch may take, redirects included."""
    audio_output_dir: UserPath | None = None
    """Where to save audio that models return. Unset: it stays in the reply."""
    decode_workers: PositiveInt = 4
    """The most decoding processes for each worker. One is kept for short clips, so 1 means 2."""
    decode_timeout_seconds: PositiveFloat = 60
    """A decoder that makes no progress for this long is killed, and its request fails."""
    vad_model: UserPath | None = None
    """A Silero VAD model file (ONNX), in place of the one that comes with Earpiece."""

    max_body_mb: PositiveFloat = 256
    """The largest body after decompression, and the largest file or download, in MiB."""
    max_audio_seconds: PositiveFloat = 14400
    """The longest clip."""
    max_clips: PositiveInt = 64
    """The most clips in one request."""
    max_json_depth: Annotated[int, Field(ge=8, le=256)] = 64
    """The deepest nesting in a body."""
    max_json_values: PositiveInt = 4_000_000
    """The most values in a JSON body."""
    max_label_length: PositiveInt = 256
    """The longest label, such as `run` or `task`, or model name, in characters."""
    max_inflight_mb: PositiveFloat = 1024
    """The MiB of bodies and audio held at one moment. Further large requests wait."""
    max_waiting: NonNegativeInt = 4096
    """The most requests that wait for memory. It also bounds the queues for decoding, for scoring
    and for reports."""
    max_connections: PositiveInt = 16384
    """The most client connections that each worker holds. A request on a further one gets 429."""
    max_reply_mb: PositiveFloat = 256
    """The largest reply from an upstream, or event of a stream, in MiB."""
    max_spool_mb: PositiveFloat = 4096
    """The MiB of cut chunks kept on disk, by all workers. At this limit, decoding waits."""
    send_timeout_seconds: PositiveFloat = 120
    """A client that takes no bytes of its reply for this long is dropped."""
    max_sessions: PositiveInt = 1024
    """The most live sessions that each worker holds. A further handshake gets 429."""
    max_event_mb: PositiveFloat = 21
    """The largest message in a live session, in MiB. The default holds 15 MiB of audio."""
    session_buffer_seconds: Annotated[float, Field(ge=10)] = 300
    """The most audio that waits in a live session. At this limit, the client is slowed."""
    session_idle_seconds: PositiveFloat = 900
    """A live session that sends nothing, and waits for no text, is closed after this long."""
    body_timeout_seconds: PositiveFloat = 30
    """The longest wait for a request's headers, or for the next 64 KiB of its body."""

    data_dir: UserPath = Path(".earpiece")
    """Where the SQLite journal is kept."""
    redis_url: SecretStr | None = None
    """Store records in this Redis; see [Records](records.md)."""
    journal_keep_hours: NonNegativeFloat = 24
    """How long the journal keeps records that Redis has too."""
    retention_days: PositiveFloat | None = None
    """Delete a run this long after its last entry. Unset: runs are kept."""
    capture: Annotated[Literal["request", "text", "always", "never"], _ANY_CASE] = "request"
    """Whose prompt, audio and reply are kept. `request` keeps those of requests that ask for it,
    and `text` also keeps the texts of all others."""
    capture_dir: UserPath | None = None
    """Where captured content is kept. Unset: under `data_dir`."""
    capture_max_mb: PositiveFloat = 10240
    """The most MiB of captured content. Past it, a request that asks for capture is refused."""

    drain_seconds: NonNegativeFloat = 600
    """How long SIGTERM waits for the requests in flight."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _ANY_CASE] = "info"
    """`info` writes one line per request."""
    tracing: bool = False
    """Export OpenTelemetry traces, as the `OTEL_*` variables say. Needs the extra `otel`."""

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        known = list(self.upstreams) or ["default"]
        named = {f"models.{alias}.upstream": m.upstream for alias, m in self.models.items()}
        for place, name in {"default_upstream": self.default_upstream, **named}.items():
            if name is not None and name not in known:
                raise ValueError(
                    f"{place}: no upstream is called '{name}'.{did_you_mean(name, known)}"
                )
        return self
