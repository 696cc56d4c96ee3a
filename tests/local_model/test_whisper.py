"""The server hooks into `generate` to stream. That must not change the words."""

import pytest

from earpiece.cli.demo import RECORDING
from earpiece.scoring.error_rates import normalise
from tests.support.audio import samples


@pytest.mark.filterwarnings("ignore")
def test_the_server_says_what_transformers_generates(local_model):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from earpiece.local_model.download import find_model

    folder, recording = find_model(local_model.model, print), RECORDING.read_bytes()
    processor = WhisperProcessor.from_pretrained(folder)
    heard = processor(samples(recording) / 32768, sampling_rate=16000, return_tensors="pt")
    torch.set_num_threads(1)
    tokens = WhisperForConditionalGeneration.from_pretrained(folder).generate(heard.input_features)
    [expected] = processor.batch_decode(tokens, skip_special_tokens=True)

    reply = local_model.sdk().audio.transcriptions.create(
        model=local_model.model, file=("a.ogg", recording)
    )
    assert len(expected.split()) > 60
    assert normalise(reply.text) == normalise(expected)
