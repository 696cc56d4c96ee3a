"""Each view in an ordinary Firefox, which is driven over WebDriver BiDi."""

import asyncio
import shutil
import subprocess

import aiohttp
import pytest

from tests.support.gateway import free_port

SHOWN = {
    "view=summary": "#lengths .mark",
    "view=differences": "#differing a",
    "view=samples": "#rows a",
    "view=sample&task=hill&model=exact&other=rough": ".wave path",
}
HEIGHT_OF = """new Promise(function look(done) {
  const found = document.querySelector("%s");
  found ? done(found.getBoundingClientRect().height) : setTimeout(look, 100, done);
})"""


@pytest.fixture
async def firefox(tmp_path):
    """Returns a function that sends a command, and gives its result."""
    if not (program := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("no Firefox")
    (tmp_path / "user.js").write_text('user_pref("network.dns.disabled", true);')
    port = free_port()
    words = [program, "--headless", "--profile", tmp_path, f"--remote-debugging-port={port}"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("BiDi listening" in line for line in process.stderr)
            async with (
                aiohttp.ClientSession() as http,
                http.ws_connect(f"ws://127.0.0.1:{port}/session") as socket,
            ):

                async def send(method, **params):
                    await socket.send_json({"id": 1, "method": method, "params": params})
                    return (await asyncio.wait_for(socket.receive_json(), 120))["result"]

                await send("session.new", capabilities={})
                yield send
        finally:
            process.terminate()


async def test_each_view_is_drawn(site, firefox):
    for view, last in SHOWN.items():
        tab = await firefox("browsingContext.create", type="tab")
        url = f"{site.url}/ui#run=asr&{view}"
        await firefox("browsingContext.navigate", url=url, wait="complete", **tab)
        script = HEIGHT_OF % last
        found = await firefox("script.evaluate", expression=script, target=tab, awaitPromise=True)
        assert found["result"]["value"] > 0, view
