"""What the harnesses of docs/clients.md really send for a transcript is joined from its chunks."""

import base64

import pytest

from tests.support.audio import speechlike
from tests.support.upstream import completion

HELPFUL = "You are a helpful assistant. /no_think"


@pytest.mark.parametrize(
    ("system", "prompt"),
    [
        pytest.param(None, "Write down what is said.", id="OpenAI SDK"),
        pytest.param(HELPFUL, "Transcribe the following audio.", id="NeMo-Skills"),
        pytest.param(None, "Transcribe the audio.", id="NeMo Gym"),
        pytest.param("Transcribe the audio.", "", id="NeMo Gym, in the system message"),
        pytest.param(None, "Transcribe.", id="Inspect and lmms-eval"),
    ],
)
def test_a_long_transcript_is_joined(gateway, backend, system, prompt):
    backend.answer = lambda call: completion("red fox")
    audio = {"data": base64.b64encode(speechlike(40)).decode(), "format": "wav"}
    content = [{"type": "input_audio", "input_audio": audio}, {"type": "text", "text": prompt}]
    messages = [{"role": "system", "content": system}] if system else []
    reply = gateway.chat(messages=[*messages, {"role": "user", "content": content}])
    assert reply.json()["choices"][0]["message"]["content"] == "red fox red fox"
