"""From the model that a client names to an upstream, a model there, and the settings that hold."""

import weakref
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from earpiece.errors import NotFound, UsageError
from earpiece.providers.model import Rules
from earpiece.routes import Route
from earpiece.settings import AudioPolicy, ModelSettings, Settings
from earpiece.upstream.address import resolve_addresses
from earpiece.upstream.http import Connections
from earpiece.upstream.upstream import Upstream

UNNAMED = "default"  # stands for the model in records when a request names none, as vLLM allows


@dataclass(frozen=True, slots=True)
class Target:
    """A model at an upstream, which a request can be sent to."""

    label: str  # the client's name for the model
    upstream: Upstream
    name: str | None  # the upstream's name for it
    settings: ModelSettings  # with what it inherits from its upstream and from the top

    def rules(self, route: Route) -> Rules | None:
        """None if its provider has no such route."""
        upstream = self.upstream
        return upstream.provider.rules(route.name, self.name or "", upstream.address.bases[0])


class Router:
    """Holds the upstreams, and finds the targets for a model's name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        addresses, default = resolve_addresses(settings)
        self.upstreams = {name: Upstream(a, settings.workers) for name, a in addresses.items()}
        self.default = self.upstreams[default] if default else None
        # Clients choose the model's name, so the cache is bounded.
        self.route = lru_cache(maxsize=1024)(self._route)
        self.aliases = {alias: self._check_alias(alias) for alias in settings.models}
        self.keys = [key for one in addresses.values() for key in one.keys_sent_for(None)]
        self.private_texts = [text for one in addresses.values() for text in one.private_texts]
        self._replaced: dict[Connections, weakref.ref[Upstream]] = {}

    def take_over(self, old: "Router") -> None:
        """Follows `old` after a reload. The requests that have begun go on using that one."""
        self._replaced = old._replaced
        for name, upstream in old.upstreams.items():
            self._replaced[upstream.connections] = weakref.ref(upstream)
            if name in self.upstreams:
                self.upstreams[name].take_over(upstream)

    async def close_unused(self) -> None:
        """Closes the connections of replaced upstreams that no request can call any more."""
        for connections in [one for one, user in self._replaced.items() if user() is None]:
            del self._replaced[connections]
            await connections.close()

    async def close(self) -> None:
        for connections in list(self._replaced):
            await connections.close()
        for upstream in self.upstreams.values():
            await upstream.close()

    def _route(self, model: str | None) -> tuple[Target, ...]:
        """The model's target, and then its fallbacks."""
        first = self._target(model)
        return first, *map(self._target, first.settings.fallbacks)

    def _target(self, model: str | None) -> Target:
        alias = self._settings.models.get(model or "", ModelSettings())
        name = alias.name or model
        prefix, colon, rest = (name or "").partition(":")
        if alias.upstream:
            upstream = self.upstreams[alias.upstream]
        elif colon and rest and prefix in self.upstreams:
            upstream, name = self.upstreams[prefix], rest
        elif self.default:
            upstream = self.default
        else:
            raise NotFound(
                f"No upstream is known for the model '{model}'. Name an alias, or write "
                f"upstream:model with one of {', '.join(self.upstreams)}, or set default_upstream.",
                param="model",
                code="model_not_found",
            )
        inherited = _nearest(alias, upstream.settings, self._settings)
        return Target(model or UNNAMED, upstream, name, alias.model_copy(update=inherited))

    def _check_alias(self, alias: str) -> Target:
        try:
            target, name = self.route(alias)[0], self._settings.models[alias].transcriber
            if name and self.route(name)[0].settings.transcriber:
                raise UsageError(
                    f"models.{alias}: its transcriber '{name}' has a transcriber too. "
                    "Name a model that hears."
                )
            return target
        except NotFound as error:
            raise UsageError(f"models.{alias}: {error.message}") from None


def _nearest(*levels: AudioPolicy) -> dict[str, Any]:
    return {
        name: next((value for level in levels if (value := getattr(level, name)) is not None), None)
        for name in AudioPolicy.model_fields
    }
