"""Earpiece inside another program, and on top of its libraries' public interfaces."""

import ast
import json
import subprocess
import sys

import httpx
import pytest

from tests.support.chat import user
from tests.support.gateway import clean_environment, free_port, wait_for
from tests.support.shared import ROOT

SOURCE = ROOT / "app" / "earpiece"

CHANGES_TO_GLOBAL_STATE = """
import asyncio, csv, decimal, gc, importlib, json, locale, logging, mimetypes, multiprocessing
import os, pathlib, resource, signal, socket, sys, threading, time, warnings

source = pathlib.Path(sys.argv[1])
paths = [p.relative_to(source.parent).with_suffix("") for p in sorted(source.rglob("*.py"))]
# The local model runs only as a command, and importing torch takes seconds.
paths = [p for p in paths if "local_model" not in p.parts[:-1] and p.name != "__main__"]
libraries = {}
exec(sys.argv[2], libraries)  # what they do to the process as they load is not ours to judge


def state():
    loggers = {n: one for n, one in logging.root.manager.loggerDict.items() if "earpiece" in n}
    return {
        "log handlers": [logging.root.handlers, logging.root.level, logging.getLoggerClass()],
        "our loggers": [
            name for name, one in loggers.items()
            if getattr(one, "level", 0) or getattr(one, "handlers", 0)
        ],
        "gc": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "csv": [csv.field_size_limit(), csv.list_dialects()],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "environment": dict(os.environ),
        "warnings": warnings.filters,
        "threads": threading.enumerate(),
        "interpreter": [sys.path, sys.getrecursionlimit(), sys.getswitchinterval(), sys.excepthook],
        "process": [os.getcwd(), os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE)],
        "defaults": [locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout()],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "event loop policy": type(asyncio.get_event_loop_policy()),
    }


def note(stage):
    now = {name: repr(value) for name, value in state().items()}
    changes.update({f"{stage}: {n}": [before[n], now[n]] for n in now if now[n] != before[n]})


changes, before = {}, {name: repr(value) for name, value in state().items()}
for path in paths:
    importlib.import_module(".".join(path.parts).removesuffix(".__init__"))
note("import")

from earpiece import server
from earpiece.settings import Settings

server.tune_heap = lambda: changes.update(malloc="tuned")  # glibc cannot be asked
app = server.create_app(Settings())
note("create_app")


async def live():
    events, replies = iter(["lifespan.startup", "lifespan.shutdown"]), []

    async def receive():
        return {"type": next(events)}

    async def send(message):
        replies.append(message["type"])

    await app({"type": "lifespan", "state": {}}, receive, send)
    assert replies == ["lifespan.startup.complete", "lifespan.shutdown.complete"], replies


asyncio.run(live())
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join(5)
note("lifespan")
print(json.dumps(changes))
"""

ON_PLAIN_UVICORN = """
import logging, sys, uvicorn
from earpiece.server import create_app
from earpiece.settings import Settings

logging.basicConfig(level=logging.INFO, format="host: %(message)s", filename="log")
uvicorn.run(create_app(Settings(upstream=sys.argv[1])), port=int(sys.argv[2]))
"""


def modules():
    return {path: ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def imported_names(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_importing_and_running_the_app_changes_nothing_global(tmp_path):
    imports = {
        ast.unparse(node)
        for path, tree in modules().items()
        for node in tree.body
        if path.parent.name != "local_model"
        and any(not name.startswith(("earpiece", "__future__")) for name in imported_names(node))
    }
    command = [sys.executable, "-c", CHANGES_TO_GLOBAL_STATE, SOURCE, "\n".join(sorted(imports))]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {}


def test_the_app_runs_on_plain_uvicorn_and_logs_through_its_host(tmp_path, backend):
    port = free_port()
    command = [sys.executable, "-c", ON_PLAIN_UVICORN, backend.url, str(port)]
    transport = httpx.HTTPTransport(retries=8)
    with (
        subprocess.Popen(command, cwd=tmp_path, env=clean_environment()) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=60) as http,
    ):
        try:
            for fields in ({"messages": user("x" * 500_000)}, {"messages": user(), "stream": True}):
                reply = http.post("/v1/chat/completions", json={"model": "m", **fields})
                assert reply.status_code == 200
            assert reply.text.endswith("data: [DONE]\n\n")
            assert http.get("/stats").json()["requests"]["ok"] == 2
            assert wait_for(lambda: (tmp_path / "log").read_text().count("host: request {") == 2)
        finally:
            process.terminate()


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(tree):
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    libraries = {}  # by the name under which the module has imported a part of one
    for node in ast.walk(tree):
        for index, name in enumerate(imported_names(node)):
            if (library := name.split(".")[0]) in ("uvicorn", "aiohttp", "av"):
                yield from filter(is_private, name.split("."))
                alias = node.names[index]
                libraries[alias.asname or alias.name.split(".")[0]] = (library, ast.unparse(node))
    for kind in classes:
        yield from inherited_private_names(kind, libraries)
    yield from foreign_private_names(tree, set().union(*map(names_set_on_self, classes)))


def inherited_private_names(kind, libraries):
    """None of uvicorn's classes is meant to be extended, so such a base counts too."""
    for base in map(ast.unparse, kind.bases):
        library, statement = libraries.get(base.split(".")[0], (None, None))
        if library == "uvicorn":
            yield base
        elif library:
            exec(statement, scope := {})
            parent = eval(base, scope)
            theirs = set(dir(parent))
            for ancestor in parent.__mro__:  # with what their constructors set
                code = getattr(ancestor.__init__, "__code__", None)
                theirs.update(code.co_names if code else ())
            yield from filter(is_private, theirs & names_in(kind))


def foreign_private_names(tree, own):
    own |= {"_asdict", "_fields", "_make", "_replace", "_exit"}  # public, in the standard library
    # argparse has no public name for a group's type, nor sacreBLEU (pinned) for a text's counts.
    own |= {"_ArgumentGroup", "_extract_corpus_statistics"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
            if ast.unparse(node.value) not in ("self", "cls"):
                yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr"):
            yield from filter(is_private, [str(getattr(node.args[1], "value", ""))])


def names_in(kind):
    return {getattr(n, field, None) for n in ast.walk(kind) for field in ("id", "attr", "name")}


def names_set_on_self(kind):
    fields = [node.target for node in kind.body if isinstance(node, ast.AnnAssign)]
    return {
        *(ast.unparse(field) for field in fields),
        *(
            node.name
            for node in kind.body
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        ),
        *(
            node.attr
            for node in ast.walk(kind)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
        ),
    }


def test_the_source_uses_no_private_name_of_uvicorn_aiohttp_or_pyav():
    found = {str(path.relative_to(SOURCE)): [*private_uses(t)] for path, t in modules().items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from uvicorn._types import Scope", "_types"),
        ("import av._core", "_core"),
        ("import uvicorn\nclass Ours(uvicorn.Server): ...", "uvicorn.Server"),
        ("import aiohttp\nclass Ours(aiohttp.Payload):\n _autoclose = True", "_autoclose"),
        ("from aiohttp import Payload\nclass Ours(Payload):\n def f(self): self._value", "_value"),
        ("def f(response): return response._body", "_body"),
        ("def f(response): return getattr(response, '_body')", "_body"),
    ],
)
def test_each_way_to_use_a_private_name_is_found(source, name):
    assert list(private_uses(ast.parse(source))) == [name]
