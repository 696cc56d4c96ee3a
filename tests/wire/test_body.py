"""Base64 lifting and decoding, against the standard library."""

import base64
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from earpiece.errors import BadRequest
from earpiece.wire.body import Blob, parse_body, write_body
from earpiece.wire.request.content import AudioBytes

KEYS = st.sampled_from(["data", "url", "audio", "text", 'a"data', "x\\"])
LONG = st.builds(
    lambda start, size, end: start + "QUJD" * size + end,
    *(st.sampled_from(["", "é", '"', "\\", '"data":"', "data:;base64,"]), st.integers(1000, 1600)),
    st.sampled_from(["", "==", '"', "\\", "\n", '","data":"']),
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | LONG | st.just([1] * 3000),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | LONG, inner, max_size=3),
    max_leaves=8,
)
BODIES = st.dictionaries(KEYS, VALUES, max_size=4)


def round_trip(raw):
    return json.loads(b"".join(write_body(parse_body(raw, 64))))


@given(BODIES, st.sampled_from([None, 1]), st.booleans())
def test_any_body_comes_out_as_it_went_in(body, indent, ascii_only):
    assert round_trip(json.dumps(body, indent=indent, ensure_ascii=ascii_only).encode()) == body


@given(BODIES, st.data())
def test_a_damaged_body_is_read_as_the_standard_library_reads_it_or_refused(body, data):
    raw = bytearray(json.dumps(body).encode())
    marks = [at for at, byte in enumerate(raw[:20_000]) if byte in b'"\\{}:']
    at = data.draw(st.sampled_from(marks))
    raw[at : at + 1] = data.draw(st.sampled_from([b"", b'"', b"\\", b"[", b'""']))
    try:
        expected = json.loads(raw)
        json.dumps(expected, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except ValueError:
        expected = None
    if isinstance(expected, dict):
        assert round_trip(raw) == expected
    else:
        with pytest.raises(BadRequest):
            parse_body(raw, 64)


def test_base64_is_a_view_of_the_body_and_prose_is_not():
    raw = json.dumps({"input_audio": {"data": "A" * 5000}, "text": "B" * 5000}).encode()
    body = parse_body(raw, 64)
    assert isinstance(body["input_audio"]["data"], Blob)
    assert body["text"] == "B" * 5000
    assert any(getattr(piece, "obj", None) is raw for piece in write_body(body))


SPELLINGS = [
    base64.b64encode,
    base64.encodebytes,
    base64.urlsafe_b64encode,
    lambda data: base64.b64encode(data).rstrip(b"="),
    lambda data: base64.encodebytes(data).replace(b"\n", b"\r\n"),
    lambda data: base64.b64encode(data).replace(b"+", b"%2B").replace(b"=", b"%3D"),
]


@given(st.binary(max_size=200), st.sampled_from([1, 2000]), st.sampled_from(SPELLINGS))
def test_every_spelling_of_base64_gives_the_same_content(seed, times, spell):
    data = seed * times
    content = AudioBytes.from_base64(spell(data))
    assert (content.raw(), bytes(content.base64())) == (data, base64.b64encode(data))
    assert (content.size, content.digest) == (len(data), AudioBytes.of(data).digest)


@given(st.integers(1, 300_000).filter(lambda size: size % 3))
@example(98_303)  # its padding ends a block
def test_padding_in_the_middle_is_refused_and_never_cuts_the_audio_short(size):
    with pytest.raises(BadRequest, match="base64"):
        AudioBytes.from_base64(base64.b64encode(bytes(size)) + base64.b64encode(b"rest"))
