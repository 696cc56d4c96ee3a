"""What a provider's entry may say. Built-in entries and users' own are read by this one schema."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, create_model

from earpiece.providers.urls import check_host_pattern, check_url
from earpiece.routes import PROVIDER_ROUTES
from earpiece.settings.model import MIN_CHUNK_SECONDS, Names, Section

Shape = Literal[
    "input_audio", "input_audio_data_uri", "input_audio_string", "input_audio_url", "audio_url"
]
Format = Literal["wav", "mp3", "flac", "ogg", "webm", "m4a", "aac", "aiff", "caf", "wma", "amr"]
Constraints = Literal["response_format", "structured_outputs", "as_sent"]


def _has_wav(formats: list[Format]) -> list[Format]:
    if "wav" not in formats:
        raise ValueError("must include wav, which is what other audio is converted to")
    return formats


def _switch(value: Any) -> Any:
    """Lets `false` switch a section off, and `true` switch it on with its defaults."""
    return {"enabled": value} if isinstance(value, bool) else value


Hosts = Annotated[Names, AfterValidator(lambda hosts: [check_host_pattern(h) for h in hosts])]
Url = Annotated[str, AfterValidator(check_url)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class AudioEntry(Section):
    enabled: bool = True
    shape: Shape | None = None
    formats: Annotated[list[Format], AfterValidator(_has_wav)] | None = None
    chunk_seconds: Annotated[float, Field(ge=MIN_CHUNK_SECONDS)] | None = None
    max_seconds: Annotated[float, Field(ge=MIN_CHUNK_SECONDS)] | None = None
    max_bytes: PositiveInt | None = None
    max_request_bytes: PositiveInt | None = None
    max_clips: PositiveInt | None = None
    takes_urls: bool | None = None
    roles: Names | None = None
    keeps_uuid: bool | None = None
    keeps_cache_breakpoint: bool | None = None
    sample_rate: Literal[16000] | None = None


class ValueRule(Section):
    """Which values of an allowed field the provider takes, and what stands in for the others."""

    needs: dict[str, Any] = {}
    """The field is sent only when these other fields have these values, or one from each list."""
    not_with: str | None = None
    """The field is dropped when this other field is sent."""
    max: float | None = None
    """The largest number, or the longest list, that is accepted."""
    cap: float | None = None
    """A larger number is lowered to this."""
    no_blanks: bool = False
    """Strings that hold only white space are taken out."""
    omit_neutral: bool | None = None
    """Whether to leave out a neutral value. By default, only an empty one of vLLM's fields."""
    becomes: Any = None
    """The value to send, whatever was given, if `when` holds."""
    when: dict[str, Any] = {}
    count_from: str | None = None
    """The provider wants a count in place of `true`, and this field holds it."""
    without: Names = []
    """Items that are dropped from a list."""
    as_list: bool = False
    """A single value is sent as a list of one."""
    as_single: bool = False
    """A list of one is sent as its value, and a longer list is dropped."""
    joined_by: str | None = None
    """A list is sent as one string, with this between its items."""
    member: str | None = None
    """An object is sent as the value of this member."""
    default: Any = None
    """The value to send if none is given, `when` holds, and the audio is over `over_seconds`."""
    over_seconds: float = 0


class RuleSet(Section):
    """One layer of a route's rules. A key that it does not set keeps its earlier value."""

    fields: Names | None = None
    """The allow-list. `openai` in it stands for OpenAI's fields, and `all` for any field."""
    allow: Names = []
    deny: Names = []
    ignores: Names | None = None
    """Fields that the server accepts and then ignores. They are dropped, with a report."""
    renames: dict[str, str] = {}
    values: dict[str, ValueRule] = {}
    message_keys: dict[str, Names] = {}
    extra_body_keys: Names | None = None
    constraints: Constraints | None = None
    nulls: bool | None = None
    audio: Annotated[AudioEntry | None, BeforeValidator(_switch)] = None
    stream_only: bool | None = None
    upload: Literal["multipart", "json"] | None = None
    json_fields: Names | None = None
    """For `upload: json`: the fields whose values are not strings."""
    list_brackets: bool | None = None
    """Whether a form spells a list's name as `name[]`."""
    response_formats: Names | None = None
    streamed_formats: Names | None = None
    max_reply_tokens: PositiveInt | None = None
    """A transcript of this many tokens was cut off, although the provider does not say so."""
    drops_untimed_text: bool | None = None
    """A timed transcript may lack what the model gave no times, so its gaps are asked for again."""
    known_speakers: Annotated[int, Field(ge=0)] = 0
    """How many voices it can match to `known_speaker_references`."""
    float_pcm: bool | None = None
    """Its speech in the format `pcm` has 32-bit floats, where OpenAI's has 16-bit integers."""
    running_usage: bool | None = None
    """Every event of a stream holds the usage so far."""
    upload_prompt: str | None = None
    """The instruction for `uploads_via: chat`. Empty for a model that takes none."""
    query: dict[str, str] | None = None


class Case(RuleSet):
    """Rules for some models or hosts only."""

    models: Names = ["*"]
    hosts: Hosts = []


class RouteEntry(RuleSet):
    enabled: bool = True
    cases: list[Case] = []


RouteOrOff = Annotated[RouteEntry | None, BeforeValidator(_switch)]


_ROUTE_FIELDS: dict[str, Any] = dict.fromkeys(PROVIDER_ROUTES, (RouteOrOff, None))


class Routes(create_model("Routes", __base__=Section, **_ROUTE_FIELDS)):  # type: ignore[misc]
    """A provider's rules, with one field for each route in the table of routes."""


class Poll(Section):
    url: Annotated[Url, Field(pattern=r"\{id\}")]
    header: HeaderName


class Entry(Section):
    extends: str | None = None
    self_hosted: bool = False
    base_url: Url | None = None
    base_path: Annotated[str, Field(pattern=r"^/\S*$")] | None = None
    """Where the API starts on its hosts. Unset: as in `base_url`."""
    hosts: Hosts = []
    key_variables: Names = []
    key_header: HeaderName | None = None
    """A header that takes the bare key. Unset: `Authorization: Bearer`."""
    poll: Poll | None = None
    realtime: Literal["openai", "vllm"] | None = None
    """The dialect of its WebSocket for live transcription. Unset: it has none that we speak."""
    routes: Routes = Field(default_factory=Routes)
    tried: str | None = None
    """The real server that the entry was tested against, if any."""
    sources: list[str] = []
