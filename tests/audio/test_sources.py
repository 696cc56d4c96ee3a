import asyncio
import gzip
import os

import pytest
from aiohttp import web

from earpiece.audio.sources import Fetcher, read_file
from earpiece.errors import BadRequest, TimedOut, TooLarge, Unreachable, UsageError
from earpiece.settings import Settings
from tests.support.upstream import stream

CLIP = b"the bytes of a clip"
MIB = 2**20


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "data"
    for folder in (root / "set", tmp_path / "data-private"):
        folder.mkdir(parents=True)
    for name in ("a.wav", "set/ü #1.wav", "100%41.wav"):
        (root / name).write_bytes(CLIP)
    (tmp_path / "data-private/secret.wav").write_bytes(b"secret")
    (root / "near.wav").symlink_to("a.wav")
    (root / "out").symlink_to(tmp_path / "data-private")
    (root / "loop").symlink_to("loop")
    (root / "round").symlink_to("loop/../out")
    os.mkfifo(root / "pipe.wav")
    return root


async def refusal(path, root):
    with pytest.raises(BadRequest) as raised:
        await read_file(path, Settings(audio_root=root))
    return raised.value.message


@pytest.mark.parametrize(
    "path",
    [
        *("a.wav", "./set/../a.wav", "{root}/a.wav", "near.wav", "100%41.wav", "set/ü #1.wav"),
        *("file://{root}/a.wav", "FILE://localhost{root}/a.wav", "file:{root}/a.wav"),
        *("file://{root}/set/%C3%BC%20%231.wav", "file://{root}/set/ü #1.wav", "file://a.wav"),
    ],
)
async def test_a_file_under_the_root_is_read(root, path):
    assert await read_file(path.format(root=root), Settings(audio_root=root)) == CLIP


async def test_the_root_may_be_a_link_or_relative(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root.parent / "link").symlink_to(root)
    for path in ("a.wav", f"{root}/a.wav", f"{root.parent}/link/a.wav"):
        assert await read_file(path, Settings(audio_root="link")) == CLIP


@pytest.mark.parametrize(
    "path",
    [
        *("../data-private/{name}.wav", "{root}-private/{name}.wav", "out/{name}.wav"),
        *("file://{root}/%2e%2e/data-private/{name}.wav", "round/{name}.wav"),
    ],
)
async def test_a_path_outside_is_refused_alike_whether_or_not_it_exists(root, path):
    there = await refusal(path.format(root=root, name="secret"), root)
    absent = await refusal(path.format(root=root, name="absent"), root)
    assert "outside `audio_root`" in there
    assert there.replace("secret", "absent") == absent


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("b.wav", "no file 'b.wav'"),
        ("a.wav/b.wav", "no file"),
        ("set", "a folder"),
        ("", "a folder"),
        ("pipe.wav", "not a regular file"),
        ("loop", "cannot be read"),
        ("a.wav\0", "character"),
        ("file://a.wav%00", "character"),
        ("\ud800.wav", "character"),
        pytest.param("UklGR/" * 9000, "of 54000 characters", id="base64"),
    ],
)
async def test_what_is_no_file_is_named(root, path, words):
    assert words in await refusal(path, root)


async def test_with_no_root_the_message_says_how_to_allow_paths(root):
    assert "--audio-root" in await refusal(str(root / "a.wav"), None)


async def test_a_file_past_the_size_limit_is_too_large(root):
    settings = Settings(audio_root=root, max_body_mb=1)
    os.truncate(root / "a.wav", MIB)
    assert len(await read_file("a.wav", settings)) == MIB
    os.truncate(root / "a.wav", MIB + 1)
    with pytest.raises(TooLarge, match="max_body_mb"):
        await read_file("a.wav", settings)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://audio.example/a.wav", True),
        ("HTTP://Audio.Example:8000/a b.wav", True),
        ("https://eu.cdn.example/a.wav", True),
        ("https://store.example:9000/a.wav", True),
        ("http://[::1]:9000/a.wav", True),
        ("https://store.example/a.wav", False),
        ("https://cdn.example/a.wav", False),
        ("https://evilcdn.example/a.wav", False),
        ("https://sub.audio.example/a.wav", False),
        ("https://audio.example.other.example/a.wav", False),
        ("https://audio.example@other.example/a.wav", False),
        ("https://other.example#@audio.example/a.wav", False),
        ("https://other.example\\.cdn.example/a.wav", False),
        ("ftp://audio.example/a.wav", False),
        ("https://audio.example:port/a.wav", False),
        ("https://[/a.wav", False),
        ("", False),
    ],
)
def test_only_listed_hosts_are_allowed(url, allowed):
    hosts = ["Audio.example", "*.cdn.example", "store.example:9000", "[::1]:9000"]
    assert Fetcher(Settings(audio_hosts=hosts)).allows(url) is allowed
    assert not Fetcher(Settings()).allows(url)


@pytest.mark.parametrize("entry", ["*", "audio.example/clips", "audio.example:port", "a*.example"])
def test_a_bad_entry_stops_the_start(entry):
    with pytest.raises(UsageError, match="audio_hosts"):
        Fetcher(Settings(audio_hosts=[entry]))


