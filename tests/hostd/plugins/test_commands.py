"""`hostd plugin` and `hostd resources`, as an author uses them."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import zipfile

import pytest

from hostd.client import RpcError
from hostd.loader.sources import PathSource
from verify.kit import CHECKOUT, Daemon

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
    bridge.add_tool("detach", lambda: os.system("sleep 900 &"))
"""

LEAKS_ON_ONE_LINE = """import os, subprocess, runtime_bridge
@runtime_bridge.hookimpl
def hostd_setup(bridge):
    subprocess.Popen(["sleep", "900"]), os.open("/dev/null", 0), os.open("/dev/null", 0)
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "options", "lines"),
    [
        (
            LEAKS_AT_RUNTIME,
            ["--call", 'leaky.open {"path": "/dev/null"}', "--tool", "detach"],
            range(6, 12),
        ),
        (KEEPS_ITS_CODE, ["--config", "in-process.toml"], {4}),
        (LEAKS_ON_ONE_LINE, [], [4, 4, 4]),
    ],
    ids=["resources", "code", "one line"],
)
def test_the_check_names_each_leak_by_its_line(offline, code, options, lines):
    (offline.workspace / "leaky.py").write_text(code)
    (offline.workspace / "in-process.toml").write_text("plugins.leaky.isolation = 'none'")
    checked = offline.cli("plugin", "check", "leaky.py", *options)
    sites = [line.partition(": ")[0] for line in checked.stdout.splitlines()[:-1]]
    assert sorted(sites) == sorted(f"leaky.py:{line}" for line in lines)
    assert checked.returncode == 1


@pytest.mark.slow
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
            ["├─", "part"],
            ["│", "└─", "disposer", "<lambda>", "workspace/demo.py:4"],
        ]
        assert re.search(r"─ worker, pid \d+, [1-9]\d* MB", tree[4])
        assert "─ plugin:demo, generation" in daemon.cli("resources").stdout
        unloaded = daemon.cli("plugin", "unload", "demo")
        assert (unloaded.returncode, "ZeroDivisionError" in unloaded.stderr) == (1, True)


def wheel(folder, name, version, code, requires=(), plugin=True):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[hostd]\n{name} = {name}\n" if plugin else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return str(path)


def using_the_library(name):
    return (
        "import library, runtime_bridge\n@runtime_bridge.hookimpl\n"
        f"def hostd_setup(bridge): bridge.add_method('{name}.version', lambda: library.VERSION)\n"
    )


@pytest.fixture
def indexed(tmp_path):
    """A daemon whose installer finds only `tmp_path`, where a library has three versions."""
    for version in (1, 2, 3):
        wheel(tmp_path, "library", version, f"VERSION = {version}", plugin=False)
    wheel(tmp_path, "pydantic", 1, "", plugin=False)
    env = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env |= dict.fromkeys(("UV_FIND_LINKS", "PIP_FIND_LINKS"), str(tmp_path))
    if (uv := CHECKOUT / ".tools/uv/bin/uv").exists():  # pip works too, but takes far longer
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/uv").symlink_to(uv)
        env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    with Daemon(env=env) as daemon:
        yield daemon


@pytest.mark.slow
def test_each_package_has_its_own_libraries_until_it_is_uninstalled(indexed, tmp_path):
    def install(name, version, *requires):
        path = wheel(tmp_path, name, version, using_the_library(name), ["hostd", *requires])
        return indexed.cli("plugin", "install", path)

    def state(name):
        plugins = indexed.call("plugin.list")["plugins"]
        return next((each["state"] for each in plugins if each["name"] == name), None)

    for name, version in [("one", 1), ("two", 2), ("one", 3)]:
        installed = install(name, version, f"library=={version}")
        assert installed.stdout.startswith(f"{name}: active"), installed.stderr
    assert install("one", 4, "pydantic<2").returncode == 1
    assert install("tools", 1).returncode == 1
    assert (indexed.call("one.version"), indexed.call("two.version")) == (3, 2)
    assert importlib.util.find_spec("library") is None

    assert indexed.cli("plugin", "disable", "one").returncode == 0
    assert indexed.cli("plugin", "uninstall", "two").returncode == 0
    assert indexed.cli("plugin", "uninstall", "tools").returncode == 1
    indexed.restart()
    assert (state("one"), state("two")) == ("unloaded", None)
    assert len(list((indexed.home / "packages/environments").iterdir())) == 1
    assert indexed.cli("plugin", "enable", "one").returncode == 0
    assert indexed.call("one.version") == 3


@pytest.mark.slow
def test_a_file_declares_its_libraries_and_a_change_takes_effect_at_the_reload(indexed):
    def save(requirement):
        block = f'# /// script\n# dependencies = ["{requirement}"]\n# ///\n'
        file.write_text(block + using_the_library("demo"), "utf-8-sig", newline="\r\n")

    file = indexed.workspace / "demo.py"
    save("library==1")
    indexed.call("plugin.load", path=str(file))
    assert indexed.call("demo.version") == 1
    save("library==2")
    assert indexed.cli("plugin", "reload", "demo").returncode == 0
    save("library==99")
    with pytest.raises(RpcError, match="installation of the plugin demo failed"):
        indexed.call("plugin.reload", name="demo")
    assert indexed.call("demo.version") == 2

    assert indexed.cli("plugin", "unload", "demo").returncode == 0
    (project := indexed.workspace / "project").mkdir()
    (project / "code.py").write_text(using_the_library("project"))
    (project / "pyproject.toml").write_text(
        '[project]\ndependencies = ["hostd", "library==3"]\nentry-points.hostd.project = "code"'
    )
    assert indexed.cli("plugin", "load", "./project").returncode == 0
    assert indexed.call("project.version") == 3


def test_what_hostd_has_already_needs_no_environment(tmp_path):
    for requirement, needed in [("hostd>9", False), ("anyio>=4", False), ("anyio<4", True)]:
        (file := tmp_path / "a.py").write_text(
            f"# /// script\n# dependencies = [{requirement!r}]\n# ///"
        )
        assert bool(PathSource(file).requirements()) == needed
