"""`make install`, in a fresh copy of the source."""

import json
import subprocess
import tomllib

import pytest

from verify.kit.wheel import uv

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def test_it_installs_the_locked_versions_keeps_plugins_and_names_a_failed_extra(
    clone, python, installer_env, tmp_path
):
    tool = tmp_path / "tools/hostd/bin/python"
    # Codex's package has only wheels, so this leaves it none that can be installed.
    (tmp_path / "uv.toml").write_text('[pip]\nno-binary = ["openai-codex-cli-bin"]')
    env = installer_env | python.env | {"CC": "false", "UV_CONFIG_FILE": f"{tmp_path}/uv.toml"}
    env |= {"UV_TOOL_DIR": f"{tmp_path}/tools", "UV_TOOL_BIN_DIR": f"{tmp_path}/bin"}
    lock = tomllib.loads((clone / "uv.lock").read_text())["package"]
    locked = {(package["name"], package.get("version")) for package in lock}

    def install(extras):
        argv = ["make", "-s", "install", f"PYTHON={python.path}", f"EXTRAS={extras}"]
        done = subprocess.run(argv, cwd=clone, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def installed():
        listed = json.loads(uv("pip", "list", "--python", tool, "--format", "json", env=env))
        return {package["name"]: package["version"] for package in listed}

    def not_locked():
        return {name for name, _ in installed().items() - locked}

    assert "could not be installed" not in install("")
    assert not_locked() == {"hostd"}
    assert tool.resolve() == python.path

    uv("pip", "install", "--python", tool, "six", "tomlkit==0.13.0", env=env)
    assert not_locked() >= {"hostd", "tomlkit"}
    (notice,) = (line for line in install("codex,telemetry").splitlines() if "could not" in line)
    assert notice.endswith(": codex")
    assert not_locked() <= {"hostd", "six"}
    assert installed().keys() >= {"six", "opentelemetry-sdk"}
    subprocess.run([tmp_path / "bin/hostd", "--version"], env=python.env, check=True)
