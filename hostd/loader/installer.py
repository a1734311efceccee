"""Builds plugins' environments, with uv or else pip. hostd's own packages never change.

It is a program, which the daemon's Python runs: `python -m hostd.loader.installer PACKAGES ...`.
The CLI runs it with the user's variables, so that their index and proxy settings apply.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from runtime_bridge import HostError, RuntimeBridge

from .environments import Environment, InstalledPlugin, Packages, Script
from .sources import GROUP, EntryPointSource, PathSource, installed

SHARED = (
    "annotated-types", "anyio", "pluggy", "pydantic", "pydantic-core", "typing-extensions",
    "typing-inspection", "webencodings",
)  # fmt: skip
"""What a worker has imported before its plugin, so that a plugin cannot have another version."""
_OUTPUT_KEPT = 2_000


def command(python: str, packages: Path, *arguments: object) -> list[str]:
    """Return the command line that runs this program."""
    return [python, "-P", "-m", __spec__.name, *map(str, (packages, *arguments))]


async def run(bridge: RuntimeBridge, argv: list[str], cwd: Path) -> None:
    """Run a `command` as a child of the daemon. If it fails, raise the end of its output."""
    process = await bridge.open_process(
        argv, cwd=cwd, env=os.environ, stdin="null", stderr="stdout"
    )
    assert process.stdout
    tail = b""
    async for chunk in process.stdout:
        tail = (tail + chunk)[-_OUTPUT_KEPT:]
    if await process.wait():
        raise HostError(tail.decode(errors="replace").strip())


def install(packages: Packages, arguments: Sequence[str]) -> None:
    """Install what the installer's `arguments` name, and record the plugins among it."""
    with _built(packages, arguments) as (environment, offered):
        if not offered:
            raise HostError(
                f"That offers no plugin: it has no entry point in the group `{GROUP}`. To give a"
                " plugin a library, add --with LIBRARY, or a `# /// script` block to its file."
            )
        plugins = {
            name: InstalledPlugin(**fields, environment=environment)
            for name, fields in offered.items()
        }
        owners = {name: each.distribution for name, each in installed().items()}
        owners |= {name: each.package for name, each in packages.plugins().items()}
        for name, plugin in plugins.items():
            if "/" in name or _normalized(owners.get(name, plugin.package)) != _normalized(
                plugin.package
            ):
                raise HostError(
                    f"The plugin name {name} is taken by the package {owners.get(name)}."
                )
        packages.replace({plugin.package for plugin in plugins.values()}, plugins)


def prepare_script(packages: Packages, file: Path) -> None:
    """Install what a plugin at a path declares, unless that has been done."""
    source = PathSource.at(file)
    file, requirements = source.root, source.requirements()
    if requirements and not packages.environment_of(file, requirements):
        with _built(packages, ["--", *requirements]) as (environment, _):
            packages.record_script(file, Script(requirements=requirements, environment=environment))


def uninstall(packages: Packages, name: str) -> None:
    """Remove a plugin's package: from its own environment, and from hostd's."""
    if plugin := packages.plugins().get(name):
        packages.replace({plugin.package}, {})
    if (beside := installed().get(name)) and beside.distribution != "hostd":
        uv = shutil.which("uv")
        pip = [sys.executable, "-m", "pip", "uninstall", "--yes"]
        _run(
            [
                *([uv, "pip", "uninstall", "--python", sys.executable] if uv else pip),
                beside.distribution,
            ]
        )


@contextmanager
def _built(packages: Packages, arguments: Sequence[str]) -> Iterator[tuple[Environment, Any]]:
    """Yield a new environment and the plugins in it. It is deleted unless a record names it."""
    (folder := packages.environments / secrets.token_hex(8)).mkdir(parents=True)
    python, uv = str(folder / "bin/python"), shutil.which("uv")
    try:
        with packages.using(folder), tempfile.TemporaryDirectory() as scratch:
            venv.create(folder, symlinks=True, with_pip=not uv)
            [site] = folder.glob("lib/*/site-packages")
            outer = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
            lines = (f"import site; site.addsitedir({each!a})\n" for each in outer)
            (site / "zz-hostd.pth").write_text("".join(lines))
            pins, without_hostd = Path(scratch, "hostd-needs.txt"), Path(scratch, "overrides.txt")
            pins.write_text("".join(f"{name}=={metadata.version(name)}\n" for name in SHARED))
            # A plugin that requires hostd has this one. pip sees that through the .pth file.
            without_hostd.write_text('hostd; sys_platform == "never"\n')
            installer = [python, "-m", "pip", "install", "--upgrade"]
            if uv:
                installer = [uv, "pip", "install", "--python", python, "--compile-bytecode"]
                installer += ["--override", str(without_hostd)]
            _run([*installer, "--constraint", str(pins), *arguments])
            described = json.loads(
                subprocess.check_output(command(python, packages.folder, "describe"))
            )
            path = [_relative(each, packages) for each in described["path"] if each not in sys.path]
            yield (
                Environment(folder=_relative(str(folder), packages), path=tuple(path)),
                described["plugins"],
            )
    finally:
        packages.remove_unused()


def _describe(packages: Packages) -> None:
    """Print what this environment holds. It runs with the new environment's Python."""
    plugins = {}
    for distribution in metadata.distributions(path=[sysconfig.get_path("purelib")]):
        for entry_point in distribution.entry_points.select(group=GROUP):
            code = EntryPointSource(entry_point, distribution.name, 0).code()
            plugins[entry_point.name] = {
                "package": distribution.name,
                "root": str(_relative(str(code.root), packages)),
                "module": code.module,
                "entry": code.entry,
            }
    print(json.dumps({"path": sys.path, "plugins": plugins}))


def _run(argv: list[str]) -> None:
    if subprocess.call(argv, stdout=sys.stderr):
        raise HostError(
            "The installer failed, as it says above. No plugin was changed. A plugin must accept"
            " hostd's versions of pydantic, anyio and pluggy, and may have its own of the rest."
        )


def _relative(path: str, packages: Packages) -> Path:
    inside = Path(path).is_relative_to(packages.folder)
    return Path(path).relative_to(packages.folder) if inside else Path(path)


def _normalized(package: str) -> str:
    return package.lower().replace("_", "-").replace(".", "-")


def main() -> None:
    """Run the action that the command line names."""
    packages = Packages(Path(sys.argv[1]))
    try:
        match sys.argv[2:]:
            case ["install", *arguments]:
                install(packages, arguments)
            case ["script", file]:
                prepare_script(packages, Path(file))
            case ["uninstall", name]:
                uninstall(packages, name)
            case ["describe"]:
                _describe(packages)
    except (HostError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"hostd: {error}")


if __name__ == "__main__":
    main()
