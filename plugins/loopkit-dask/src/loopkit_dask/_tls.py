"""TLS connections of which one can break without ending the others.

With OpenSSL 3.4 or later, Python leaves a broken connection's error in its thread's queue, and
raises it again for the next connection that has to wait: github.com/python/cpython/issues/148594.
"""

import ssl
from contextlib import suppress
from typing import Any

import distributed

_SPARE_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _Socket(ssl.SSLSocket):
    def close(self) -> None:
        """Empty the queue too. Tornado closes a socket as soon as it fails, on the same thread."""
        super().close()
        # Python has no call for that, but does it when it refuses a list of ciphers.
        with suppress(ssl.SSLError):
            _SPARE_CONTEXT.set_ciphers("no-such-cipher")


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments


class Security(distributed.Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_listen_args(role))  # type: ignore[no-untyped-call]
