"""A request's own options, from its URL, its headers and its `earpiece` field."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, get_args
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import structs

from earpiece.errors import BadRequest, did_you_mean
from earpiece.records import DEFAULT_RUN
from earpiece.settings import Cut, Guard, LongAudio
from earpiece.settings.model import MIN_CHUNK_SECONDS

MAX_REFERENCE_WORDS, MAX_REFERENCE_CHARACTERS = 100_000, 1_000_000


def _kind(description: str, **limits: Any) -> msgspec.Meta:
    """The description completes "The option must be ..." in an error."""
    return msgspec.Meta(description=description, **limits)


Label = Annotated[str, _kind("text, and not empty", min_length=1)]
Switch = Annotated[bool, _kind("true or false")]
_SECONDS = f"a number of seconds, at least {MIN_CHUNK_SECONDS:g}"
_Channel = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_CHANNELS = "mix, split, or one channel's number, from 0"
_AMOUNTS = {"noise": (-20, 60), "speed": (0.5, 2)}
_PERTURBATIONS = "noise:10 (-20 to 60 dB below the speech), phone, or speed:1.25 (0.5 to 2)"


class Options(msgspec.Struct, gc=False):
    """A request's options. Each field's annotation checks it, and describes it in OpenAPI."""

    run: Label = DEFAULT_RUN
    repeat: Annotated[int, _kind("a whole number, from 0", ge=0, lt=2**31)] | None = None
    step: Annotated[int, _kind("a whole number, from 0", ge=0, lt=2**31)] | None = None
    task: Label | None = None
    task_type: Label | None = None
    subset: Label | None = None
    group: Label | None = None
    reference: Annotated[str, _kind("text")] | None = None
    language: Label | None = None
    long_audio: Annotated[LongAudio, _kind("join, parts, whole or refuse")] | None = None
    chunk_seconds: Annotated[float, _kind(_SECONDS, ge=MIN_CHUNK_SECONDS, le=1e9)] | None = None
    cut: Annotated[Cut, _kind("pause or fixed")] | None = None
    guard: Annotated[Guard, _kind("flag, repair or off")] | None = None
    vad: Switch | None = None
    ablate: Annotated[Literal["silence", "noise"], _kind("silence or noise")] | None = None
    perturb: Annotated[str, _kind(_PERTURBATIONS)] | None = None
    channels: Annotated[Literal["mix", "split"] | _Channel, _kind(_CHANNELS)] | None = None
    strict: Switch | None = None
    capture: Switch | None = None
    fallbacks: Switch | None = None


class UrlOptions(NamedTuple):
    """What a request's URL says besides its route."""

    labels: tuple[tuple[str, str], ...] = ()  # the run and the repeat
    listed: str = ""  # what follows /with/, still percent-encoded
    model: str | None = None
    query: bytes = b""

    def apply(self, options: Options, max_label_length: int) -> None:
        """The run is set first, so that a refusal lands in it."""
        given = dict(self.labels)
        apply_options(options, given, max_label_length)
        listed = self.listed if "=" in self.listed else unquote(self.listed)
        for item in filter(None, listed.split(",")):
            name, _, value = map(unquote, item.partition("="))
            name = _as_name(name)
            fault = None
            if name == "reference":
                fault = "cannot stand in the URL. Send it in the body"
            elif name in _KINDS and not value:
                fault = f"has no value in the URL. Write /with/{name}=VALUE"
            elif given.setdefault(name, value) != value:
                fault = "stands twice in the URL. Give it once"
            if fault:
                raise BadRequest(f"The option '{name}' {fault}.", param=f"earpiece.{name}")
        apply_options(options, given, max_label_length)
        for name, _ in parse_qsl(self.query.decode("latin-1"), keep_blank_values=True):
            if (name := _as_name(name)) in _KINDS:
                raise BadRequest(
                    f"The option '{name}' cannot stand in the query string. Options go in the "
                    "field 'earpiece', or in the path: /run/NAME/with/OPTION=VALUE/v1.",
                    param=f"earpiece.{name}",
                )


def _as_name(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")[:64]


def header_name(option: str) -> str:
    return f"x-earpiece-{option.replace('_', '-')}"


_KINDS = {f.name: f.type if f.default else get_args(f.type)[0] for f in structs.fields(Options)}
_HEADERS = {header_name(name): name for name in _KINDS if name != "reference"}
OPTION_SCHEMAS = {name: msgspec.json.schema(kind) for name, kind in _KINDS.items()}


def from_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if _HEADERS.keys().isdisjoint(headers):
        return {}
    return {_HEADERS[name]: value for name, value in headers.items() if name in _HEADERS and value}


def apply_options(options: Options, given: Any, max_label_length: int) -> None:
    """Sets every good option before it refuses a bad one, so the refusal lands in its run."""
    if not isinstance(given, dict):
        raise BadRequest("'earpiece' must be an object of options.", param="earpiece")
    faults = []
    for name, value in given.items():
        try:
            if value is not None:
                setattr(options, name, _checked(name, value, max_label_length))
        except BadRequest as fault:
            faults.append(fault)
    if faults:
        raise faults[0]


def _checked(name: str, value: Any, max_label_length: int) -> Any:
    place = f"earpiece.{name[:64]}"
    if name not in _KINDS:
        raise BadRequest(f"Unknown option {place}.{did_you_mean(name[:64], _KINDS)}", param=place)
    kind = _KINDS[name]
    if kind == Label and type(value) is int:
        value = str(value)
    elif isinstance(value, str) and kind != Label and name != "reference":
        value = value.strip().lower()
    if name == "channels" and isinstance(value, str) and value.isdecimal() and len(value) < 10:
        value = int(value)
    try:
        value = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        wanted = get_args(kind)[1].description
        raise BadRequest(f"The option '{name}' must be {wanted}.", param=place) from None
    if name == "perturb":
        return checked_perturbation(value)
    if name == "reference" and len(value) > MAX_REFERENCE_CHARACTERS:
        raise reference_too_long()
    return check_label(value, place, max_label_length) if kind == Label else value


def checked_perturbation(text: str) -> str:
    """Returns the one spelling that is recorded: `noise:10` for `Noise:10.0`."""
    kind, colon, amount = map(str.strip, text.lower().partition(":"))
    if kind == "phone" and not colon:
        return kind
    with suppress(KeyError, ValueError):
        least, most = _AMOUNTS[kind]
        if least <= (number := float(amount)) <= most:
            return f"{kind}:{number or 0:g}"
    raise BadRequest(f"The option 'perturb' must be {_PERTURBATIONS}.", param="earpiece.perturb")


def reference_too_long() -> BadRequest:
    """Counting a reply's errors takes time that grows with the square of the length."""
    return BadRequest(
        f"The reference may have {MAX_REFERENCE_WORDS:,} words and "
        f"{MAX_REFERENCE_CHARACTERS:,} characters at most. In a script without spaces, each "
        "character is a word. Send the recording in segments.",
        param="earpiece.reference",
        code="reference_too_long",
    )


def check_label(label: str, place: str, max_length: int) -> str:
    if len(label) > max_length:
        raise BadRequest(
            f"{place} is longer than {max_length} characters. "
            "Shorten it, or raise max_label_length.",
            param=place,
        )
    return label
