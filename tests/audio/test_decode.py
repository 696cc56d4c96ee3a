import io
import json
import struct

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.audio.decode import decode
from earpiece.audio.headers import wav_header
from earpiece.audio.measure import measure
from earpiece.audio.track import Track
from earpiece.errors import BadAudio, TooLarge
from tests.support.audio import ENCODINGS, encode, samples, speechlike, to_wav, tone
from tests.support.shared import shared

SPEECH = speechlike(8)
SIGNAL = samples(SPEECH)
COMPRESSED = ["mp3", "aac", "flac", "ogg", "webm", "m4a"]
STREAMABLE = {"m4a": {"movflags": "frag_keyframe+empty_moov", "frag_duration": "1000000"}}
FILES = {name: encode(SPEECH, name, options=STREAMABLE.get(name)) for name in ENCODINGS}


def heard(data):
    return np.concatenate(list(decode(data)))


def length(data):
    return len(heard(data)) / 16000


def info(data, exact_up_to=30, max_seconds=3600):
    return measure(memoryview(data), exact_up_to, max_seconds, lambda: None)


def loudness(signal):
    return np.sqrt(np.mean(signal.astype(float) ** 2))


def in_container(container, codec, tracks=1):
    out = io.BytesIO()
    with av.open(io.BytesIO(SPEECH)) as source, av.open(out, "w", container) as target:
        streams = [target.add_stream(codec, rate=32000, layout="mono") for _ in range(tracks)]
        for frame in [*source.decode(audio=0), None]:
            for stream in streams:
                target.mux(stream.encode(frame))
    return out.getvalue()


def test_each_sample_file_is_heard_in_full_or_refused():
    folder = shared("containers")
    converted, refusals = set(), {}
    for entry in json.loads((folder / "manifest.json").read_text())["files"]:
        name, data = entry["file"], (folder / entry["file"]).read_bytes()
        if entry.get("expect_unlabelled", entry["expect"]) == "refuse":
            for read in (heard, info):
                with pytest.raises(BadAudio) as refusal:
                    read(data)
            refusals[name] = refusal.value.message
            continue
        found = info(data)
        assert length(data) == pytest.approx(entry["duration_s"], abs=0.01), name
        assert found.seconds == pytest.approx(entry["duration_s"], abs=0.01), name
        assert (found.sample_rate, found.channels) == (entry["sample_rate"], entry["channels"])
        assert loudness(heard(data)) > 1000, name
        if not found.plain:
            converted.add(name)

    assert converted == {
        *("mulaw_8k.wav", "streamed_size_0.wav", "streamed_size_ffffffff.wav"),
        *("truncated.mp3", "vbr_no_xing.mp3", "video_with_sound.mp4"),
    }
    causes = {
        "empty.wav": "empty",
        "html_error_page.wav": "HTML",
        "image.png": "an image",
        "video_no_audio.mp4": "video with no sound",
        "header_only.wav": "no samples",
        "raw_pcm16_24k.pcm": "`pcm16`",
    }
    assert {name for name, cause in causes.items() if cause in refusals[name]} == set(refusals)


@pytest.mark.parametrize("format", ENCODINGS)
def test_a_healthy_file_is_plain_and_whole(format):
    data = encode(SPEECH, format)
    assert (info(data).format, info(data).plain) == (format, True)
    assert length(data) == pytest.approx(8, abs=0.15)
    assert info(data, exact_up_to=1).seconds == pytest.approx(length(data), abs=0.1)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        *[("au", "pcm_mulaw"), ("w64", "pcm_s16le"), ("wav", "adpcm_ima_wav"), ("mp2", "mp2")],
        *[("avi", "libmp3lame"), ("mpegts", "aac"), ("mpegts", "mp2"), ("flv", "aac")],
        *[("matroska", "flac"), ("ogg", "flac"), ("ac3", "ac3")],
    ],
)
def test_a_rarer_format_is_converted_whole(container, codec):
    data = in_container(container, codec)
    assert length(data) == pytest.approx(8, abs=0.15)
    assert not info(data).plain or info(data).format == "mp2"


