"""Gives a route that is not proxied its request's share of the memory."""

from typing import Annotated

from fastapi import Depends, Request

from earpiece.api.connection.protocol import LEASE
from earpiece.proxy.budget import Lease


async def _lease(request: Request) -> Lease:
    lease: Lease = request.scope[LEASE]
    return lease


RequestLease = Annotated[Lease, Depends(_lease)]
