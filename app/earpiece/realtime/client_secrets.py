"""Client secrets: short-lived keys for browsers. Each holds what it stands for, sealed.

Nothing is stored for a secret, so any worker that has the sealing key can open it.
"""

import asyncio
import hashlib
import hmac
import os
import tempfile
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from pathlib import Path

import msgspec

from earpiece.errors import TooLarge, Unauthorized, Unavailable
from earpiece.settings import Settings
from earpiece.wire.body import Json

PREFIX = "ek_earpiece_"

_KEY_FILE = "client-secret.key"
_TAG_BYTES = 32
_MAX_CHARACTERS = 7000  # it travels in a header, whose line may have 8 KiB


class Grant(msgspec.Struct, array_like=True):
    """What a secret stands for."""

    expires_at: int
    key: str | None  # that made it. It is checked again at each use, so it can be revoked.
    session: Json  # the first `session.update`


class ClientSecrets:
    """Seals a grant in the SIV way: its HMAC both proves it and seeds the stream that hides it."""

    def __init__(self, settings: Settings) -> None:
        self._folder, given = settings.data_dir, settings.client_secret_key
        self._key = given.get_secret_value().encode() if given else None

    async def seal(self, grant: Grant) -> str:
        key, plain = await self._sealing_key(), msgspec.json.encode(grant)
        tag = _tag(key, plain)
        secret = PREFIX + urlsafe_b64encode(tag + _mask(key, tag, plain)).decode().rstrip("=")
        if len(secret) > _MAX_CHARACTERS:
            raise TooLarge(
                "A client secret holds about 5,000 bytes of settings. Shorten the prompt, or send "
                "it in session.update.",
                param="session",
            )
        return secret

    async def open(self, secret: str) -> Grant:
        key, sealed = await self._sealing_key(), b""
        with suppress(ValueError):
            sealed = urlsafe_b64decode(secret.removeprefix(PREFIX) + "==")
        tag = sealed[:_TAG_BYTES]
        plain = _mask(key, tag, sealed[_TAG_BYTES:])
        if not hmac.compare_digest(tag, _tag(key, plain)):
            raise Unauthorized(
                "This gateway did not make that client secret. If another replica did, give all "
                "of them the same client_secret_key."
            )
        grant = msgspec.json.decode(plain, type=Grant)
        if time.time() >= grant.expires_at:
            raise Unauthorized("The client secret has expired. Get a new one.")
        return grant

    async def _sealing_key(self) -> bytes:
        try:
            self._key = self._key or await asyncio.to_thread(_stored_key, self._folder)
        except OSError as error:
            raise Unavailable(
                f"The key for client secrets cannot be kept in data_dir: {error.strerror}. Set "
                "client_secret_key."
            ) from None
        return self._key


def _stored_key(folder: Path) -> bytes:
    """A link appears whole or not at all, so workers that race all read the same key."""
    path = folder / _KEY_FILE
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=folder) as draft, suppress(FileExistsError):
            draft.write(os.urandom(32))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_bytes()


def _tag(key: bytes, plain: bytes) -> bytes:
    return hmac.digest(key, b"tag:" + plain, "sha256")


def _mask(key: bytes, tag: bytes, text: bytes) -> bytes:
    stream = hashlib.shake_256(hmac.digest(key, b"mask:" + tag, "sha256")).digest(len(text))
    return bytes(a ^ b for a, b in zip(text, stream, strict=True))