def test_a_tag_that_is_not_utf_8_does_no_harm():
    body = SPEECH[8:36] + b"LIST\x12\0\0\0INFOINAM\6\0\0\0caf\xe9\0\0" + SPEECH[36:]
    assert np.array_equal(heard(b"RIFF" + struct.pack("<I", len(body)) + body), SIGNAL)


def test_an_mp4_keeps_its_last_packet_whole_with_any_ffmpeg():
    assert len(heard(encode(to_wav(SIGNAL[:16000]), "m4a"))) == 16 * 1024


def test_nist_sphere_is_read():
    fields = f"sample_count -i {len(SIGNAL)}\nsample_rate -i 16000\nchannel_count -i 1\n"
    header = f"NIST_1A\n   1024\n{fields}sample_n_bytes -i 2\nsample_byte_format -s2 01\nend_head\n"
    assert np.array_equal(heard(header.encode().ljust(1024) + SPEECH[44:]), SIGNAL)


def test_rf64_is_read_by_its_own_length_field():
    data = encode(SPEECH, "wav", options={"rf64": "always"})
    assert data.startswith(b"RF64")
    assert np.array_equal(heard(data), SIGNAL)


@given(st.binary(min_size=2, max_size=400), st.integers(1, 200))
def test_16_khz_mono_comes_through_bit_for_bit(pattern, repeats):
    pcm = (pattern[: len(pattern) // 2 * 2] + b"\x00\x80\xff\x7f") * repeats
    assert heard(wav_header(len(pcm), 16000) + pcm).tobytes() == pcm


def test_a_high_tone_is_filtered_out_and_not_folded_into_speech():
    high = 8000 * np.sin(2 * np.pi * 13000 * np.arange(48000) / 48000)
    assert loudness(heard(to_wav(high, 48000))[100:-100]) < 10


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "ogg"])
def test_stereo_in_opposite_phase_does_not_cancel(format):
    data = encode(to_wav(np.stack([SIGNAL, -SIGNAL], axis=1)), format)
    assert loudness(heard(data)) == pytest.approx(loudness(SIGNAL), rel=0.1)
    assert not info(data).plain
    assert info(encode(to_wav(np.stack([SIGNAL, SIGNAL], axis=1)), format)).plain


@pytest.mark.parametrize(("channels", "used"), [(2, 1), (6, 3), (8, 3), (11, 10), (32, 17)])
def test_speech_on_one_channel_of_many_survives(channels, used):
    signal = np.zeros((32000, channels))
    signal[:, used] = SIGNAL[:32000]
    assert np.array_equal(heard(to_wav(signal)), SIGNAL[:32000])


def test_two_speakers_on_two_channels_are_both_heard():
    other = samples(speechlike(8, seed=1))
    mixed = heard(to_wav(np.stack([SIGNAL, other], axis=1)))
    assert np.abs(mixed - (SIGNAL / 2 + other / 2)).max() <= 1


def test_floats_out_of_range_are_clipped():
    fields = struct.pack("<HHIIHH", 3, 1, 16000, 64000, 4, 32)
    pcm = np.array([0.5, np.nan, np.inf, -7], "<f4").tobytes()
    header = wav_header(len(pcm), 16000)
    assert heard(header[:20] + fields + header[36:] + pcm).tolist() == [16384, 0, 32767, -32768]


