"""What `perturb` does to a stream of 16 kHz samples: noise, a telephone line, or another speed."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import cast

import av
import numpy as np
from av.filter import Graph
from av.filter.context import FilterContext

from earpiece.audio.headers import RATE, Edit
from earpiece.audio.split import Samples
from earpiece.audio.turns import FRAME, detector, frames_of, powers, speech_spans

_PHONE_RATE = 8000
_OUTPUT = f"sample_fmts=s16:sample_rates={RATE}:channel_layouts=mono"


def perturbed(read: Callable[[], Iterator[Samples]], edit: Edit) -> Iterator[Samples]:
    """`read` starts the clip anew. Noise takes two passes, since it depends on the speech."""
    if edit.noise is not None:
        # FFmpeg's white noise is uniform, so at an amplitude of 1 its power is a third.
        gain = (3 * _speech_power(read())) ** 0.5 * 10 ** (-edit.noise / 20)
        return _filtered(read(), lambda graph: _noise(graph, gain, edit.seed))
    if edit.phone:
        return _to_length(read(), _phoned, 1)
    if edit.speed == 1:
        return read()
    # Unlike resampling, this keeps the pitch.
    tempo = partial(_filtered, add_filter=lambda graph: graph.add("atempo", str(edit.speed)))
    return _to_length(read(), tempo, edit.speed)


def _speech_power(blocks: Iterable[Samples]) -> float:
    """The mean power without the pauses, or that of all of a clip that has no turn of speech."""
    detect, measured = detector(None), []
    for frames in frames_of(blocks):
        measured.append(np.stack([powers(frames), detect(frames)]))
    power, scores = np.concatenate(measured, axis=1)
    speech = [power[start // FRAME : end // FRAME] for start, end in speech_spans(scores, 0.5, 200)]
    return float(np.concatenate(speech or [power]).mean())


def _noise(graph: Graph, gain: float, seed: int) -> FilterContext:
    source = graph.add("anoisesrc", f"sample_rate={RATE}:color=white:amplitude=1:seed={seed}")
    volume = graph.add("volume", f"volume={gain:.12f}:precision=double")
    mix = graph.add("amix", "inputs=2:duration=first:normalize=0")
    source.link_to(volume)
    volume.link_to(mix, 0, 1)
    return mix


def _to_length(
    blocks: Iterable[Samples],
    change: Callable[[Iterable[Samples]], Iterator[Samples]],
    speed: float,
) -> Iterator[Samples]:
    """Gives a change's output its exact length, since the clip's cuts were planned by that."""
    room = sys.maxsize

    def with_tail() -> Iterator[Samples]:
        nonlocal room
        count = 0
        for block in blocks:
            count += len(block)
            yield block
        room = max(1, round(count / speed))
        yield np.zeros(RATE // 4, np.int16)  # or a filter would keep the last samples back

    given = 0
    for block in change(with_tail()):
        if given < room:
            yield block[: room - given]
        given += len(block)


def _phoned(blocks: Iterable[Samples]) -> Iterator[Samples]:
    encoder = av.CodecContext.create("pcm_mulaw", "w")
    decoder = av.CodecContext.create("pcm_mulaw", "r")
    for codec in (encoder, decoder):
        codec.sample_rate, codec.layout = _PHONE_RATE, "mono"
    encoder.format = "s16"  # it resamples what it is given
    back = av.AudioResampler("s16", "mono", RATE)
    packets = chain.from_iterable(map(encoder.encode, chain(_as_frames(blocks), [None])))
    for frame in chain(chain.from_iterable(map(decoder.decode, packets)), [None]):
        yield from map(_samples, back.resample(frame))


def _filtered(
    blocks: Iterable[Samples], add_filter: Callable[[Graph], FilterContext]
) -> Iterator[Samples]:
    """Sends the samples through the first input of a filter. Yields a block for each one taken."""
    graph = Graph()
    source = graph.add_abuffer(sample_rate=RATE, format="s16", layout="mono")
    sink = graph.add("abuffersink")
    graph.link_nodes(source, add_filter(graph), graph.add("aformat", _OUTPUT), sink).configure()
    for frame in chain(_as_frames(blocks), [None]):  # None flushes the graph
        source.push(frame)
        ready = []
        try:
            while True:
                ready.append(_samples(cast(av.AudioFrame, sink.pull())))
        except (av.BlockingIOError, av.EOFError):
            if ready:
                yield np.concatenate(ready)


def _as_frames(blocks: Iterable[Samples]) -> Iterator[av.AudioFrame]:
    count = 0
    for block in blocks:
        frame = av.AudioFrame.from_ndarray(block[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, count
        count += len(block)
        yield frame


def _samples(frame: av.AudioFrame) -> Samples:
    return cast(Samples, frame.to_ndarray()[0])
