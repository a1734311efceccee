import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hostd.gate.limits import session_limits
from hostd.home import Home
from hostd_sandbox.service import SandboxService
from hostd_sandbox.settings import Settings
from runtime_bridge import RuntimeBridge, SandboxSession
from runtime_bridge.kernel import PluginHost, detect_strays

BACKENDS = {
    "bubblewrap": {"backend": "bubblewrap"},
    "landlock": {"backend": "landlock"},
    "abi4": {"backend": "landlock", "landlock_abi": 4},
    "abi1": {"backend": "landlock", "landlock_abi": 1},
}


def lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


class Box:
    """The sandbox service on a bare kernel, with a scratch home and repository."""

    def __init__(self, folder, kernel, settings):
        self.kernel = kernel
        self.bridge = RuntimeBridge(kernel.root)
        self.service = SandboxService(self.bridge, Settings(**settings))
        self.backend = settings.get("backend")
        self.folder = folder
        self.user, self.home = folder / "user", folder / "user/.hostd"
        self.repo, self.temp, self.outside = folder / "user/repo", folder / "t", folder / "outside"
        for path in (self.home, self.repo, self.temp, self.outside):
            path.mkdir(parents=True)
        (self.user / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {"HOME": str(self.user), "PATH": path, "LC_ALL": "C"}
        self.asked = []
        self.outside_run("git init -q -b main && git commit -q --allow-empty -m first")

    def outside_run(self, line):
        subprocess.run(["bash", "-ec", line], cwd=self.repo, env=self.env, check=True)

    def limits(self, mode="workspace-write", cwd=None, **paths):
        cwd = cwd or self.repo
        return session_limits(Home(self.home), cwd, mode, temp_dir=self.temp, env=self.env, **paths)

    def allowing(self, *hosts):
        async def allows(host, port):
            self.asked.append((host, port))
            return host in hosts

        return allows

    async def open(
        self,
        argv,
        *,
        network="none",
        cwd=None,
        env=None,
        grace=1,
        session="s",
        publish=False,
        reserved=(),
        stdin="null",
        **limits,
    ):
        return await self.service.open_process(
            self.bridge,
            ["bash", "-ec", argv] if isinstance(argv, str) else argv,
            limits=self.limits(cwd=cwd, **limits),
            network=network,
            cwd=cwd or self.repo,
            env=self.env | (env or {}),
            stdin=stdin,
            stderr="stdout",
            grace=grace,
            session=SandboxSession(session, self.bridge, publish=publish, reserved_ports=reserved),
        )

    async def run(self, argv, **options):
        async with await self.open(argv, **options) as process:
            output = b"".join([chunk async for chunk in process.stdout])
            return await process.wait(), output.decode()

    async def works(self, argv, **options):
        code, output = await self.run(argv, **options)
        assert code == 0, output
        return output

    async def python(self, source, **options):
        return await self.works([sys.executable, "-I", "-S", "-c", source], **options)

    async def attempts(self, expressions, **options):
        """Those of the named Python expressions that raise no OSError."""
        source = (
            "import os, fcntl, termios\nfrom socket import *\n"
            f"for name, expression in {expressions!r}.items():\n"
            "    try: eval(expression)\n    except OSError: pass\n    else: print(name)"
        )
        return set((await self.python(source, **options)).splitlines())


@pytest.fixture
async def make_box():
    folder = Path(tempfile.mkdtemp(prefix="b"))  # short enough for the path of a socket
    kernel = PluginHost(
        folder, lambda path: {}, lambda scope, problem, error: problems.append(problem)
    )
    detect_strays(kernel.root)
    problems = []

    async def make_box(*, working=True, **settings):
        box = Box(folder, kernel, settings)
        if working and not (await box.service.status()).backend:
            cause = (await box.service.hostd_doctor())[0].detail
            lacking(f"apt-get install bubblewrap, on Linux 5.14 or later. {cause}")
        return box

    yield make_box
    await kernel.root.aclose()
    assert not problems


@pytest.fixture(params=BACKENDS)
async def each_box(request, make_box):
    return await make_box(**BACKENDS[request.param])


@pytest.fixture(params=["bubblewrap", "landlock"])
async def box(request, make_box):
    return await make_box(backend=request.param)


@pytest.fixture
def need():
    return lambda program, how: shutil.which(program) or lacking(f"{program} is missing: {how}")
