"""Files that are healthy but unusual: each is heard in full, and its repair is named."""

import io
import struct
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

from earpiece.audio import framing, mpeg
from earpiece.audio.decode import decode
from earpiece.audio.framing import read_framing
from earpiece.audio.headers import describe_wav, wav_header
from earpiece.audio.measure import measure
from earpiece.errors import BadAudio
from tests.support.audio import RATE, encode, samples, speechlike, to_wav, tone
from tests.support.shared import shared

SPEECH = speechlike(8)
SIGNAL = samples(SPEECH)
HISSY = to_wav(SIGNAL + np.random.default_rng(0).normal(0, 1500, len(SIGNAL)))
BARE = {"write_xing": "0", "id3v2_version": "0"}


def heard(data):
    return np.concatenate(list(decode(data)))


def info(data, exact_up_to=35):
    """What the gateway finds: a WAV is measured without a decoder."""
    return describe_wav(data) or measure(memoryview(data), exact_up_to, 14400, lambda: None)


def loudness(signal):
    return np.sqrt(np.mean(signal.astype(float) ** 2))


@pytest.mark.parametrize(
    ("name", "seconds", "repairs"),
    [
        ("silence-2.wma", 3.68, ()),
        ("silence-3.wma", 3.68, ()),
        ("mp3-26-stray-bytes.mp3", 5.04, ("repaired:stray_bytes",)),
        ("gap.mp4", 8, ("repaired:gap",)),
        ("gap.ts", 8.06, ("repaired:gap",)),
    ],
)
def test_files_from_public_reports(name, seconds, repairs):
    data = (shared("odd-audio") / name).read_bytes()
    assert len(heard(data)) / RATE == pytest.approx(seconds, abs=0.07)
    for exact_up_to in (35, 1):
        found = info(data, exact_up_to)
        assert (found.seconds, found.repairs) == (pytest.approx(seconds, abs=0.07), repairs)
    if name.endswith(".wma"):
        with pytest.raises(BadAudio, match="damaged"):
            heard(data[: len(data) // 2] + bytes(len(data) - len(data) // 2))


# Stray bytes


def frame_starts(data):
    view = memoryview(data)
    starts = [mpeg.tag_size(view, 0)]
    while frame := mpeg.frame_at(view, starts[-1]):
        starts.append(starts[-1] + frame.size)
    return starts[:-1]


def assert_repaired(whole, at, stray):
    data = whole[:at] + stray + whole[at:]
    assert np.array_equal(heard(data), heard(whole))
    assert (info(data).repairs, info(data).plain) == (("repaired:stray_bytes",), False)


JUNK = np.random.default_rng(1).bytes(700)


@pytest.mark.parametrize("stray", [b"\0", JUNK[:26], JUNK, b"\r\n1f40\r\n"])
def test_any_bytes_between_counted_mp3_frames_or_numbered_ogg_pages_are_left_out(stray):
    mp3, ogg = encode(SPEECH, "mp3"), encode(SPEECH, "ogg")
    assert_repaired(mp3, frame_starts(mp3)[60], stray)
    assert_repaired(ogg, ogg.index(b"OggS", len(ogg) // 2), stray)


@pytest.mark.parametrize("stray", [bytes(26), b"\r\n1f40\r\n", b"StreamTitle='A song';\0\0\0"])
@pytest.mark.parametrize(("format", "options"), [("mp3", BARE), ("aac", None)])
def test_padding_or_text_between_uncounted_frames_is_left_out(format, options, stray):
    whole = encode(SPEECH, format, options=options)
    assert_repaired(whole, frame_starts(whole)[60], stray)


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (16000, 2), (44100, 1), (44100, 2)])
def test_the_bit_reservoir_shows_that_no_uncounted_mp3_frame_is_missing(rate, channels):
    mp3 = encode(HISSY, "mp3", rate=rate, channels=channels, bit_rate=32000, options=BARE)
    view, starts = memoryview(mp3), frame_starts(mp3)
    proven = [b for a, b in pairwise(starts) if framing._reservoir_continues(view, a, b)]
    assert proven
    assert_repaired(mp3, proven[len(proven) // 2], JUNK[:26])


LOSSY = [encode(HISSY, "mp3"), encode(SPEECH, "ogg"), encode(SPEECH, "aac")]
LOSSY += [encode(wav, "mp3", options=BARE) for wav in (SPEECH, HISSY, tone(8))]


@pytest.mark.parametrize(("file", "most"), [(0, 0), (1, 0), (2, 0), (3, 2), (4, 2), (5, 6)])
def test_lost_bytes_pass_for_stray_ones_only_rarely_and_only_in_an_uncounted_mp3(file, most):
    whole, random, mistaken = LOSSY[file], np.random.default_rng(file), 0
    for place, count in zip(
        random.uniform(0.2, 0.7, 300), random.integers(1, 1500, 300), strict=True
    ):
        at = int(len(whole) * place)
        with suppress(BadAudio):
            mistaken += read_framing(memoryview(whole[:at] + whole[at + count :])).repaired
    assert mistaken <= most


def test_stray_bytes_in_the_place_of_a_frame_or_page_are_damage():
    mp3, ogg = encode(SPEECH, "mp3"), encode(SPEECH, "ogg")
    frames, pages = frame_starts(mp3), ogg.split(b"OggS")
    for data in (
        mp3[: frames[60]] + bytes(26) + mp3[frames[61] :],
        b"OggS".join([*pages[:4], pages[4] + bytes(26), *pages[6:]]),
        b"OggS".join(pages[:-1]) + b"oggs" + pages[-1] + ogg,
    ):
        with pytest.raises(BadAudio, match="damaged"):
            heard(data)


# Gaps


def recording(container, codec, spans, *, video=False):
    """A file that has a tone in each of `spans`, and no packets between them."""
    out, rate = io.BytesIO(), 48000
    with av.open(out, "w", container) as file:
        sound = file.add_stream(codec, rate=rate, layout="mono")
        if video:
            pictures = file.add_stream("mpeg4", rate=5, width=32, height=32)
            for number in range(5 * spans[-1][1]):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                picture.pts = number
                file.mux(pictures.encode(picture))
            file.mux(pictures.encode(None))
        second = (8000 * np.sin(np.arange(rate) * 2 * np.pi / 100)).astype(np.int16)
        for number in range(spans[-1][1]):
            frame = av.AudioFrame.from_ndarray(second[None], "s16", "mono")
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), number * rate
            for packet in sound.encode(frame):
                if any(a <= max(0, packet.pts * packet.time_base) < b for a, b in spans):
                    file.mux(packet)
        file.mux(sound.encode(None))
    return out.getvalue()


def seconds_with_sound(data):
    signal = heard(data)
    middles = range(RATE // 2, len(signal) - RATE // 4, RATE)
    return [at // RATE for at in middles if loudness(signal[at : at + 800]) > 1000]


@pytest.mark.parametrize(
    ("container", "codec", "video"),
    [
        *[("mp4", "aac", False), ("mpegts", "aac", False), ("mpegts", "mp2", False)],
        *[("webm", "libopus", False), ("matroska", "flac", False), ("flv", "aac", False)],
        *[("mp4", "aac", True), ("mpegts", "aac", True), ("matroska", "libopus", True)],
    ],
)
def test_a_gap_in_the_sound_becomes_silence_in_every_container(container, codec, video):
    data = recording(container, codec, [(0, 4), (7, 10)], video=video)
    assert seconds_with_sound(data) == [0, 1, 2, 3, 7, 8, 9]
    for found in (info(data), info(data, exact_up_to=1)):
        assert (found.repairs, found.plain) == (("repaired:gap",), False)
        assert found.seconds == pytest.approx(10, abs=0.15)
    assert not info(recording(container, codec, [(0, 5)], video=video), 1).repairs


@pytest.mark.parametrize("container", ["mp4", "mpegts", "matroska"])
def test_sound_that_starts_after_its_video_keeps_its_place(container):
    assert seconds_with_sound(recording(container, "aac", [(2, 4)], video=True)) == [2, 3]


@pytest.mark.parametrize("place", [0.3, 0.45, 0.6])
@pytest.mark.parametrize("count", [21, 40])
def test_lost_mpeg_ts_packets_are_damage_and_no_gap(place, count):
    whole = recording("mpegts", "aac", [(0, 10)])
    at = int(len(whole) * place) // 188 * 188
    with pytest.raises(BadAudio, match="damaged"):
        heard(whole[:at] + whole[at + 188 * count :])


# Floats


def float_wav(signal, dtype="<f4"):
    pcm, width = signal.astype(dtype).tobytes(), np.dtype(dtype).itemsize
    fields = struct.pack("<HHIIHH", 3, 1, RATE, RATE * width, width, 8 * width)
    header = wav_header(len(pcm), RATE)
    return header[:20] + fields + header[36:] + pcm


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_16_bit_values_stored_as_floats_are_restored(dtype):
    quiet_start = np.concatenate([np.zeros(3 * RATE), SIGNAL])
    data = float_wav(quiet_start, dtype)
    assert np.array_equal(heard(data), quiet_start)
    for found in (describe_wav(data), measure(memoryview(data), 1, 60, lambda: None)):
        assert (found.repairs, found.plain) == (("scaled:floats",), False)


@pytest.mark.parametrize("peak", [1.2, 5, 40_000, 2**23, 2**31])
def test_floats_of_any_range_keep_their_shape(peak):
    data = float_wav(SIGNAL * (peak / np.abs(SIGNAL).max()))
    assert np.corrcoef(heard(data), SIGNAL)[0, 1] > 0.99999
    assert 16000 < np.abs(heard(data).astype(int)).max() <= 32768
    assert (info(data).repairs, info(data).plain) == (("scaled:floats",), peak < 2)


def test_floats_within_range_are_left_alone():
    data = float_wav(SIGNAL / 32768)
    assert np.array_equal(heard(data), SIGNAL)
    assert (info(data).repairs, info(data).plain) == ((), True)


# Phase

MUSIC = 5000 * np.sin(np.arange(len(SIGNAL)) / 3)
OTHER = samples(speechlike(8, seed=5))


def stereo(left, right, format):
    wav = to_wav(np.stack([left, right], axis=1))
    return wav if format == "wav" else encode(wav, format)


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "ogg", "m4a", "aiff"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.r_[3 * MUSIC, SIGNAL[: 3 * RATE]], np.r_[3 * MUSIC, -SIGNAL[: 3 * RATE]]),
        (SIGNAL + MUSIC / 3, -SIGNAL + MUSIC / 3),
        (SIGNAL, -0.6 * SIGNAL),
    ],
    ids=["after a jingle", "over music", "at another gain"],
)
def test_speech_in_opposite_phase_is_found_in_a_short_clip(left, right, format):
    data = stereo(left, right, format)
    assert (info(data).repairs, info(data).plain) == (("repaired:phase",), False)
    assert loudness(heard(data)[-2 * RATE :]) > 0.7 * loudness(SIGNAL[RATE : 3 * RATE])


@pytest.mark.parametrize("format", ["wav", "flac", "mp3"])
def test_opposite_phase_is_found_late_in_a_clip_that_is_not_decoded_whole(format):
    left, right = np.r_[MUSIC, MUSIC, SIGNAL, SIGNAL], np.r_[MUSIC, MUSIC, -SIGNAL, -SIGNAL]
    assert info(stereo(left, right, format), exact_up_to=3).repairs == ("repaired:phase",)


@pytest.mark.parametrize("format", ["wav", "flac", "mp3"])
def test_ordinary_stereo_stays_as_it_is(format):
    hiss = np.random.default_rng(0).normal(0, 3000, (2, len(SIGNAL)))
    for left, right in [(SIGNAL, OTHER), (SIGNAL, 0 * SIGNAL), hiss, (0 * SIGNAL, 0 * SIGNAL)]:
        assert info(stereo(left, right, format)).plain


def test_real_calls_with_a_speaker_on_each_channel_stay_as_they_are():
    calls = list((shared("hard-speech") / "calls").glob("*.flac"))
    assert calls
    assert not [path.name for path in calls if info(path.read_bytes()).repairs]
