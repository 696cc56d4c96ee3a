"""What the kernel knows of a client's socket, and asyncio does not tell."""

import asyncio
import select
import socket
import sys

_PROBE_SECONDS = 10


def has_hung_up(transport: asyncio.Transport) -> bool:
    """Has the peer closed a socket that is not being read? Only Linux tells a polite close."""
    if transport.is_closing() or sys.platform == "win32":
        return transport.is_closing()
    poller = select.poll()
    poller.register(transport.get_extra_info("socket").fileno(), getattr(select, "POLLRDHUP", 0))
    return bool(poller.poll(0))


def probe_when_idle(transport: asyncio.Transport) -> None:
    """A peer's close can be stuck behind the bytes that we do not read. TCP's probes find it."""
    connection = transport.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_SECONDS)


def unsent_bytes(transport: asyncio.Transport) -> int:
    """The kernel's share matters: it takes more only once a megabyte or so has left it."""
    in_kernel = 0
    if sys.platform == "linux":
        import fcntl
        import termios

        size = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
        in_kernel = int.from_bytes(size, sys.byteorder)
    return transport.get_write_buffer_size() + in_kernel
