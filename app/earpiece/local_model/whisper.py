"""Runs Whisper with transformers' `generate`, and hands over each token as it is chosen."""

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from earpiece.audio.decode import decode
from earpiece.errors import BadAudio, BadRequest, GatewayError, UsageError

RATE = 16000
WINDOW_SECONDS = 30
AUDIO_TOKENS_PER_SECOND = 50

WhisperTask = Literal["transcribe", "translate"]


@dataclass(frozen=True, eq=False)
class AudioWindow:
    """The part of a recording that the model hears: its first 30 seconds."""

    samples: NDArray[np.int16]

    @classmethod
    def read(cls, data: bytes, param: str) -> Self:
        blocks, size = [], 0
        try:
            for block in decode(data):
                blocks.append(block)
                if (size := size + len(block)) >= WINDOW_SECONDS * RATE:
                    break
        except BadAudio as error:
            raise BadAudio(error.message, param=param) from None
        return cls(np.concatenate(blocks)[: WINDOW_SECONDS * RATE])

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def tokens(self) -> int:
        """The number of the encoder's positions that the audio fills."""
        return -(-len(self.samples) * AUDIO_TOKENS_PER_SECOND // RATE)


@dataclass(frozen=True)
class Token:
    """A piece of text, or a timestamp, that the model wrote."""

    id: int
    text: str = ""  # empty for a timestamp, and until a character's last byte has come
    logprob: float = 0
    time: float | None = None


@dataclass
class Job:
    """One pass of the model over one clip. `Whisper.run` fills in the last four fields."""

    audio: AudioWindow
    language: str | None  # None: the model detects it
    temperature: float
    seed: int | None
    task: WhisperTask = "transcribe"
    prompt: str = ""
    timestamps: bool = False
    tokens: list[Token] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] = "length"
    spoken_language: str = ""
    no_speech_prob: float = 0  # only with `timestamps`


