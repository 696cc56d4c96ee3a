"""A real `earpiece serve` process on loopback."""

import errno
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import deque
from contextlib import suppress

import httpx
import openai
import yaml

PORTS = range(22_000, 32_000)  # below those that the system hands out by itself
_claims = deque()
_random = random.SystemRandom()  # tests seed the common one


def free_port():
    """A TCP port that no other test takes, in this process or another, before its server listens.

    The claim is a UDP socket on the same number. A process keeps its latest hundred.
    """
    while True:
        address = ("127.0.0.1", _random.choice(PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
            continue
        _claims.append(claim)
        if len(_claims) > 100:
            _claims.popleft().close()
        return address[1]


def http_client(url="", **options):
    """For plain HTTP. By default httpx would load the trusted certificates, at 70 ms a client."""
    return httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False, **options)


def sdk_client(url, api_key, **options):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    options = {"max_retries": 0, "http_client": http, **options}
    return openai.OpenAI(base_url=url, api_key=api_key, **options)


def wait_for(condition, seconds=30, what="the condition"):
    """Returns the first true value of `condition()`. The longer it waits, the less it asks."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.02 + waited / 20, 0.25))
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clean_environment(**added):
    """This environment, less whatever could point a gateway at a real provider."""
    risky = ("EARPIECE_", "OTEL_", "AZURE_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(risky) and "API_KEY" not in k}
    return {**kept, **added}


class Gateway:
    """`settings` become its YAML file. It can be stopped and started on the same port and data."""

    def __init__(self, folder, *, flags=(), env=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.flags, self.env = folder, list(flags), env or {}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = folder / "earpiece.yaml"
        settings = {"data_dir": folder / "data", "port": self.port, **settings}
        self.config.write_text(yaml.safe_dump(json.loads(json.dumps(settings, default=str))))
        self.http = http_client(self.url)
        self.process = None
        self.run = "default"  # where `sdk` sends, and `records` and `stats` look

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def start(self):
        command = [sys.executable, "-m", "earpiece", "serve", "--config", self.config, *self.flags]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=clean_environment(**self.env),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(self._answers, 60, "the gateway to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, f"the gateway exited:\n{self.log}"
        with suppress(httpx.TransportError):
            return listens(self.port) and self.http.get("/healthz").is_success

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """`kill -9` for the gateway and all its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def in_new_run(self):
        """Gives the next test's requests a run of their own."""
        self.run = self.http.headers["x-earpiece-run"] = uuid.uuid4().hex
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def sdk(self, api_key="client-key", path="/v1", **options):
        labels = {} if self.run == "default" else {"x-earpiece-run": self.run}
        return sdk_client(self.url + path, api_key, **{"default_headers": labels, **options})

    def chat(self, content="Hello", *, headers=None, **fields):
        body = {"model": "m", "messages": [{"role": "user", "content": content}], **fields}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def records(self, run=None):
        reply = self.http.get("/records", params={"run": run or self.run})
        if reply.status_code == 404:
            return []
        return [json.loads(line) for line in reply.raise_for_status().content.splitlines()]

    def stats(self, run=None, **params):
        params["run"] = run or self.run
        return self.http.get("/stats", params=params).raise_for_status().json()
