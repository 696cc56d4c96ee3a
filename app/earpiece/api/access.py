"""Who may use the gateway: clients with a key, and no other site's page."""

import hashlib
import hmac
from collections.abc import Mapping
from functools import lru_cache

from starlette.types import Scope

from earpiece.api.connection.protocol import connection_of, too_many_connections
from earpiece.errors import Forbidden, Unauthorized
from earpiece.proxy.exchange import Identity
from earpiece.settings import ApiKey, Settings
from earpiece.settings.load import require_variable
from earpiece.wire.origins import check_origin

_PROBES = ("/health", "/healthz", "/readyz")
_MONITORING = (*_PROBES, "/metrics")  # answered past `max_connections` too
_NO_KEY_NEEDED = (*_PROBES, "/", "/ui")  # and the page's files, which hold no data
# For the routes that are not proxied. Going by the method leaves no new route unguarded.
_RIGHTS = {"GET": "read", "HEAD": "read", "DELETE": "delete"}


class Access:
    """Checks a request's key, that key's rights, and its origin."""

    def __init__(self, settings: Settings) -> None:
        self._keys = [(_digest(_text(key, i)), key) for i, key in enumerate(settings.api_keys)]
        self.origins = [origin.rstrip("/").lower() for origin in settings.cors_origins]
        self._holder_of = lru_cache(maxsize=256)(self._find_holder)  # a refusal is not remembered

    def admit(
        self, scope: Scope, headers: Mapping[str, str], *, proxied: bool, forwarded: bool = False
    ) -> Identity:
        """Says who sent a request. Raises 401 for a missing key, 403 for a missing right or a
        foreign origin, and 429 on a connection past the cap."""
        self.check_source(scope, headers)
        method, path = scope["method"], scope["path"]
        if forwarded:
            return self.identify(presented_keys(headers), "control")
        if not proxied and (path in _NO_KEY_NEEDED or path.startswith("/ui/")):
            return Identity()
        right = "send" if proxied else _RIGHTS.get(method, "send")
        return self.identify(presented_keys(headers), right)

    def check_source(self, scope: Scope, headers: Mapping[str, str]) -> None:
        """Makes the checks that do not depend on a key."""
        connection = connection_of(scope)
        if connection and connection.is_excess and scope["path"] not in _MONITORING:
            raise too_many_connections()
        check_origin(headers, self.origins, has_keys=bool(self._keys))

    def identify(self, presented: list[str], right: str) -> Identity:
        if not self._keys:
            return Identity(presented[0] if presented else None)
        return self._holder_of(right, *presented)

    def _find_holder(self, right: str, *presented: str) -> Identity:
        for text in presented:
            given = _digest(text)
            # Every key is compared, in full, so the time tells nothing.
            if found := [key for digest, key in self._keys if hmac.compare_digest(digest, given)]:
                if right not in found[0].can:
                    raise Forbidden(
                        f"This key lacks the right '{right}'. Use another key, or add '{right}' "
                        "to this one's `can` in api_keys.",
                        code="missing_right",
                    )
                return Identity(text, found[0].name, found[0].requests_per_minute, given.hex())
        fault = "The key is not one of this gateway's api_keys" if presented else "A key is needed"
        raise Unauthorized(f"{fault}. Send it as 'Authorization: Bearer KEY' or 'api-key: KEY'.")


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    return [key for key in (bearer, headers.get("api-key")) if key and key.isprintable()]


def _text(key: ApiKey, index: int) -> str:
    if key.key_env:
        return require_variable(key.key_env, f"api_keys.{index}.key_env")
    return key.key.get_secret_value().strip() if key.key else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
