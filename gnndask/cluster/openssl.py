"""Keeps one broken TLS connection from closing the other connections of its process.

OpenSSL has one queue of errors for each thread. Recent versions put the EPIPE of a broken
connection there, and Python raises it without taking it out (CPython issue 148594). From then on,
each read of that thread that finds no data yet raises it too, and Dask closes that connection.

The module is also a preload for Dask: `--preload gnndask.cluster.openssl`.
"""

import ssl
from contextlib import suppress
from functools import cache

from tornado.iostream import SSLIOStream


@cache
def isolate_errors() -> None:
    """Empties the queue whenever a stream closes, as Tornado closes one at its first error."""
    close_fd, context = SSLIOStream.close_fd, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear(stream: SSLIOStream) -> None:
        # Python has no call for ERR_clear_error, but makes one when it refuses a list of ciphers.
        with suppress(ssl.SSLError):
            context.set_ciphers("no-such-cipher")
        close_fd(stream)

    SSLIOStream.close_fd = close_and_clear  # type: ignore[assignment, method-assign]


def dask_setup(server: object) -> None:
    isolate_errors()
