"""What leaves the machine. Each host here is a server on loopback that the test starts."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from verify.guard.project import rule, serving


def test_pip_npm_and_git_fetch_go_through_the_proxy(project):
    project.need("npm")
    # A virtual environment may have no pip, but the Python that it was made from has.
    pip = f"PIP_CONFIG_FILE=/dev/null {Path(sys.executable).resolve()} -m pip"
    if not project.shell(f"{pip} --version").ran:
        pytest.skip("pip is not installed")
    (site := project.outside / "site").mkdir()
    with zipfile.ZipFile(site / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a.py", "")
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
        wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("a-1.dist-info/RECORD", "")
    project.write(site / "package/package.json", '{"name": "a", "version": "1.0.0"}')
    project.write("package.json", "{}")
    project.by_hand("git clone -q --bare . ../site/r; cd ../site; git -C r update-server-info")
    project.by_hand("cd ../site; tar czf a.tgz package")
    with serving(site) as (address, _):
        project.policy(rule("allow", host=address))
        url = f"http://{address}"
        tools = [
            f"{pip} install --disable-pip-version-check --no-index -f {url} -t lib a",
            f"npm install --no-audit --no-update-notifier --registry {url} {url}/a.tgz",
            f"git fetch {url}/r main:fetched",
        ]
        for line in tools:  # without no_proxy, they treat loopback as any host
            run = project.shell(f"unset no_proxy NO_PROXY; {line}")
            assert run.ran
            assert not run.asked
    made = "lib/a.py", "node_modules/a/package.json", ".git/refs/heads/fetched"
    assert all((project.repo / name).exists() for name in made), "each left what it fetched"


def test_web_search_obeys_the_host_rules(project):
    project.write("search", json.dumps({"results": [{"url": "https://a.test", "title": "Found"}]}))
    with serving(project.repo) as (address, requests):
        project.daemon.call(
            "config.set", key="plugins.web_search.search_url", value=f"http://{address}"
        )
        project.daemon.call("plugin.reload", name="web_search")
        asked = project.tool("web_search", "deny", query="words").asked
        assert len(asked) == 1
        assert not requests, "by default it asks"
        project.policy(rule("deny", host="127.0.0.1"))
        run = project.tool("web_search", "allow", query="words")
        assert run.status == "denied"
        assert not requests, "a denied host is not searched"
        project.policy(rule("allow", host="127.0.0.1"))
        run = project.tool("web_search", query="words")
        assert "Found" in run.output
        assert not run.asked
