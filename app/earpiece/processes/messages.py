"""The format of a message: two lengths, a typed value, and a payload of raw bytes.

Requests are pickled. Replies are MessagePack, checked against their type, because a child may have
read a hostile file and the gateway must not unpickle what it sends.
"""

import struct

import msgspec

from earpiece import errors

LENGTHS = struct.Struct("<IQ")  # of the encoded value, and of the payload
BLOCK_BYTES = 1 << 18  # the most that is moved in one step, so that the event loop stays free


class Failure(msgspec.Struct, tag=True):
    """A reply that carries a `GatewayError` from the child to the gateway."""

    kind: str
    message: str
    param: str | None
    code: str | int | None
    retry_after: float | None

    @classmethod
    def of(cls, error: errors.GatewayError) -> "Failure":
        return cls(type(error).__name__, error.message, error.param, error.code, error.retry_after)

    def error(self) -> errors.GatewayError:
        kinds = errors.BadRequest.__subclasses__() + errors.GatewayError.__subclasses__()
        kind = next((one for one in kinds if one.__name__ == self.kind), errors.GatewayError)
        error = kind(self.message, param=self.param, retry_after=self.retry_after)
        error.code = self.code
        return error
