"""The model's thread. Jobs join and leave its batch between steps, so none waits for another."""

import asyncio
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from earpiece.errors import GatewayError, UsageError
from earpiece.local_model.decoding import Decoding, Vocabulary
from earpiece.local_model.jobs import Clip, End, Job, Token
from earpiece.local_model.network import BATCH, Memory, Network


class Ticket:
    """Where a job's tokens arrive, in the event loop."""

    def __init__(self, job: Job) -> None:
        self.job, self.wanted = job, True
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Token | End | GatewayError] = asyncio.Queue()

    def deliver(self, event: Token | End | GatewayError) -> None:
        if not isinstance(event, Token):
            self.wanted = False
        self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def next(self) -> Token | End:
        if isinstance(event := await self._events.get(), GatewayError):
            raise event
        return event


@dataclass
class _Running:
    ticket: Ticket
    decoding: Decoding
    memory: Memory


class Engine:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.clips_heard = 0
        try:
            if (kind := AutoConfig.from_pretrained(folder).model_type) != "whisper":
                raise ValueError(f"it is a model of type '{kind}'")
            self._network = Network(folder)
            self.vocabulary = Vocabulary(folder, self._network.generation, self._network.max_length)
        except Exception as error:  # each damaged or missing file raises its own library's error
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot load '{name}' as a Whisper model: {cause}") from None
        self._waiting: queue.SimpleQueue[Ticket | None] = queue.SimpleQueue()
        self._running: list[_Running] = []
        self._last_heard: tuple[Clip, Any] | None = None
        self._thread = threading.Thread(target=self._work, name="whisper")
        self._stopping = False

    @property
    def jobs(self) -> int:
        return self._waiting.qsize() + len(self._running)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._waiting.put(None)
        self._thread.join()

    @contextmanager
    def submit(self, jobs: Sequence[Job]) -> Iterator[list[Ticket]]:
        """Queues the jobs. What is unfinished when the block ends, as on a hang-up, is dropped."""
        tickets = [Ticket(job) for job in jobs]
        for ticket in tickets:
            self._waiting.put(ticket)
        try:
            yield tickets
        finally:
            for ticket in tickets:
                ticket.wanted = False

    def _work(self) -> None:
        with torch.inference_mode():
            while not self._stopping:
                self._running = [one for one in self._running if one.ticket.wanted]
                if not self._running or (len(self._running) < BATCH and not self._waiting.empty()):
                    self._admit(self._waiting.get())
                else:
                    self._step()

    def _admit(self, ticket: Ticket | None) -> None:
        if ticket and ticket.wanted:
            with _failing([ticket]):
                memory = self._network.new_memory(self._hear(ticket.job.clip))
                self._running.append(
                    _Running(ticket, Decoding(ticket.job, self.vocabulary), memory)
                )

    def _hear(self, clip: Clip) -> Any:
        """Encodes the clip, once for all the choices that follow one another in the queue."""
        if not self._last_heard or self._last_heard[0] is not clip:
            self._last_heard = clip, self._network.encode(clip.samples)
            self.clips_heard += 1
        return self._last_heard[1]

    def _step(self) -> None:
        batch = self._running
        with _failing([one.ticket for one in batch]):
            rows = self._network.step([o.memory for o in batch], [o.decoding.feed for o in batch])
            for one, logits in zip(batch, rows, strict=True):
                if event := one.decoding.advance(logits):
                    one.ticket.deliver(event)


@contextmanager
def _failing(tickets: list[Ticket]) -> Iterator[None]:
    """Turns a fault of the model into an error for these jobs, and keeps the thread alive."""
    try:
        yield
    except Exception as error:
        for ticket in tickets:
            ticket.deliver(GatewayError(f"The model failed: {error}"))
