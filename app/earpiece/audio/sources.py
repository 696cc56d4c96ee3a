"""Audio that a request only names: files under `audio_root`, URLs on `audio_hosts`."""

import asyncio
import errno
import io
import os
import re
import stat
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from yarl import URL

from earpiece.errors import BadRequest, TimedOut, TooLarge, Unreachable, UsageError
from earpiece.providers.urls import proxy_for
from earpiece.settings import Settings

if TYPE_CHECKING:
    import aiohttp

_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:.]+")
_MAX_PATH = 4096
_MAX_REDIRECTS = 5
_RESERVED_AT_ONCE = 1 << 16
_REDIRECTS = (301, 302, 303, 307, 308)
# Without O_NONBLOCK, opening a FIFO would wait for a writer. Windows has only the last.
_OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY"))


# Waits until that many more bytes may be held in memory.
Reserve = Callable[[int], Awaitable[None]]


async def _unlimited(size: int) -> None:
    pass


async def read_file(path: str, settings: Settings, reserve: Reserve = _unlimited) -> bytes:
    """Reads a path or a `file://` URL. A relative path starts at `audio_root`."""
    if (root := settings.audio_root) is None:
        raise _bad_path(
            "This gateway reads no files. Send the audio as base64, or allow paths by starting it "
            "with `--audio-root DIR` (the setting `audio_root`)."
        )
    path = _local_path(path)
    try:
        _, size = await asyncio.to_thread(_find, path, root)
        _check_size(size, settings)
        await reserve(size)
        return await asyncio.to_thread(_read, path, root, size)
    except (FileNotFoundError, NotADirectoryError):
        raise _bad_path(
            f"There is no file {_shown(path)} under `audio_root`. A relative path starts at that "
            "folder."
        ) from None
    except OSError as error:
        raise _bad_path(f"The path {_shown(path)} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise _bad_path(
            f"The path {_shown(path)} has a character that no file name can have."
        ) from None


def _local_path(path: str) -> str:
    # Not urlsplit: people paste paths after `file://` as they are, with any `#` or `?` in them.
    scheme = re.match(r"file:(//(localhost(?=/))?)?", path, re.IGNORECASE)
    return unquote(path[scheme.end() :], errors="surrogateescape") if scheme else path


def _find(path: str, root: Path) -> tuple[Path, int]:
    """Returns the file's real place, and its size."""
    real = _resolve(root, path)
    if real is None:
        raise _bad_path(
            f"The path {_shown(path)} leads outside `audio_root`. Name a file under that folder, "
            "or send the audio as base64."
        )
    facts = real.stat()
    if not stat.S_ISREG(facts.st_mode):
        kind = "a folder" if stat.S_ISDIR(facts.st_mode) else "not a regular file"
        raise _bad_path(f"The path {_shown(path)} is {kind}. Name an audio file.")
    return real, facts.st_size


def _read(path: str, root: Path, size: int) -> bytes:
    # Check the path again: it may have become a link while the request waited for memory.
    with open(os.open(_find(path, root)[0], _OPEN_FLAGS), "rb") as file:
        data = file.read(size + 1)
    if len(data) != size:
        raise _bad_path(
            f"The file {_shown(path)} is still being written. Send it once it is whole."
        )
    return data


def _shown(path: str) -> str:
    # A very long path is probably base64 audio, which must not be quoted in an error.
    return repr(path) if len(path) <= 255 else f"of {len(path)} characters"


def _resolve(root: Path, path: str) -> Path | None:
    """The file's place with all links followed, or None if that is outside the root."""
    if len(path) > _MAX_PATH:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    real_root = Path(os.path.realpath(root))
    # Resolve `..` without touching the disk, so that errors reveal nothing outside the root.
    named = Path(os.path.abspath(root / path))
    if not (named.is_relative_to(os.path.abspath(root)) or named.is_relative_to(real_root)):
        return None
    real = Path(os.path.realpath(named))
    # realpath stops at a loop of links, so check that the result has no links left.
    settled = real == Path(os.path.realpath(real))
    return real if settled and real.is_relative_to(real_root) else None


def _bad_path(message: str) -> BadRequest:
    return BadRequest(message, code="invalid_audio_path")


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_mb * 2**20:
        raise TooLarge(
            f"The audio file is larger than {settings.max_body_mb:g} MiB. Send it compressed or in "
            "pieces, or raise `max_body_mb`."
        )


