"""Unloading leaves nothing, as the system sees it, whatever the servers were doing."""

import select
import socket
import time

from ..kit import Check, Daemon, Report, alive, descendants, wait_until
from .rig import Servers, npm_program, sdk_site

UNLOADS = 20
_LONGER_THAN_A_BACKOFF = 2.0


def run(report: Report) -> None:
    for name, scenario in (
        ("close during initialize, on stdio", _silent_process),
        ("close during initialize, on HTTP", _silent_site),
        (f"{UNLOADS} unloads return to the baseline", _unloads),
    ):
        with report.check(name) as check, Daemon(report.logs) as daemon:
            scenario(check, Servers(daemon))


def _unload(check: Check, daemon: Daemon) -> float:
    started = time.monotonic()
    check.equal(daemon.call("plugin.unload", name="mcp")["problems"], [], "the unload's problems")
    return round(time.monotonic() - started, 2)


def _silent_process(check: Check, servers: Servers) -> None:
    daemon = servers.daemon
    before = descendants(daemon.pid)
    asked = daemon.folder / "asked"
    script = 'trap "" TERM; setsid sleep 300 & head -n 1 > "$0"; exec sleep 300'
    servers.add("deaf", command="sh", args=["-c", script, str(asked)])
    wait_until(lambda: asked.exists() and asked.read_text())
    check.expect('"initialize"' in asked.read_text(), "it was asked to initialize")
    tree = descendants(daemon.pid).keys() - before.keys()
    check.record(processes=len(tree), unload_seconds=_unload(check, daemon))
    check.expect(wait_until(lambda: not any(map(alive, tree)), 1), "its whole tree is gone")
    returned = wait_until(lambda: descendants(daemon.pid).keys() - before, _LONGER_THAN_A_BACKOFF)
    check.expect(not returned, "nothing starts again", descendants(daemon.pid))


def _silent_site(check: Check, servers: Servers) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        servers.add("deaf", url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            check.expect(connection.recv(4).startswith(b"POST"), "it was asked to begin")
            check.record(unload_seconds=_unload(check, servers.daemon))
            while connection.recv(65_536):  # a connection left open times out, which fails
                pass
        again = select.select([listener], [], [], _LONGER_THAN_A_BACKOFF)[0]
        check.expect(not again, "it hangs up, and does not connect again")


def _unloads(check: Check, servers: Servers) -> None:
    daemon = servers.daemon
    command, *args = npm_program("server-everything")

    def use_and_unload() -> None:
        check.expect("5" in servers.output("all.get-sum", a=2, b=3), "stdio answers")
        for name in ("http", "sse"):
            check.equal(servers.output(f"{name}.add", a=2, b=3), "5", f"the sum over {name}")
        _unload(check, daemon)

    with sdk_site(daemon) as (_, origin):
        processes = len(descendants(daemon.pid))
        servers.add("all", command=command, args=args)
        servers.add("http", url=f"{origin}/mcp")
        servers.add("sse", url=f"{origin}/sse")
        use_and_unload()  # the first time imports the SDK, which stays
        wait_until(lambda: len(descendants(daemon.pid)) == processes)
        counts, before = daemon.counts(), daemon.footprint()
        for _ in range(UNLOADS):
            daemon.call("plugin.load", name="mcp")
            use_and_unload()
        after = daemon.footprint()
    check.record(before=before, after=after)
    check.equal(daemon.counts(), counts, "the census")
    check.equal(after.descendants, processes, "the count of processes")
    check.expect(after.descriptors <= before.descriptors, "no descriptor is left", after)
    check.expect(after.threads <= before.threads + 3, "no threads but pooled ones are left", after)
    check.expect(after.rss_mib - before.rss_mib < 20, "memory grows by under 20 MiB", after)
