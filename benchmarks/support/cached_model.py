"""An upstream that keeps the local Whisper's answers on disk, so that each is computed once."""

import asyncio
import hashlib
import json
import threading
from pathlib import Path

import httpx

from tests.support.whisper import LocalModel


class CachedModel:
    """Answers uploads for a `tests.support.upstream.Upstream`. The model starts when needed."""

    def __init__(self, name, folder):
        self._model, self._folder = LocalModel(name), Path(folder, name.replace("/", "--"))
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()

    async def answer(self, call):
        fields = {name: value for name, value in call.form if name != "model"}
        return await asyncio.to_thread(self.transcribe, call.file[2], **fields)

    def transcribe(self, wav, **fields):
        """Sampling is seeded, so that every run of a benchmark gives the same figures."""
        fields = {"response_format": "json", "seed": "0"} | {k: str(v) for k, v in fields.items()}
        digest = hashlib.sha256(wav + json.dumps(fields, sort_keys=True).encode()).hexdigest()
        kept = self._folder / f"{digest[:32]}.json"
        with self._lock:
            if not kept.exists():
                if not self._model.process:
                    self._model.start()
                url, files = f"{self._model.url}/audio/transcriptions", {"file": ("a.wav", wav)}
                reply = httpx.post(url, data=fields, files=files, timeout=None, trust_env=False)
                kept.write_bytes(reply.raise_for_status().content)
        return json.loads(kept.read_bytes())

    def close(self):
        if self._model.process:
            self._model.stop()
