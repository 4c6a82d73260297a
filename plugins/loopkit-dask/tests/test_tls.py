"""The local cluster's connections. Dask's own fail here with OpenSSL 3.4 or later."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from loopkit_dask._tls import Security


@contextmanager
def connection(security):
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        accepted = pool.submit(lambda: server.wrap_socket(listener.accept()[0], server_side=True))
        plain = socket.create_connection(listener.getsockname())
        with client.wrap_socket(plain) as worker, accepted.result() as scheduler:
            # The first read ends the handshake, which would empty the queue of errors by itself.
            scheduler.sendall(b"!")
            worker.recv(1)
            yield {"worker": worker, "scheduler": scheduler}


@pytest.mark.parametrize(("near", "far"), [("scheduler", "worker"), ("worker", "scheduler")])
def test_a_broken_connection_leaves_the_others_whole(near, far):
    security = Security.temporary()
    with connection(security) as broken, connection(security) as whole:
        broken[far].close()
        with pytest.raises((ConnectionError, ssl.SSLError)):
            broken[near].sendall(bytes(1 << 26))
        broken[near].close()

        whole[near].setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            whole[near].recv(4)
        whole[far].send(b"kept")
        whole[near].setblocking(True)
        assert whole[near].recv(4) == b"kept"
