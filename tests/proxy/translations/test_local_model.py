"""Each translation with a real speech model."""

from importlib.resources import files

from earpiece.cli.demo import RECORDING
from earpiece.scoring.error_rates import word_errors
from tests.support.audio import seconds
from tests.support.heard import b64
from tests.support.subtitles import usable_cues, words_in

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


def test_subtitles_with_the_models_times_and_with_estimated_ones_agree(local_model, serve):
    models = {"chats": {"name": local_model.model, "uploads_via": "chat"}}
    create = serve(upstream=local_model.url, models=models).sdk().audio.transcriptions.create
    story, text = RECORDING.read_bytes(), RECORDING.with_suffix(".txt").read_text()
    timed, estimated = (
        usable_cues(create(model=model, file=story, response_format="srt"), "srt", seconds(story))
        for model in (local_model.model, "chats")
    )
    for cues in (timed, estimated):
        assert word_errors(text, " ".join(words_in(cues)))[0] < 0.1 * len(text.split())
    starts = {said: start for start, _, said in timed}
    errors = [abs(start - starts[said]) for start, _, said in estimated if said in starts]
    assert (len(errors) > len(timed) / 3, max(errors) < 1.5) == (True, True), (timed, estimated)
