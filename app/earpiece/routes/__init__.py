"""The table of proxied routes: every `Route` that a module of this package defines.

It feeds the URL paths, OpenAPI and the providers' schema.
"""

from importlib import import_module
from pkgutil import iter_modules

from earpiece.routes.base import Route

__all__ = ["PROVIDER_ROUTES", "ROUTES", "Route"]

ROUTES = {
    route.name: route
    for module in iter_modules(__path__)
    for route in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(route, Route)
}
# The routes that a provider's entry has rules for. The gateway answers the others itself.
PROVIDER_ROUTES = [r.name for r in ROUTES.values() if not (r.dry_run_of or r.asks_every_upstream)]
