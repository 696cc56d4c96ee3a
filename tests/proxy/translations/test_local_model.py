"""Each translation with a real speech model."""

from importlib.resources import files

from earpiece.scoring.wer import word_errors
from tests.support.heard import b64

RECORDINGS = files("earpiece") / "recordings"
WAV, TEXT = (RECORDINGS / "check.wav").read_bytes(), (RECORDINGS / "check.txt").read_text()


def test_responses_and_uploads_via_chat_give_the_right_transcript(local_model, serve):
    models = {"chats": {"name": local_model.model, "uploads_via": "chat"}}
    sdk = serve(upstream=local_model.url, models=models).sdk()
    clip = {"type": "input_audio", "audio_url": f"data:audio/wav;base64,{b64(WAV)}"}
    ask = {"model": local_model.model, "input": [{"role": "user", "content": [clip]}]}
    with sdk.responses.stream(**ask) as events:
        streamed = events.get_final_response().output_text
    whole = sdk.responses.create(**ask).output_text
    uploaded = sdk.audio.transcriptions.create(model="chats", file=("a.wav", WAV)).text
    assert [word_errors(TEXT, text)[0] for text in (streamed, whole, uploaded)] == [0, 0, 0]
