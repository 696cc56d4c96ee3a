"""A real `earpiece local-model` process on loopback."""

import subprocess
import sys
import tempfile
from contextlib import suppress

import httpx

from tests.support.gateway import (
    clean_environment,
    free_port,
    http_client,
    listens,
    sdk_client,
    wait_for,
)


class LocalModel:
    def __init__(self, model="openai/whisper-tiny"):
        self.model, self.port = model, free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.http = http_client(self.url.removesuffix("/v1"))
        self.process = self._log = None

    def start(self):
        command = ["earpiece", "local-model", "--model", self.model, "--port", str(self.port)]
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  (closed by stop)
        self.process = subprocess.Popen(
            [sys.executable, "-m", *command],
            env=clean_environment(),
            stdout=self._log,
            stderr=self._log,
        )
        try:
            wait_for(self._answers, 550, "the local model to start")
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.http.close()
        self._log.close()

    def _answers(self):
        assert self.process.poll() is None, f"the local model exited:\n{self.log}"
        with suppress(httpx.TransportError):
            return listens(self.port) and self.health()

    def health(self):
        return self.http.get("/health").json()

    @property
    def log(self):
        with open(self._log.name) as log:
            return log.read()

    def sdk(self):
        return sdk_client(self.url, "none")
