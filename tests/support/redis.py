"""Real `redis-server` processes on loopback: alone, behind Sentinels, or as a Cluster."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.gateway import free_port, wait_for
from tests.support.shared import ROOT, missing


def redis_program():
    places = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".tools" / "bin")])
    return shutil.which("redis-server", path=places) or missing(
        "no redis-server on PATH or in .tools/bin; "
        "install it with `apt-get install redis-server` or `brew install redis`"
    )


class RedisServer:
    """It saves only on `save()`, so a restart finds it empty or as it was then.

    `config` is further lines of redis.conf. `tls` is a certificate's and its key's files.
    """

    def __init__(self, folder, *config, port=None, password=None, tls=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.process = folder, port or free_port(), None
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.host}"
        self.flags = []
        lines = ["bind 127.0.0.1", 'save ""', f"port {0 if tls else self.port}"]
        options = {"password": password}
        if password:
            lines.append(f'requirepass "{password}"')
        if tls:
            lines += [f"tls-port {self.port}", f'tls-cert-file "{tls[0]}"']
            lines += [f'tls-key-file "{tls[1]}"', f'tls-ca-cert-file "{tls[0]}"']
            options |= {"ssl": True, "ssl_ca_certs": tls[0], "ssl_certfile": tls[0]}
            options |= {"ssl_keyfile": tls[1]}
        (folder / "redis.conf").write_text("\n".join([*lines, *config, ""]))
        self.client = redis.Redis(
            "127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0), **options
        )

    def start(self):
        command = [redis_program(), self.folder / "redis.conf", *self.flags]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_for(self._answers, what="Redis to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def entries(self, run="default"):
        """How many records and scores a run's stream holds, doubles included."""
        batches = self.client.xrange(f"earpiece:v1:{{{run}}}:entries")
        return sum(len(fields[b"lines"].split(b"\n")) for _, fields in batches)

    def save(self):
        self.client.save()

    def stop(self):
        """Shuts down in good order: a restart finds all that it held."""
        if self.process and self.process.poll() is None:
            self.resume()
            with suppress(redis.RedisError):
                self.save()
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.close()

    def pause(self):
        """It still accepts connections, and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Sentinels:
    """A primary, its replica, and a Sentinel that has a password of its own."""

    def __init__(self, folder):
        common = ["masterauth data-secret", "repl-diskless-sync-delay 0"]
        self.primary = RedisServer(folder / "primary", *common, password="data-secret")
        follow = f"replicaof 127.0.0.1 {self.primary.port}"
        self.replica = RedisServer(folder / "replica", *common, follow, password="data-secret")
        self.sentinel = RedisServer(
            folder / "sentinel",
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1",
            "sentinel auth-pass main data-secret",
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 2000",
            password="watch-secret",
        )
        self.sentinel.flags = ["--sentinel"]
        self.url = (
            f"redis+sentinel://:data-secret@127.0.0.1:{free_port()},{self.sentinel.host}/main/1"
            "?sentinel_password=watch-secret"
        )

    def start(self):
        self.primary.start()
        self.replica.start()
        wait_for(lambda: self.replica.client.info()["master_link_status"] == "up")
        self.sentinel.start()
        wait_for(
            lambda: any(
                one["master-link-status"] == "ok"
                for one in self.sentinel.client.sentinel_slaves("main")
            )
        )
        return self

    def kill(self):
        for server in (self.sentinel, self.primary, self.replica):
            server.kill()


def _cluster_port():
    """A node also listens 10,000 above its port."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", free_port() - 10_000)) as probe:
            return probe.getsockname()[1]


class Cluster:
    """Three primaries, each with a third of the slots."""

    def __init__(self, folder):
        self.nodes = [
            RedisServer(folder / f"node-{index}", "cluster-enabled yes", port=_cluster_port())
            for index in range(3)
        ]
        self.url = "redis+cluster://" + ",".join(node.host for node in self.nodes)

    def start(self):
        for index, node in enumerate(self.nodes):
            command = node.start().client.execute_command
            command("CLUSTER", "ADDSLOTS", *range(16384)[index * 5462 : (index + 1) * 5462])
            command("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port)
        wait_for(self.is_whole, what="the Cluster to form")
        return self

    def is_whole(self):
        return all(node.client.cluster("info")["cluster_state"] == "ok" for node in self.nodes)

    def kill(self):
        for node in self.nodes:
            node.kill()
