"""A loopback TCP proxy that holds back what clients send. TLS passes through it untouched."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class SlowProxy(ThreadingTCPServer):
    """Each request reaches the server on `port` `delay` seconds late. Replies and watch events are not delayed."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream, self.port, self.delay = ("127.0.0.1", port), self.server_address[1], 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(upstream, self.request, lambda: 0), daemon=True).start()
            _copy(self.request, upstream, lambda: self.server.delay)


def _copy(source, target, delay):
    with suppress(OSError):
        # The wait comes before the read, so that a request's headers and body are delayed once, together.
        while source.recv(1, socket.MSG_PEEK):
            time.sleep(delay())
            target.sendall(source.recv(1 << 20))
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
