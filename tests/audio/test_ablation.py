import numpy as np
import pytest

from earpiece.audio.ablation import replacement_clip
from tests.support.audio import RATE, samples, to_wav


@pytest.mark.parametrize("seconds", [0.001, 1, 2.5])
def test_silence_has_the_given_length(seconds):
    assert replacement_clip("silence", seconds) == to_wav(np.zeros(round(seconds * RATE)))


def test_noise_is_white_at_29_db_below_full_scale_and_follows_its_seed():
    clip = replacement_clip("noise", 4.3, "a")
    noise = samples(clip).astype(float)
    assert len(noise) == 4.3 * RATE
    assert 20 * np.log10(noise.std() / 32768) == pytest.approx(-29, abs=0.3)
    assert abs(noise.mean()) < 20
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.02
    assert replacement_clip("noise", 4.3, "a") == clip != replacement_clip("noise", 4.3, "b")