@pytest.fixture
async def fetch(upstream):
    """Fetches from `upstream`, the only allowed host, which answers with `answer`."""
    host = f"127.0.0.1:{upstream.port}"

    async def fetch(answer, path="/a.wav?signature=secret", **settings):
        upstream.answer = answer
        fetcher = Fetcher(Settings(audio_hosts=[host], max_body_mb=1, **settings))
        try:
            return await fetcher.fetch(f"http://{host}{path}")
        finally:
            await fetcher.close()

    return fetch


def redirect(location):
    return web.Response(status=302, headers={"location": location})


async def test_a_redirect_on_an_allowed_host_is_followed_with_escapes_kept(fetch, upstream):
    def answer(call):
        return redirect("/b%2Fc.wav?s=%2B%7e") if call.path == "/a.wav" else web.Response(body=CLIP)

    assert await fetch(answer, "/a.wav?s=a%2Fb%3D") == CLIP
    paths = [call.request.raw_path for call in upstream.calls]
    assert paths == ["/a.wav?s=a%2Fb%3D", "/b%2Fc.wav?s=%2B%7e"]


async def test_another_host_is_never_called_directly_or_by_redirect(fetch, make_upstream):
    other = make_upstream()
    for location in (other.url, other.url.removeprefix("http:")):
        with pytest.raises(BadRequest, match="redirects to a host that is not in"):
            await fetch(lambda call, location=location: redirect(location))
    with pytest.raises(BadRequest, match="audio_hosts"):
        await Fetcher(Settings()).fetch(other.url)
    assert not other.calls


async def test_a_password_that_cannot_be_sent_is_the_clients_error(fetch, upstream):
    with pytest.raises(BadRequest, match="not valid"):
        await fetch(lambda call: redirect(f"http://a%3Ab:%E2%82%AC@127.0.0.1:{upstream.port}/b"))


async def test_endless_redirects_end(fetch):
    with pytest.raises(BadRequest, match="more than 5 times"):
        await fetch(lambda call: redirect("/again"))


@pytest.mark.parametrize(
    "answer",
    [
        lambda call: web.Response(body=bytes(MIB + 1)),
        lambda call: stream(call, [bytes(MIB // 4)] * 5),
        lambda call: web.Response(
            body=gzip.compress(bytes(8 * MIB)), headers={"content-encoding": "gzip"}
        ),
    ],
    ids=["stated", "chunked", "compressed"],
)
async def test_a_download_past_the_size_limit_is_too_large(fetch, answer):
    with pytest.raises(TooLarge, match="max_body_mb"):
        await fetch(answer)


async def test_a_host_that_trickles_runs_out_of_time(fetch):
    with pytest.raises(TimedOut, match="audio_fetch_seconds"):
        await fetch(lambda call: stream(call, [b"x", 0.02] * 1000), audio_fetch_seconds=0.2)


@pytest.mark.parametrize(
    ("status", "error"), [(404, BadRequest), (206, BadRequest), (503, Unreachable)]
)
async def test_a_refusal_gives_the_status_and_not_the_signature(fetch, status, error):
    with pytest.raises(error, match=str(status)) as raised:
        await fetch(lambda call: web.Response(status=status, body=CLIP))
    assert "secret" not in raised.value.message


async def test_a_download_that_breaks_off_is_not_taken_for_the_clip(fetch):
    async def answer(call):
        reply = web.StreamResponse(headers={"content-length": "1000"})
        await reply.prepare(call.request)
        await reply.write(CLIP)
        await asyncio.sleep(0.02)
        call.request.transport.close()
        return reply

    with pytest.raises(Unreachable, match="connection failed"):
        await fetch(answer)


async def test_a_file_reserves_its_own_size_before_it_is_read(root):
    sizes = []

    async def reserve(size):
        sizes.append(size)

    await read_file("a.wav", Settings(audio_root=root), reserve)
    assert sizes == [len(CLIP)]


async def test_a_file_that_grows_after_it_was_sized_is_not_cut_short(root):
    async def reserve(size):
        (root / "a.wav").write_bytes(CLIP * 2)

    with pytest.raises(BadRequest, match="still being written"):
        await read_file("a.wav", Settings(audio_root=root), reserve)


async def test_a_download_reserves_what_arrives_and_waits_for_memory_off_the_clock(upstream):
    host, sizes = f"127.0.0.1:{upstream.port}", []

    async def reserve(size):
        await asyncio.sleep(0 if sizes else 1.2)
        sizes.append(size)

    upstream.answer = lambda call: stream(call, [bytes(100_000), 0.01] * 3)
    fetcher = Fetcher(Settings(audio_hosts=[host], audio_fetch_seconds=1))
    try:
        assert len(await fetcher.fetch(f"http://{host}/a.wav", reserve)) == 300_000
    finally:
        await fetcher.close()
    assert 300_000 <= sum(sizes) <= 300_000 + 2**16
