"""Parses a request's body, once its size in memory is known to be within the limits."""

from earpiece.errors import TooLarge
from earpiece.proxy.admission.budget import Lease
from earpiece.proxy.admission.offload import offload
from earpiece.routes import Route
from earpiece.settings import Settings
from earpiece.wire.request import Request
from earpiece.wire.request.size import count_values

_BYTES_PER_VALUE = 80  # a parsed `{}` with its place in a list; a number takes half of that
_SMALL_BYTES = 1 << 14  # too few values to count against memory


async def parse_request(
    route: Route, raw: bytes | bytearray, content_type: str, lease: Lease, settings: Settings
) -> Request:
    worth_counting = min(_SMALL_BYTES, settings.max_json_values)
    is_form = route.is_form and content_type.lower().startswith("multipart/")
    if len(raw) > worth_counting and not is_form:
        await _make_room(raw, lease, settings.max_json_values)
    request = await offload(len(raw), route.parse, raw, content_type, settings.max_json_depth)
    # These fields may hold JSON as text, which is parsed later.
    for name in request.body if is_form else ("earpiece", "extra_body"):
        text = request.body.get(name)
        if isinstance(text, str) and len(text) > worth_counting and text.lstrip()[:1] in "[{":
            await _make_room(text.encode(errors="replace"), lease, settings.max_json_values)
    return request


async def _make_room(text: bytes | bytearray, lease: Lease, limit: int) -> None:
    values = await offload(len(text), count_values, text, limit)
    if values > limit:
        raise TooLarge(
            f"The body holds more than {limit:,} JSON values. Send it in several requests, "
            "or raise max_json_values.",
            code="too_many_values",
        )
    await lease.grow(values * _BYTES_PER_VALUE)