@pytest.mark.parametrize("format", COMPRESSED)
@pytest.mark.parametrize("place", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("harm", ["zeros", "noise", "lost"])
def test_damage_in_the_middle_is_refused(format, place, harm):
    data, at = FILES[format], int(len(FILES[format]) * place)
    patch = {"zeros": bytes(1501), "noise": np.random.default_rng(0).bytes(1501), "lost": b""}[harm]
    for read in (heard, info):
        with pytest.raises(BadAudio, match="damaged"):
            read(data[:at] + patch + data[at + 1501 :])


def test_an_ogg_with_a_page_left_out_is_refused():
    pages = FILES["ogg"].split(b"OggS")
    with pytest.raises(BadAudio, match="damaged"):
        heard(b"OggS".join(pages[:5] + pages[6:]))


def test_an_mp4_whose_index_leads_past_its_end_is_refused():
    data = encode(SPEECH, "m4a")
    at = data.rindex(b"stsz") + 16 + 4 * 60  # the size of a packet in the middle
    with pytest.raises(BadAudio, match="damaged"):
        heard(data[:at] + b"\x7f" + data[at + 1 :])


def test_an_aiff_that_understates_its_length_is_refused():
    at = FILES["aiff"].index(b"SSND") + 4
    with pytest.raises(BadAudio, match="damaged"):
        heard(FILES["aiff"][:at] + struct.pack(">I", 8008) + FILES["aiff"][at + 4 :])


@pytest.mark.parametrize("format", ENCODINGS)
def test_a_cut_off_file_gives_what_it_holds_and_is_not_plain(format):
    data = FILES[format][: len(FILES[format]) * 3 // 4 + 5]
    assert 4.5 < length(data) < 6.5
    assert info(data).seconds == pytest.approx(length(data), abs=0.001)
    assert not info(data).plain


@pytest.mark.parametrize("format", ["mp3", "aac", "flac", "ogg", "webm"])
def test_files_joined_end_to_end_come_out_whole_also_across_a_change_of_rate(format):
    first, second = FILES[format], encode(tone(3, 44100, 2), format)
    assert length(first + second) == pytest.approx(length(first) + length(second), abs=0.01)
    assert info(first + second, 1).seconds == pytest.approx(length(first + second), abs=0.1)
    assert not info(first + second).plain


def test_joined_mp3s_with_no_tag_between_them_come_out_whole():
    bare = encode(SPEECH, "mp3", options={"id3v2_version": "0"})
    assert length(bare * 3) == pytest.approx(24, abs=0.4)
    assert not info(bare * 3).plain


@pytest.mark.parametrize("format", ["wav", "m4a", "aiff"])
def test_joined_files_that_cannot_be_read_as_one_are_refused(format):
    with pytest.raises(BadAudio, match="joined end to end"):
        heard(FILES[format] * 2)


def test_an_mp3_capture_may_start_in_mid_frame():
    assert length(FILES["mp3"][1000:]) == pytest.approx(7.7, abs=0.2)


def test_a_second_sound_track_is_not_dropped_silently():
    with pytest.raises(BadAudio, match="2 sound tracks"):
        heard(in_container("matroska", "flac", tracks=2))


@pytest.mark.parametrize("level", [0, 1, 5, 30, 500, 8000])
@pytest.mark.parametrize("start", [b"", b"\xff\xff", b"\xff\xfb\x90\x00", b"\xff\xf1\x50\x80"])
def test_raw_pcm_does_not_pass_as_a_format(level, start):
    noise = np.random.default_rng(level).normal(0, level, 100_000).astype("<i2").tobytes()
    with pytest.raises(BadAudio, match="pcm16"):
        heard(start + noise)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile clip.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\nclip.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_file(playlist, tmp_path, monkeypatch):
    (tmp_path / "clip.wav").write_bytes(SPEECH)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadAudio, match="playlist"):
        heard(playlist.encode())


def test_a_sample_rate_that_no_recording_has_is_refused():
    with pytest.raises(BadAudio, match="at 2 Hz"):
        heard(to_wav(SIGNAL, 2))


def test_a_file_that_is_too_long_is_refused_without_decoding_it_all(monkeypatch):
    data, decoded, real = encode(to_wav(np.zeros(600 * 8000), 8000), "flac"), [], Track.decode
    monkeypatch.setattr(Track, "decode", lambda t, p: decoded.append(t.seconds) or real(t, p))
    with pytest.raises(TooLarge, match="max_audio_seconds"):
        info(data, exact_up_to=float("inf"), max_seconds=500)
    assert 0 < max(decoded) < 70


SMALL = [encode(tone(0.5), name) for name in ENCODINGS]


@settings(max_examples=400)
@given(
    st.sampled_from(SMALL),
    st.lists(st.tuples(st.integers(0, 120) | st.integers(0, 9000), st.binary(max_size=4))),
    st.integers(0, 20_000),
)
def test_a_mangled_file_is_heard_or_refused(data, patches, cut):
    data = bytearray(data)
    for at, patch in patches:
        data[at : at + len(patch)] = patch
    data = bytes(data[: len(data) - cut % len(data)] if cut % 3 == 0 else data)
    try:
        found, seconds = info(data), length(data)
    except BadAudio:
        return
    assert found.seconds == pytest.approx(seconds, abs=0.01)
