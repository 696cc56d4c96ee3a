"""Speech that a program can hear, and models of known quality that listen to it.

Each word is a tone of its own pitch, so a model hears only what really reaches it: a chunk holds
some of a clip's words, and whatever lies past the model's window is lost.
"""

import base64
import io
import json
import re
import wave

import numpy as np
from aiohttp import web

from earpiece.evaluation.tasks import parts_of
from earpiece.wire.body import text_of
from tests.support.audio import RATE, to_wav
from tests.support.upstream import completion

# The first word is the one that is misheard, as the second. Only a mark or a letter differs.
VOCABULARIES = {
    "English": "fox fix the river with green owl and from garden apple was storm music",
    "German": "schön schon der fluss mit grün eule und vom garten apfel war sturm musik",
    "Vietnamese": "má ma tôi bán cá chợ sông xanh cú vườn táo bão nhạc đường",
    "Hindi": "दिल दाल वह बात नदी हरा उल्लू और बाग सेब था आँधी गाना घर",
    "Chinese": "妈 马 河 绿 鸟 和 园 果 风 歌 家 山 水 花",
}
WORDS = [word for words in VOCABULARIES.values() for word in words.split()]
SIZE = len(WORDS) // len(VOCABULARIES)
TRICKY, MISHEARD, HARD = 0, 1, 2  # places in each vocabulary
MODELS = ["careless", "deaf", "perfect", "quitter", "reasoning", "wordy"]
WINDOW_SECONDS = 30
_FRAME, _TONE = RATE // 50, RATE // 5
_LOWEST_HZ, _STEP_HZ = 300, 40


def spoken(language, places):
    """The numbers, in WORDS, of the words at these places in a vocabulary."""
    return [list(VOCABULARIES).index(language) * SIZE + place for place in places]


def written(numbers):
    space = "" if all(WORDS[n] in VOCABULARIES["Chinese"] for n in numbers) else " "
    return space.join(WORDS[n] for n in numbers)


def recording(numbers, seconds):
    """A WAV with the words spread from its start to its end."""
    signal = np.random.default_rng(0).normal(0, 20, round(seconds * RATE))
    starts = np.linspace(_TONE, len(signal) - 2 * _TONE, len(numbers)).astype(int)
    for start, number in zip(starts, numbers, strict=True):
        phase = 2 * np.pi * (_LOWEST_HZ + _STEP_HZ * number) * np.arange(_TONE) / RATE
        signal[start : start + _TONE] += 8000 * np.sin(phase)
    return to_wav(signal)


def clips_in(call):
    """The audio files in a chat request."""
    parts = [part for part in parts_of(call.json["messages"]) if part["type"] != "text"]
    texts = (part.get("input_audio", {}).get("data") or part["audio_url"]["url"] for part in parts)
    return [base64.b64decode(text.rpartition(",")[2]) for text in texts]


def _listen(clip):
    with wave.open(io.BytesIO(clip)) as file:
        signal = np.frombuffer(file.readframes(WINDOW_SECONDS * RATE), "<i2")
    frames = signal[: len(signal) // _FRAME * _FRAME].reshape(-1, _FRAME)
    edges = np.flatnonzero(np.diff(frames.max(axis=1) > 2000, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        hertz = np.abs(np.fft.rfft(frames[start:end].ravel(), RATE // 2)).argmax() * 2
        yield round((hertz - _LOWEST_HZ) / _STEP_HZ)


def understood(model, numbers):
    """The words that a model takes itself to have heard."""
    if model == "deaf":
        return [numbers[0] // SIZE * SIZE + MISHEARD] if numbers else []
    if model in ("careless", "unlucky"):
        return [n - TRICKY + MISHEARD if n % SIZE == TRICKY else n for n in numbers]
    return numbers


def answer(call):
    """Plays the model that the request names.

    `perfect`, `wordy` and `reasoning` hear everything, and differ in how they say it. `careless`
    mishears one word, in its first choice. `quitter` refuses hard clips, and `unlucky` is a
    `careless` whose server is down for them. `deaf` makes a word up.
    """
    model, prompt = call.json["model"], text_of(call.json["messages"][-1]["content"])
    if model == "judge":
        case = json.loads(prompt)
        is_right = case["accepted"][0] in case["answer"]
        return completion(f"VERDICT: {'correct' if is_right else 'incorrect'}")
    heard = [number for clip in clips_in(call) for number in _listen(clip)]
    if model in ("quitter", "unlucky") and any(number % SIZE == HARD for number in heard):
        status, code = (400, "context_length_exceeded") if model == "quitter" else (500, "down")
        return web.json_response({"error": {"message": code, "code": code}}, status=status)
    choices = []
    for index in range(call.json.get("n", 1)):
        numbers = heard if index and model == "careless" else understood(model, heard)
        message = {"role": "assistant", "content": _reply(model, prompt, numbers)}
        choices.append({"index": index, "message": message, "finish_reason": "stop"})
    return completion(choices=choices)


def _reply(model, prompt, numbers):
    if "?" in prompt and model == "deaf":
        return "There is no audio attached, so I cannot tell."
    if "?" in prompt:
        text = _last_word(WORDS[numbers[-1]], prompt, model == "wordy")
    elif target := re.search(r"Translate .* into (\w+)", prompt):
        text = written(spoken(target[1], [number % SIZE for number in numbers]))
    else:
        text = f"{written(numbers).capitalize()}!" if model == "wordy" else written(numbers)
    if model != "reasoning":
        return text
    forms = ["<think>{}</think>{}", "{}\n</think>\n\n{}", "[THINK]{}[/THINK]{}"]
    return forms[sum(numbers) % len(forms)].format("The answer is A, or perhaps D. Listen.", text)


def _last_word(word, prompt, is_wordy):
    letters = {option: letter for letter, option in re.findall(r"^(\w)\. (.*)$", prompt, re.M)}
    if not letters:
        return f"I listened to the end. The answer is {word}." if is_wordy else word
    other = next(option for option in letters if option != word)
    wordy = f"It is not {other}. The answer is {letters[word]}, not {letters[other]}."
    return wordy if is_wordy else letters[word]