class Whisper:
    """A loaded Whisper model. It runs one job at a time, on a thread of its own."""

    def __init__(self, name: str, folder: Path) -> None:
        try:
            if (kind := AutoConfig.from_pretrained(folder).model_type) != "whisper":
                raise ValueError(f"it is a model of type '{kind}'")
            model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
            processor = WhisperProcessor.from_pretrained(folder)
        except Exception as error:  # each damaged or missing file raises its own library's error
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot load '{name}' as a Whisper model: {cause}") from None
        self.name, self.jobs, self.clips_heard = name, 0, 0
        self._model, self._config = model, model.generation_config
        # A CPU multiplies one row by this matrix twice as fast if it is stored by columns.
        model.proj_out.weight.data = model.proj_out.weight.data.T.contiguous().T
        # Added to the logits, in place of `suppress_tokens`, which sorts them all for each token.
        self._barred = torch.zeros(model.config.vocab_size)
        self._barred[self._config.suppress_tokens or []] = -torch.inf
        self._config.suppress_tokens = None
        self._max_length: int = model.config.max_target_positions
        self._features, self._tokenizer = processor.feature_extractor, processor.tokenizer
        marks = getattr(self._config, "lang_to_id", None) or {}  # none in an English-only model
        self._languages = {token: mark.strip("<|>") for mark, token in marks.items()}
        self._thread = ThreadPoolExecutor(1, "whisper")
        self._encode_once = functools.lru_cache(1)(self._encode)  # for a request's `n` choices

    def language_code(self, name: str) -> str:
        """Returns the model's code for a language given as `en`, `en-GB` or `English`."""
        code: str = TO_LANGUAGE_CODE.get(name.lower(), name.lower().partition("-")[0])
        if code not in (self._languages.values() or ["en"]):
            message = "The model does not know this language. Give a code such as 'en', or none."
            raise BadRequest(message, param="language")
        return code

    def input_tokens(self, job: Job) -> int:
        """Counts the audio, the prompt, and the tokens that start every transcript."""
        start = (3 if self._languages else 1) + (0 if job.timestamps else 1)
        return job.audio.tokens + len(self._prompt_ids(job)) + start

    async def run(self, job: Job) -> AsyncGenerator[Token]:
        """Yields the job's tokens. Closing the generator, as on a hang-up, stops the model."""
        loop, closed = asyncio.get_running_loop(), threading.Event()
        tokens: asyncio.Queue[Token | None] = asyncio.Queue()

        def deliver(token: Token) -> None:
            loop.call_soon_threadsafe(tokens.put_nowait, token)

        work = loop.run_in_executor(
            self._thread, self._generate, job, self._prompt_ids(job), deliver, closed
        )
        work.add_done_callback(lambda _: tokens.put_nowait(None))
        self.jobs += 1
        try:
            while token := await tokens.get():
                job.tokens.append(token)
                yield token
            if error := work.exception():
                raise GatewayError(f"The model failed: {error}")
        finally:
            self.jobs -= 1
            closed.set()
            work.cancel()

    def _prompt_ids(self, job: Job) -> list[int]:
        """A prompt may fill half of the model's context. A longer one loses its beginning."""
        if not (prompt := job.prompt.strip()):
            return []
        as_text = {"add_special_tokens": False, "split_special_tokens": True}
        ids = self._tokenizer.encode(f" {prompt}", **as_text)
        return [self._config.prev_sot_token_id, *ids[1 - self._max_length // 2 :]]

    def _encode(self, audio: AudioWindow) -> Any:
        self.clips_heard += 1
        features = self._features(audio.samples / 32768, sampling_rate=RATE, return_tensors="pt")
        return self._model.get_encoder()(features.input_features)

    def _no_speech_prob(self, heard: Any) -> float:
        """The chance that the first token is "no speech", the one before "no timestamps"."""
        start = torch.tensor([[self._config.decoder_start_token_id]])
        logits = self._model(encoder_outputs=heard, decoder_input_ids=start).logits
        return float(logits[0, 0].softmax(-1)[self._config.no_timestamps_token_id - 1])

    def _bar_tokens(self, layer: object, inputs: object, logits: torch.Tensor) -> torch.Tensor:
        return logits + self._barred

    def _generate(
        self,
        job: Job,
        prompt: list[int],
        deliver: Callable[[Token], object],
        closed: threading.Event,
    ) -> None:
        end, first_time = self._config.eos_token_id, self._config.no_timestamps_token_id + 1
        logprobs, undecoded = torch.empty(0), []

        def score(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            nonlocal logprobs
            logits[:, end + 1 : first_time if job.timestamps else None] = -torch.inf  # not text
            logprobs = logits[0].log_softmax(-1)
            return logits

        def report(ids: torch.Tensor, _: object) -> torch.Tensor:
            if (token := int(ids[0, -1])) == end:
                job.finish_reason = "stop"
            elif token >= first_time:
                deliver(Token(token, time=(token - first_time) / AUDIO_TOKENS_PER_SECOND))
            else:
                undecoded.append(token)
                text = self._tokenizer.backend_tokenizer.decode(undecoded)
                if is_whole := not text.endswith("\ufffd"):  # a token can end inside a character
                    undecoded.clear()
                deliver(Token(token, text if is_whole else "", float(logprobs[token])))
            return torch.tensor([closed.is_set()])

        with torch.inference_mode():
            heard, language = self._encode_once(job.audio), job.language or "en"
            if self._languages and not job.language:
                language = self._languages[int(self._model.detect_language(encoder_outputs=heard))]
            job.spoken_language = LANGUAGES[language]
            if job.timestamps:
                job.no_speech_prob = self._no_speech_prob(heard)
            torch.manual_seed(torch.seed() if job.seed is None else job.seed % 2**63)
            with self._model.proj_out.register_forward_hook(self._bar_tokens):
                self._model.generate(
                    encoder_outputs=heard,
                    prompt_ids=torch.tensor(prompt) if prompt else None,
                    return_timestamps=job.timestamps,
                    temperature=job.temperature if job.temperature > 1e-5 else 0.0,
                    top_k=0,
                    num_beams=1,
                    max_length=self._max_length,
                    force_unique_generate_call=True,
                    logits_processor=[score],
                    stopping_criteria=[report],
                    **({"language": language, "task": job.task} if self._languages else {}),
                )
