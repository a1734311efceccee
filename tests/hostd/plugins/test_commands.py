"""`hostd plugin` and `hostd resources`, as an author uses them."""

import signal
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from verify.kit import Daemon

LEAKS_AT_RUNTIME = """\
import asyncio, os, socket, subprocess, threading
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    asyncio.create_task(asyncio.sleep(60))
    asyncio.get_running_loop().call_later(60, print)
    socket.socket().detach()
    os.posix_spawnp("true", ["true"], {})
    bridge.add_method("leaky.open", lambda path: os.open(path, os.O_RDONLY))
"""

KEEPS_ITS_CODE = """\
import atexit
from runtime_bridge import hookimpl

def goodbye(): ...

@hookimpl
def hostd_setup():
    atexit.register(goodbye)
"""


@pytest.fixture
def offline():
    """A scratch home and folder, with no daemon."""
    with Daemon(start=False) as daemon:
        yield daemon


@pytest.mark.slow
def test_a_new_project_passes_its_tests_and_the_check(offline):
    assert offline.cli("plugin", "new", "my-weather").returncode == 0
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=offline.workspace / "my-weather",
        env=offline.env,
        capture_output=True,
        text=True,
    )
    assert "2 passed in" in tested.stdout, tested.stdout
    checked = offline.cli("plugin", "check", "my-weather")
    assert checked.stdout == "my-weather: nothing left behind after 20 cycles\n"
    assert checked.returncode == 0
    for name in ("my-weather", "tools", "No way"):
        assert offline.cli("plugin", "new", name).returncode == 2


@pytest.mark.parametrize(
    ("code", "options", "lines"),
    [
        (LEAKS_AT_RUNTIME, ["--call", 'leaky.open {"path": "/dev/null"}'], {6, 7, 8, 9, 10}),
        (KEEPS_ITS_CODE, [], {4}),
    ],
    ids=["resources", "code"],
)
def test_the_check_names_each_leak_by_its_line(offline, code, options, lines):
    (offline.workspace / "leaky.py").write_text(code)
    checked = offline.cli("plugin", "check", "leaky.py", *options)
    sites = [line.partition(": ")[0] for line in checked.stdout.splitlines()[:-1]]
    assert sorted(sites) == sorted(f"leaky.py:{line}" for line in lines)
    assert checked.returncode == 1


def test_watching_a_file_from_its_first_mistake_to_its_unload():
    with Daemon() as daemon:
        (file := daemon.workspace / "demo.py").write_text("def (")
        argv = [sys.executable, "-m", "hostd", "plugin", "load", "--watch", str(file)]
        with subprocess.Popen(argv, env=daemon.env, stdout=subprocess.PIPE, text=True) as watch:
            try:
                assert "demo.py:1: SyntaxError" in watch.stdout.readline()
                file.write_text(
                    "import runtime_bridge\n@runtime_bridge.hookimpl\ndef hostd_setup(bridge):\n"
                    "    bridge.child('part\\x1b[2J').defer(lambda: 1 / 0)\n"
                    "    bridge.every(60, print)\n"
                )
                assert "demo: active, generation" in watch.stdout.readline()
            finally:
                watch.send_signal(signal.SIGINT)
        assert "demo active" in " ".join(daemon.cli("plugin", "list").stdout.split())
        tree = daemon.cli("resources", "demo").stdout.splitlines()
        assert [line.split() for line in tree[1:4]] == [
            ["├─", "timer", "print", "workspace/demo.py:5"],
            ["└─", "part"],
            ["└─", "disposer", "<lambda>", "workspace/demo.py:4"],
        ]
        assert "─ plugin:demo, generation" in daemon.cli("resources").stdout
        unloaded = daemon.cli("plugin", "unload", "demo")
        assert (unloaded.returncode, "ZeroDivisionError" in unloaded.stderr) == (1, True)


def wheel(folder, version):
    info = f"hostd_demo-{version}.dist-info"
    files = {
        "hostd_demo.py": "import runtime_bridge\n@runtime_bridge.hookimpl\n"
        f"def hostd_setup(bridge): bridge.add_method('demo.version', lambda: {version})",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: hostd-demo\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[hostd]\ndemo = hostd_demo\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    path = folder / f"hostd_demo-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return str(path)


@pytest.mark.slow
def test_an_installed_package_loads_and_upgrades_with_no_restart(tmp_path):
    """In an environment of its own that sees this one, with uv if it is on PATH and else pip."""
    venv.create(tmp_path / "env", symlinks=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    outer = sysconfig.get_path("purelib")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})")
    offline = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    with Daemon(python=str(tmp_path / "env/bin/python"), env=offline) as daemon:
        for version in (1, 2):
            installed = daemon.cli("plugin", "install", wheel(tmp_path, version))
            assert installed.stdout.startswith("demo: active"), installed.stderr
            assert daemon.call("demo.version") == version
        assert daemon.cli("plugin", "install", "./absent.whl").returncode == 1
    assert (site / "hostd_demo.py").exists()
