"""Whisper's rules for turning logits into tokens: the prefix, the language, what is forbidden."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, WhisperTimeStampLogitsProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from earpiece.errors import BadRequest
from earpiece.local_model.jobs import AUDIO_TOKENS_PER_SECOND, End, Job, Token


class Vocabulary:
    def __init__(self, folder: Path, generation: Any, max_length: int) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.generation, self.max_length = generation, max_length
        marks = getattr(generation, "lang_to_id", None) or {}  # none in an English-only model
        self.languages: dict[str, int] = {mark.strip("<|>"): n for mark, n in marks.items()}
        self.first_timestamp: int = generation.no_timestamps_token_id + 1
        special = range(generation.eos_token_id + 1, self.first_timestamp)
        self.forbidden = torch.tensor([*(generation.suppress_tokens or []), *special])

    def language_code(self, name: str | None) -> str | None:
        """The model's code for `en`, `en-GB` or `English`."""
        if not name:
            return None
        code: str = TO_LANGUAGE_CODE.get(name.lower(), name.lower().partition("-")[0])
        if code not in (self.languages or ["en"]):
            message = "The model does not know this language. Give a code such as 'en', or none."
            raise BadRequest(message, param="language")
        return code

    def opening(self, job: Job) -> list[int]:
        """The tokens before the language: the prompt's end, and the start of the transcript."""
        start = [self.generation.decoder_start_token_id]
        if not job.prompt.strip():
            return start
        prompt = self.tokenizer.encode(
            f" {job.prompt.strip()}", add_special_tokens=False, split_special_tokens=True
        )
        return [self.generation.prev_sot_token_id, *prompt[1 - self.max_length // 2 :], *start]

    def instructions(self, job: Job, language: str) -> list[int]:
        tokens = []
        if self.languages:
            tokens += [self.languages[language], self.generation.task_to_id[job.task]]
        return tokens if job.timestamps else [*tokens, self.generation.no_timestamps_token_id]

    def prefix_length(self, job: Job) -> int:
        return len(self.opening(job)) + len(self.instructions(job, "en"))


class Decoding:
    """One job's progress. Give `feed` to the network, and its logits to `advance`, until `End`."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self._job, self._vocabulary = job, vocabulary
        self._language = job.language if vocabulary.languages else "en"
        self._room = vocabulary.max_length - vocabulary.prefix_length(job)
        self._tokens: list[int] = []
        self._unwritten: list[int] = []
        self._timestamp_rules = WhisperTimeStampLogitsProcessor(vocabulary.generation, 0)
        self._random = torch.Generator()
        if job.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(job.seed % 2**63)
        self.feed = vocabulary.opening(job)
        if self._language:
            self.feed += vocabulary.instructions(job, self._language)

    def advance(self, logits: Tensor) -> Token | End | None:
        vocabulary = self._vocabulary
        if self._language is None:
            likeliest = logits[list(vocabulary.languages.values())].argmax()
            self._language = list(vocabulary.languages)[likeliest]
            self.feed = vocabulary.instructions(self._job, self._language)
            return None
        logprobs = self._allowed(logits).log_softmax(-1)
        token = self._choose(logprobs)
        if token == vocabulary.generation.eos_token_id:
            return End("stop", LANGUAGES[self._language])
        if len(self._tokens) == self._room:
            return End("length", LANGUAGES[self._language])
        self._tokens.append(token)
        self.feed = [token]
        if token >= vocabulary.first_timestamp:
            time = (token - vocabulary.first_timestamp) / AUDIO_TOKENS_PER_SECOND
            return Token(token, "", float(logprobs[token]), time)
        return Token(token, self._write(token), float(logprobs[token]))

    def _allowed(self, logits: Tensor) -> Tensor:
        logits[self._vocabulary.forbidden] = -torch.inf
        if not self._tokens:
            logits[self._vocabulary.generation.begin_suppress_tokens or []] = -torch.inf
        if self._job.timestamps:
            so_far = torch.tensor([self._tokens], dtype=torch.long)
            return self._timestamp_rules(so_far, logits[None])[0]
        return logits[: self._vocabulary.first_timestamp]

    def _choose(self, logprobs: Tensor) -> int:
        if self._job.temperature < 1e-5:
            return int(logprobs.argmax())
        weights = (logprobs / self._job.temperature).softmax(-1)
        return int(torch.multinomial(weights, 1, generator=self._random))

    def _write(self, token: int) -> str:
        """The token's text, held back while it ends inside a character of several bytes."""
        self._unwritten.append(token)
        text: str = self._vocabulary.tokenizer.backend_tokenizer.decode(self._unwritten)
        if text.endswith("\ufffd"):
            return ""
        self._unwritten.clear()
        return text
