"""Finds the turns in each channel of a call, and packs one speaker's turns into clips.

A model mishears a short turn that is sent alone, and its times stretch over silence. So turns go
to it together, with equal pauses between them. `wire/reply/dialogue.py` maps the times back.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earpiece.audio.headers import RATE, WAV_HEADER_BYTES, wav_header
from earpiece.audio.split import Samples
from earpiece.audio.turns import FRAME, detector, frames_of, speech_spans
from earpiece.wire.reply.dialogue import Pack, PackedTurn

_THRESHOLD, _SILENCE_MS = 0.5, 500
_PADDING = RATE // 4  # kept on each side of a turn's speech
_GAP = RATE // 4  # of silence between two packed turns, besides their padding
_SEARCHED = 5 * RATE  # a turn that is too long is cut at the quietest place in this much

_SPEECH_PERCENTILE = 80  # of the levels of a channel's sounds
# In dB. A sound this far below its side's speech, or the louder side's, is a breath or a rustle.
_FAINTEST, _FAINTEST_SIDE = 20, 45
_AUDIBLE = 101  # the level of -36 dBFS, which counts even beside a far louder ring tone
_SLOPE = 40  # dB for a score of 1, so a turn that has started goes on 6 dB below that
_CLEAR, _MOST_BOOST = 30, 3  # scores are raised where speech is fewer dB than this above the noise

_BANDS = (1, 6, 9, 12, 16, 21, 27, 35, 45, 58, 75, 97)  # their first bins, of 31.25 Hz each
_WINDOW = np.hanning(FRAME).astype(np.float32)
_DELAYS = range(-2, 13)  # frames by which crosstalk or a line's echo may follow its source
_LOUD = 10**-1.5  # of a channel's greatest power
_LEAK_PERCENTILE, _LEAK_MARGIN = 20, 8  # a leak varies, and may be this many times as strong
_COPY = 0.95  # the correlation of two channels' spectra over time, if one is a copy of the other
_OWN_SHARE = 0.25  # of a frame's power; with less that no leak explains, it is crosstalk

Span = tuple[int, int]  # in samples
Floats = NDArray[np.float32]


class _Channel(NamedTuple):
    """What is known of each frame of one channel."""

    scores: Floats  # for being speech; crosstalk is set to 0
    bands: Floats  # the power in each band


class _Piece(NamedTuple):
    """A turn, or a part of a long one, in samples. Its audio is its speech with some padding."""

    audio: Span
    speech: Span


def packed_turns(
    read: Callable[[int], Iterator[Samples]],
    count: int,
    limit: float,
    vad_model: str | None,
    progress: Callable[[], None],
) -> Iterator[tuple[Pack, bytearray]]:
    """Yields WAVs of at most `limit` seconds, in order of their first turns.

    `read` starts a channel anew. Each of the `count` channels is read twice, and never held whole.
    """
    longest = int(limit * RATE)
    channels = [_listen(read(number), vad_model) for number in range(count)]
    if vad_model is None:
        _weigh_by_level(channels)
    for pair in combinations(channels, 2):
        _mute_crosstalk(*pair, progress)
    groups = []
    for number, channel in enumerate(channels):
        spans = speech_spans(channel.scores, _THRESHOLD, _SILENCE_MS)
        pieces = list(_pieces(channel, spans, longest))
        groups += [(group[0].speech[0], number, group) for group in _grouped(pieces, longest)]
        progress()
    del channels
    groups.sort()
    readers = [_Reader(read(number)) for number in range(count)]
    next_starts = [*(start / RATE for start, _, _ in groups[1:]), None]
    for (_, number, group), next_start in zip(groups, next_starts, strict=False):
        wav, turns = _pack(group, readers[number])
        yield Pack(number, turns, next_start), wav


def _listen(blocks: Iterator[Samples], vad_model: str | None) -> _Channel:
    detect, batches, scores, bands = detector(vad_model), frames_of(blocks), [], []
    opening = list(islice(batches, 4))
    if vad_model is None:  # it learns the floor first, in case the clip starts with speech
        detect(np.concatenate(opening))
    for frames in chain(opening, batches):
        scores.append(np.array(detect(frames), np.float32))
        spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * _WINDOW)
        bands.append(np.add.reduceat(np.abs(spectra) ** 2, _BANDS, axis=1).astype(np.float32))
    return _Channel(np.concatenate(scores), np.concatenate(bands))


def _weigh_by_level(channels: list[_Channel]) -> None:
    """Corrects the scores by what only the whole clip shows: how loud each side's speech is."""
    levels = [10 * np.log10(channel.bands.sum(axis=1) + 1) for channel in channels]
    speech = [
        np.percentile(level[channel.scores >= channel.scores.max() / 2], _SPEECH_PERCENTILE)
        for channel, level in zip(channels, levels, strict=True)
    ]
    for channel, level, own in zip(channels, levels, speech, strict=True):
        # Where speech is barely above the noise, less must count. An idle side has only noise.
        above_noise, is_idle = own - np.percentile(level, 10), own < max(speech) - _FAINTEST
        boost = 1 if is_idle else np.clip(_CLEAR / (above_noise + 1), 1, _MOST_BOOST)
        faintest = min(max(own - _FAINTEST, max(speech) - _FAINTEST_SIDE), _AUDIBLE)
        most = _THRESHOLD + (level - faintest) / _SLOPE
        channel.scores[:] = np.minimum(boost * channel.scores, most)


