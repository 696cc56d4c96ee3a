import io
import struct
import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.audio.headers import describe_wav, read_wav, repair_wav, sniff, wav_header
from earpiece.errors import BadAudio
from tests.support.audio import ENCODINGS, encode, to_wav, tone

WAV = tone(1)
PCM = WAV[44:]
LIST = b"LIST" + struct.pack("<I", 12) + b"INFOdata\0\0\0\0"
ID3 = b"ID3\3\0\0\0\0\0\x20" + bytes(32)


def with_sizes(wav, *, riff=None, data=None):
    wav = bytearray(wav)
    struct.pack_into("<I", wav, 4, len(wav) - 8 if riff is None else riff)
    if data is not None:
        struct.pack_into("<I", wav, 40, data)
    return bytes(wav)


def frames_of(wav):
    with wave.open(io.BytesIO(wav)) as file:
        return file.readframes(file.getnframes())


@pytest.mark.parametrize("format", ENCODINGS)
def test_the_bytes_tell_the_format(format):
    data = encode(WAV, format)
    assert sniff(data[:16]) == sniff(data) == sniff(memoryview(bytearray(data))) == format


@pytest.mark.parametrize("format", ["aac", "flac"])
def test_an_id3_tag_does_not_make_an_mp3(format):
    assert sniff(ID3 + encode(WAV, format)) == format


def test_an_mp3_needs_no_tag_but_needs_more_than_one_sync_word():
    bare = encode(WAV, "mp3", options={"id3v2_version": "0"})
    assert bare[0] == 0xFF
    assert sniff(bare) == "mp3"
    assert sniff(bare[:4] + PCM) is None


def test_the_header_of_a_plain_wav_is_enough():
    info = read_wav(WAV[:4096], len(WAV))
    assert (info.seconds, info.sample_rate, info.channels, info.plain) == (1, 16000, 1, True)


@pytest.mark.parametrize("trailer", [LIST, LIST[:-3], ID3, b"TAG" + bytes(125), b"\0"])
def test_metadata_after_the_samples_is_not_audio(trailer):
    info = describe_wav(with_sizes(WAV + trailer))
    assert (info.seconds, info.plain) == (1, True)


@pytest.mark.parametrize(
    "sizes",
    [
        {"riff": 0, "data": 0},
        {"riff": 36, "data": 0},
        {"riff": 2**32 - 1, "data": 2**32 - 1},
        {"data": 1000},
        {"riff": 1036, "data": 1000},
        {"data": 10**6},
        {"riff": 36},
    ],
    ids=str,
)
def test_a_misstated_length_is_found_and_repaired(sizes):
    wav = with_sizes(WAV, **sizes)
    info = describe_wav(wav)
    assert read_wav(wav[:4096], len(wav)) is None
    assert (info.seconds, info.plain, info.misstated) == (1, False, True)
    assert repair_wav(wav) == WAV


def test_repair_drops_half_a_sample():
    assert frames_of(repair_wav(WAV[:1001])) == PCM[:956]


def test_a_header_with_no_samples_gets_no_answer():
    assert describe_wav(WAV[:44]) is None
    assert describe_wav(with_sizes(WAV[:44] + LIST, data=0)) is None


@pytest.mark.parametrize(("gain", "plain"), [(1, True), (0, True), (-1, False), (-0.9, False)])
def test_stereo_that_a_server_would_average_to_silence_is_not_plain(gain, plain):
    left = np.concatenate([np.zeros(8000), np.frombuffer(PCM, "<i2")])
    wav = to_wav(np.stack([left, gain * left], axis=1))
    assert describe_wav(wav).plain is plain
    assert (read_wav(wav, len(wav)) is not None) is plain
    assert read_wav(wav[:4096], len(wav)) is None


@given(st.integers(1000, 192_000), st.integers(1, 8), st.integers(1, 50))
def test_a_made_header_is_what_the_standard_library_writes(rate, channels, frames):
    wav = to_wav(np.ones((frames, channels)), rate)
    assert wav_header(2 * channels * frames, rate, channels) == wav[:44]


@st.composite
def mangled(draw):
    starts = [WAV[:200], tone(0.01, channels=2) + LIST, b"RF64" + WAV[4:200], ID3, b"\xff\xfb\x90"]
    data = bytearray(draw(st.sampled_from(starts)))
    for at, patch in draw(st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=4)))):
        data[at : at + len(patch)] = patch
    return bytes(data[: draw(st.integers(0, 1000))])


@settings(max_examples=1000)
@given(mangled() | st.binary(), st.integers(0, 10**6))
def test_no_bytes_make_a_header_reader_raise(data, unseen):
    sniff(data)
    read_wav(data, len(data) + unseen)
    info = describe_wav(data)
    try:
        repaired = repair_wav(data)
    except BadAudio:
        assert info is None
    else:
        assert info is None or describe_wav(repaired).seconds == info.seconds > 0
