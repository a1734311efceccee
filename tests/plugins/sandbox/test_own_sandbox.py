"""The public parts from which a plugin can build a sandbox of its own."""

import platform
import sys

from hostd_sandbox import seccomp
from runtime_bridge import Confinement, Reach

CONNECT_TO_ITSELF = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
"""


async def test_a_tree_that_shares_no_servers_reaches_its_own(host):
    program = seccomp.program(platform.machine(), seccomp.FilterOptions(True, False))
    confinement = Confinement(seccomp_filter=program, reach=Reach())
    argv = [sys.executable, "-IS", "-c", CONNECT_TO_ITSELF]
    process = await host.bridge().open_process(argv, confinement=confinement)
    assert await process.wait() == 0