def _mute_crosstalk(one: _Channel, other: _Channel, progress: Callable[[], None]) -> None:
    """Mutes what a channel holds only as a copy of the other. No moment is muted in both."""
    if other.bands.sum() > 2 * one.bands.sum():
        one, other = other, one
    # A steady tone leaks as strongly at every delay, so the whole clip must show a copy's delay.
    delay = _delay_of_copy(one, other)
    if delay is not None and delay < _DELAYS.start:
        one, other, delay = other, one, -delay
    other.scores[_is_leak(one, other, _DELAYS if delay is None else [delay], progress)] = 0
    has_own_speech = _greatest_nearby(other.scores, before=_DELAYS.stop, after=3) >= _THRESHOLD
    one.scores[_is_leak(other, one, _DELAYS, progress) & has_own_speech] = 0


def _delay_of_copy(one: _Channel, other: _Channel) -> int | None:
    """The frames by which `other` follows `one`, or None if it is no copy of it."""
    first, second = np.sqrt(one.bands), np.sqrt(other.bands)
    first -= first.mean(axis=0)
    second -= second.mean(axis=0)

    def match(delay: int) -> float:
        return float(np.vdot(first, np.roll(second, -delay, axis=0)))

    delay = max(sorted(range(1 - _DELAYS.stop, _DELAYS.stop), key=abs), key=match)
    is_copy = match(delay) >= _COPY * np.linalg.norm(first) * np.linalg.norm(second)
    return delay if is_copy else None


def _is_leak(
    source: _Channel, heard: _Channel, delays: Iterable[int], progress: Callable[[], None]
) -> NDArray[np.bool_]:
    """Marks the frames of `heard` that hold little but the sound of `source`.

    A leak is there whenever its source is loud, and a second speaker only at times. So its strength
    is about the least share of the source's spectrum that is found in the other channel.
    """
    power = np.where(source.scores >= _THRESHOLD, source.bands.sum(axis=1), 0)
    if not len(loud := np.flatnonzero(power > _LOUD * power.max())):
        return np.zeros(len(power), np.bool_)
    spectra, leaks = source.bands[loud].astype(np.float64), []
    for delay in delays:
        found = heard.bands[(loud + delay).clip(0, len(power) - 1)]
        shares = (found * spectra).sum(axis=1) / (spectra**2).sum(axis=1)
        leaks.append((float(np.percentile(shares, _LEAK_PERCENTILE)), delay))
        progress()
    leak, delay = max(leaks)
    # A room's echo goes on for some frames.
    leaked = _LEAK_MARGIN * leak * _greatest_nearby(source.bands, before=delay + 3, after=1 - delay)
    own = (heard.bands - leaked).clip(min=0).sum(axis=1)
    return np.asarray(own < _OWN_SHARE * heard.bands.sum(axis=1))


def _greatest_nearby(values: Floats, *, before: int, after: int) -> Floats:
    """For each frame, the greatest value from `before` frames earlier to `after` frames later."""
    reach = max(abs(before), abs(after))
    padded = np.pad(values, [(reach, reach), *[(0, 0)] * (values.ndim - 1)])
    windows = sliding_window_view(padded[reach - before :], before + after + 1, axis=0)
    return np.asarray(windows[: len(values)].max(axis=-1))


def _pieces(channel: _Channel, spans: list[Span], longest: int) -> Iterator[_Piece]:
    """Pads each turn, and cuts one that is longer than a clip may be."""
    power = np.convolve(channel.bands.sum(axis=1), np.ones(5), "same")
    for speech_start, speech_end in spans:
        start, end = max(0, speech_start - _PADDING), speech_end + _PADDING
        while end - start > longest:
            latest = min(start + longest, speech_end - RATE // 2) // FRAME
            earliest = max(latest - _SEARCHED // FRAME, (start // FRAME + latest) // 2)
            cut = (earliest + int(power[earliest:latest].argmin())) * FRAME
            yield _Piece((start, cut), (speech_start, cut))
            start = speech_start = cut
        yield _Piece((start, end), (speech_start, speech_end))


def _grouped(pieces: list[_Piece], longest: int) -> list[list[_Piece]]:
    """Makes as few packs as fit, of about equal length, so that the last has context too."""
    groups = _filled(pieces, longest)
    for size in range(longest - RATE, 0, -RATE):
        if len(evener := _filled(pieces, size)) > len(groups):
            break
        groups = evener
    return groups


def _filled(pieces: list[_Piece], longest: int) -> list[list[_Piece]]:
    groups, room = list[list[_Piece]](), 0
    for piece in pieces:
        size = piece.audio[1] - piece.audio[0] + _GAP
        if size > room:
            groups.append([])
            room = longest + _GAP
        groups[-1].append(piece)
        room -= size
    return groups


def _pack(group: list[_Piece], reader: "_Reader") -> tuple[bytearray, list[PackedTurn]]:
    wav, turns = bytearray(WAV_HEADER_BYTES), list[PackedTurn]()
    for (start, end), (speech_start, speech_end) in group:
        if turns:
            wav += bytes(2 * _GAP)
        at = (len(wav) - WAV_HEADER_BYTES) // 2 + speech_start - start
        samples = reader.take(start, end)
        wav += samples.tobytes()
        speech_end = min(speech_end, start + len(samples))  # the last frame was filled up
        turns.append(PackedTurn(speech_start / RATE, speech_end / RATE, at / RATE))
    wav[:WAV_HEADER_BYTES] = wav_header(len(wav) - WAV_HEADER_BYTES, RATE)
    return wav, turns


class _Reader:
    """Takes stretches out of a stream of samples, each starting at or after the last one's end."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks, self._block, self._block_start = blocks, np.empty(0, np.int16), 0

    def take(self, start: int, end: int) -> Samples:
        parts = []
        while True:
            if start < (block_end := self._block_start + len(self._block)):
                first = max(0, start - self._block_start)
                parts.append(self._block[first : end - self._block_start])
            if end <= block_end or (following := next(self._blocks, None)) is None:
                return np.concatenate(parts)
            self._block, self._block_start = following, block_end
