"""The decoding processes under the gateway's own event loop and signals."""

import base64
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.audio import encode, speechlike
from tests.support.gateway import wait_for

MP3 = encode(speechlike(10), "mp3", options={"write_xing": "0", "id3v2_version": "0"})


def clip(minutes):
    data = base64.b64encode(MP3 * 6 * minutes).decode()
    return [{"type": "input_audio", "input_audio": {"data": data, "format": "mp3"}}]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_lets_a_clip_be_decoded_to_its_end(serve, upstream, number):
    gateway = serve(upstream=upstream.url)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(gateway.chat, clip(minutes=10))
        wait_for(lambda: upstream.calls)
        children = psutil.Process(gateway.process.pid).children()
        os.killpg(gateway.process.pid, number)
        assert reply.result().json()["earpiece"]["audio_duration"] >= 600
    gateway.process.wait(60)
    assert not [child for child in children if child.is_running()]
    assert "Traceback" not in gateway.log


def test_a_killed_decoder_costs_one_request(serve, upstream):
    gateway = serve(upstream=upstream.url)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(gateway.chat, clip(minutes=60))
        wait_for(lambda: upstream.calls)
        [decoder] = psutil.Process(gateway.process.pid).children()
        decoder.kill()
        assert reply.result().json()["error"]["code"] == "decoder_failed"
    assert gateway.chat(clip(minutes=1)).status_code == 200
    assert "Traceback" not in gateway.log
