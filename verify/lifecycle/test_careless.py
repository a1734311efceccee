"""Careless and faulty plugins, with real libraries, harm no other plugin and leave nothing."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from hostd.client import RpcError
from hostd.loader import installer
from hostd.loader.environments import inline_requirements
from verify.kit import CHECKOUT, Baseline, alive, descendants, wait_until

HERE = Path(__file__).parent
SUBJECTS = {file.stem: file for file in sorted(HERE.glob("subjects/*.py"))}
CRASHING = ("aborter", "hoarder", "segfaulter")


def install_libraries(daemon, file):
    """Build its environment with the user's own index and cache, as `hostd plugin load` does."""
    if inline_requirements(file):
        path = os.pathsep.join([str(CHECKOUT / ".tools/uv/bin"), *os.get_exec_path()])
        argv = installer.command(daemon.python, daemon.home / "packages", "script", file)
        subprocess.run(argv, env=os.environ | {"PATH": path}, check=True)


def use(daemon, name):
    if name in CRASHING:
        with pytest.raises(RpcError) as raised:
            daemon.call(f"{name}.use")
        assert (raised.value.kind, raised.value.data["plugin"]) == ("plugin_crashed", name)
    else:
        assert daemon.call(f"{name}.use")


@contextmanager
def traffic(daemon, session):
    """Call another plugin's method and tool throughout a block. Any failure fails the block."""
    stop, answers = threading.Event(), []
    tool = {"session_id": session, "name": "generation", "arguments": {}}

    def call_both(client):
        answers.append(client.call("counter.generation", timeout=60))
        assert client.call("tool.call", tool, timeout=60)["status"] == "completed"

    def keep_calling(client):
        while not stop.wait(0.02):
            call_both(client)

    with daemon.connect() as client, ThreadPoolExecutor(1) as pool:
        call_both(client)
        calling = pool.submit(keep_calling, client)
        try:
            yield answers
        finally:
            stop.set()
        calling.result()


def listening(daemon):
    tree = {daemon.pid, *descendants(daemon.pid)}
    return {each.laddr for each in psutil.net_connections() if each.pid in tree and not each.raddr}


@pytest.mark.parametrize("name", SUBJECTS)
def test_cycles_under_traffic_leave_nothing(make_daemon, name, scaled, measure):
    daemon = make_daemon("plugins.hoarder.memory_mb = 200")
    install_libraries(daemon, file := SUBJECTS[name])
    daemon.call("plugin.load", path=str(HERE / "plugins/counter.py"))

    def cycle():
        daemon.call("plugin.load", path=str(file))
        use(daemon, name)
        daemon.call("plugin.unload", name=name)

    with traffic(daemon, session := daemon.session()):
        cycle()  # a first use of anything imports and caches
    baseline, ports = Baseline(daemon), listening(daemon)
    with traffic(daemon, session) as answers:
        for _ in range(cycles := scaled(3 if name == "stubborn" else 20)):
            cycle()
    assert baseline.leaks(rss_mib=5) == {}
    assert listening(daemon) == ports
    assert len(set(answers)) == 1, "the other plugin was restarted"
    measure(cycles=cycles, calls=2 * len(answers), **baseline.growth())


def test_nothing_survives_sigkill_of_the_host(daemon, measure):
    for name, file in SUBJECTS.items():
        install_libraries(daemon, file)
        daemon.call("plugin.load", path=str(file))
        if name not in CRASHING:
            use(daemon, name)
    tree, ports = descendants(daemon.pid), listening(daemon)
    assert len(tree) > 2 * len(SUBJECTS)
    assert len(ports) >= 3
    daemon.stop(kill=True)
    assert wait_until(lambda: not any(map(alive, tree)))
    assert not ports & {each.laddr for each in psutil.net_connections() if not each.raddr}
    measure(processes=len(tree), ports=len(ports))


def test_control_the_same_plugin_leaks_inside_the_daemon(make_daemon):
    daemon = make_daemon("plugins.logger.isolation = 'none'")
    baseline = Baseline(daemon)
    daemon.call("plugin.load", path=str(SUBJECTS["logger"]))
    daemon.call("plugin.unload", name="logger")
    assert "descriptors" in baseline.leaks(seconds=0.2)
