"""A slow link on loopback: `python -m bench.relay PORT SECONDS` prints the port to connect to.

One thread serves every connection, and delays overlap as they do on a wire. Only what the server
sends is held, for a whole round trip. No client can tell, and it halves the relay's waking.
"""

import contextlib
import select
import selectors
import socket
import sys
import time
from collections import deque


def _deliver(sink, data):
    with contextlib.suppress(OSError):
        sink.sendall(data) if data else sink.shutdown(socket.SHUT_WR)


def relay(listener, port, round_trip):
    selector, on_the_wire = selectors.DefaultSelector(), deque()
    selector.register(listener, selectors.EVENT_READ)

    def accept():
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, sink in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, (sink, source is server))

    def forward(source, sink, is_held):
        try:
            data = source.recv(2**16)
        except OSError:
            data = b""
        if not data:
            selector.unregister(source)
        if is_held:
            on_the_wire.append((time.monotonic() + round_trip, sink, data))
        else:
            _deliver(sink, data)

    while True:
        # The selector's own timeout is in whole milliseconds.
        pause = max(0, on_the_wire[0][0] - time.monotonic()) if on_the_wire else None
        if select.select([selector], [], [], pause)[0]:
            for key, _ in selector.select(0):
                forward(key.fileobj, *key.data) if key.data else accept()
        while on_the_wire and on_the_wire[0][0] <= time.monotonic():
            _deliver(*on_the_wire.popleft()[1:])


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listening.getsockname()[1], flush=True)
    relay(listening, int(sys.argv[1]), float(sys.argv[2]))
