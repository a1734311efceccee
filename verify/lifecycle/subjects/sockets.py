# /// script
# dependencies = ["pyzmq"]
# ///
"""Leaves the threads and the port of a C extension, ZeroMQ."""

import zmq

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    socket = zmq.Context().socket(zmq.PULL)
    port = socket.bind_to_random_port("tcp://127.0.0.1")
    bridge.add_method("sockets.use", lambda: not socket.closed and port)