class Fetcher:
    """Downloads audio, from `audio_hosts` only. `any_host` is for a command's own user."""

    def __init__(self, settings: Settings, *, any_host: bool = False) -> None:
        self._settings, self._any_host = settings, any_host
        self._hosts = [_host_and_port(entry) for entry in settings.audio_hosts]
        self._session: aiohttp.ClientSession | None = None
        if self._hosts:  # it takes a tenth of a second: spent at the start, and only if it is used
            import_module("aiohttp")

    def allows(self, url: str) -> bool:
        return self._allowed(url) is not None

    async def fetch(self, url: str, reserve: Reserve = _unlimited) -> bytes:
        """No error repeats the URL's path or query, which may hold a signature."""
        target = self._allowed(url)
        if target is None:
            raise _bad_url("The audio's URL is not on a host in `audio_hosts`.")
        import aiohttp

        seconds = self._settings.audio_fetch_seconds
        timeout, now = asyncio.timeout(seconds), asyncio.get_running_loop().time

        async def reserve_untimed(size: int) -> None:
            """A wait for memory is no fault of the host's, so the clock stops for it."""
            left = (timeout.when() or 0) - now()
            timeout.reschedule(None)
            await reserve(size)
            timeout.reschedule(now() + left)

        try:
            async with timeout:
                return await self._follow(target, reserve_untimed)
        except TimeoutError:
            raise TimedOut(
                f"The audio from {target.host} did not arrive within {seconds:g} s. Try again, or "
                "raise `audio_fetch_seconds`.",
                code="audio_fetch_timeout",
            ) from None
        except aiohttp.ClientError as error:
            raise _failed(target, f"the connection failed ({type(error).__name__})") from None
        except ValueError:
            raise _bad_url(
                "The audio's URL has a host, user or password that is not valid."
            ) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _allowed(self, url: str, base: URL | None = None) -> URL | None:
        """The check and the fetch share one parsed URL, so they cannot differ about its host."""
        try:
            # A signed URL must keep its escapes as they are.
            parsed = URL(url, encoded=bool(re.fullmatch(r"[!-~]*", url)))
            parsed = base.join(parsed) if base else parsed
            host, port = (parsed.raw_host or "").lower(), parsed.port
        except ValueError:
            return None
        if parsed.scheme not in ("http", "https") or not _HOST.fullmatch(host):
            return None
        for name, only_port in self._hosts:
            named = host.endswith(name[1:]) if name.startswith("*.") else host == name
            if named and only_port in (None, port):
                return parsed
        return parsed if self._any_host else None

    async def _follow(self, url: URL, reserve: Reserve) -> bytes:
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
            )
        for _ in range(_MAX_REDIRECTS + 1):
            proxy = proxy_for(str(url))
            async with self._session.get(url, allow_redirects=False, proxy=proxy) as reply:
                if reply.status not in _REDIRECTS or "location" not in reply.headers:
                    return await self._body(url, reply, reserve)
                target = self._allowed(reply.headers["location"], url)
            if target is None:
                raise _bad_url(f"{url.host} redirects to a host that is not in `audio_hosts`.")
            url = target
        raise _bad_url(f"The audio's URL redirects more than {_MAX_REDIRECTS} times.")

    async def _body(self, url: URL, reply: "aiohttp.ClientResponse", reserve: Reserve) -> bytes:
        if reply.status >= 500 or reply.status == 429:
            raise _failed(url, f"it answered {reply.status}")
        if reply.status != 200:
            raise _bad_url(f"{url.host} answered {reply.status} for the audio. Check its URL.")
        _check_size(reply.content_length or 0, self._settings)
        body, reserved = io.BytesIO(), 0
        async for piece in reply.content.iter_any():
            body.write(piece)
            _check_size(body.tell(), self._settings)
            if (more := body.tell() - reserved) > 0:
                reserved += max(more, _RESERVED_AT_ONCE)
                await reserve(max(more, _RESERVED_AT_ONCE))
        return body.getvalue()


def _host_and_port(entry: str) -> tuple[str, int | None]:
    """Reads an entry of `audio_hosts`."""
    try:
        url = URL(entry if "://" in entry else f"http://{entry}")
        host, port = (url.raw_host or "").lower(), url.explicit_port
    except ValueError:
        host, port = "", None
    if not _HOST.fullmatch(host.removeprefix("*.")) or url.path != "/":
        raise UsageError(f"audio_hosts: '{entry}' is not a `host`, `host:port` or `*.domain`.")
    return host, port


def _bad_url(message: str) -> BadRequest:
    return BadRequest(message, code="invalid_audio_url")


def _failed(url: URL, why: str) -> Unreachable:
    message = f"The audio could not be fetched from {url.host}: {why}."
    return Unreachable(message, code="audio_fetch_failed")
