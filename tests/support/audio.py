"""Made-up audio, and a way to read audio back that shares no code with the gateway's."""

import io
import re
import wave

import av
import numpy as np

RATE = 16000

# format: (container, codec, the sample rate that the codec needs)
ENCODINGS = {
    "mp3": ("mp3", "libmp3lame", None),
    "webm": ("webm", "libopus", 48000),
    "ogg": ("ogg", "libopus", 48000),
    "flac": ("flac", "flac", None),
    "m4a": ("mp4", "aac", None),
    "aac": ("adts", "aac", None),
    "aiff": ("aiff", "pcm_s16be", None),
    "wav": ("wav", "pcm_s16le", None),
}


def to_wav(signal, rate=RATE):
    """A PCM16 WAV of an array of samples, or of one with a column for each channel."""
    signal = np.asarray(signal).astype("<i2")
    out = io.BytesIO()
    with wave.open(out, "wb") as file:
        file.setnchannels(signal.shape[1] if signal.ndim == 2 else 1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(signal.tobytes())
    return out.getvalue()


def tone(seconds, rate=RATE, channels=1):
    length = round(seconds * rate)
    minute = 8000 * np.sin(2 * np.pi * 440 * np.arange(min(length, 60 * rate)) / rate)
    signal = np.resize(minute.astype("<i2"), length)
    return to_wav(np.repeat(signal[:, None], channels, axis=1), rate)


def speechlike(seconds, seed=0):
    """Voiced bursts of 0.5 to 2.5 s between pauses of 0.2 to 0.6 s, over a faint hiss."""
    random = np.random.default_rng(seed)
    signal = 20 * random.standard_normal(round(seconds * RATE), dtype=np.float32)
    start = 0
    while start < len(signal):
        burst = signal[start : start + int(random.uniform(0.5, 2.5) * RATE)]
        phase = 2 * np.pi * random.uniform(110, 260) * np.arange(len(burst)) / RATE
        burst += 5000 * np.sin(phase) + 2500 * np.sin(3 * phase)
        start += len(burst) + int(random.uniform(0.2, 0.6) * RATE)
    return to_wav(signal)


def bursts(spans, seconds, *, pitch=440, rate=RATE, level=5000, hiss=0):
    """Samples of a tone that sounds between each pair of times, over a hiss."""
    time = np.arange(round(seconds * rate)) / rate
    signal = np.zeros(len(time))
    if hiss:
        signal += np.random.default_rng(pitch).normal(0, hiss, len(time))
    for start, end in spans:
        span = slice(*time.searchsorted([start, end]))
        signal[span] += level * np.sin(2 * np.pi * pitch * time[span])
    return signal


def encode(wav, format, *, codec=None, rate=None, channels=None, bit_rate=None, options=None):
    """`wav` in another format. `options` go to the container's writer."""
    container, usual_codec, needed_rate = ENCODINGS[format]
    out = io.BytesIO()
    with av.open(io.BytesIO(wav)) as source, av.open(out, "w", container, options or {}) as target:
        heard = source.streams.audio[0].codec_context
        layout = {1: "mono", 2: "stereo"}.get(channels or heard.channels, heard.layout.name)
        stream = target.add_stream(
            codec or usual_codec, rate=needed_rate or rate or heard.rate, layout=layout
        )
        if bit_rate:
            stream.codec_context.bit_rate = bit_rate
        for frame in source.decode(audio=0):
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
    data = bytearray(out.getvalue())
    if format == "mp3" and (xing := re.search(rb"(Info|Xing)\0\0\0", data[:200])):
        at = xing.start() + 141  # LAME's delay is 576 samples, but PyAV 19 writes 47 here
        data[at : at + 2] = (576 << 4 | data[at + 1] & 15).to_bytes(2)
    return bytes(data)


def samples(data):
    """Any audio file as 16 kHz mono int16."""
    resampler = av.AudioResampler("s16", "mono", RATE)
    with av.open(io.BytesIO(data)) as file:
        frames = [out for frame in file.decode(audio=0) for out in resampler.resample(frame)]
    frames += resampler.resample(None)
    return np.concatenate([np.empty(0, np.int16), *(frame.to_ndarray()[0] for frame in frames)])


def seconds(data):
    return len(samples(data)) / RATE
