import base64

from earpiece.evaluation.tasks import parts_of


def clips_in(call):
    """The audio files in a chat request."""
    parts = (part for part in parts_of(call.json["messages"]) if part["type"] != "text")
    texts = (
        p["input_audio"]["data"] if "input_audio" in p else p["audio_url"]["url"] for p in parts
    )
    return [base64.b64decode(text.rpartition(",")[2]) for text in texts]
