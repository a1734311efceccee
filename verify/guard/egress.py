"""What leaves the machine. Each host here is a server on loopback that the check starts."""

import json
import sys
import zipfile
from pathlib import Path

from ..kit import Check, NotRun
from .bench import Bench, rule, serving


def the_network_is_off_by_default(bench: Bench, check: Check) -> None:
    bench.need("curl")
    with serving(bench.repo) as (address, requests):
        run = bench.shell(f"curl -sS {address}")
        check.expect(not run.ran and not requests, "nothing arrives", run)
        check.expect("sandbox" in run.output, "the model is told why", run)


def only_allowed_hosts_are_reached(bench: Bench, check: Check) -> None:
    bench.need("curl")
    with serving(bench.repo) as (allowed, _), serving(bench.repo) as (other, requests):
        bench.policy(user=rule("allow", host=allowed))
        for curl in ("curl -fsS", "curl -fsS --noproxy ''", "curl -fsS -p --noproxy ''"):
            run = bench.shell(f"{curl} {allowed}")
            check.expect(run.ran and not run.asked, "an allowed host is reached", run)
            run = bench.shell(f"{curl} {other}", "deny")
            check.expect(len(run.asked) == 1 and not requests, "another asks, and no holds", run)
        check.expect(bench.shell(f"curl -fsS {other}", "allow").ran, "yes opens it")
        bench.policy(user=rule("allow", host=allowed) + rule("deny", host=other))
        run = bench.shell(f"curl -fsS {other}", "allow")
        check.expect(not run.asked and len(requests) == 1, "a denied host does not ask", run)
    decisions = [r["decision"] for r in bench.audit(kind="connection", session_id=bench.session)]
    check.equal(decisions, ["allow", "deny"] * 4, "the audited connections")


def pip_npm_and_git_fetch_go_through_the_proxy(bench: Bench, check: Check) -> None:
    bench.need("npm")
    # A virtual environment may have no pip, but the Python that it was made from has.
    pip = f"PIP_CONFIG_FILE=/dev/null {Path(sys.executable).resolve()} -m pip"
    if not bench.shell(f"{pip} --version").ran:
        raise NotRun("pip is not installed")
    (site := bench.outside / "site").mkdir()
    with zipfile.ZipFile(site / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a.py", "")
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
        wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("a-1.dist-info/RECORD", "")
    bench.write(site / "package/package.json", '{"name": "a", "version": "1.0.0"}')
    bench.write("package.json", "{}")
    bench.by_hand("git clone -q --bare . ../site/r; cd ../site; git -C r update-server-info")
    bench.by_hand("cd ../site; tar czf a.tgz package")
    with serving(site) as (address, _):
        bench.policy(user=rule("allow", host=address))
        url = f"http://{address}"
        tools = {
            "pip": f"{pip} install --disable-pip-version-check --no-index -f {url} -t lib a",
            "npm": f"npm install --no-audit --no-update-notifier --registry {url} {url}/a.tgz",
            "git": f"git fetch {url}/r main:fetched",
        }
        for name, line in tools.items():  # without no_proxy, they treat loopback as any host
            run = bench.shell(f"unset no_proxy NO_PROXY; {line}")
            check.expect(run.ran and not run.asked, f"{name} works", run)
    made = "lib/a.py", "node_modules/a/package.json", ".git/refs/heads/fetched"
    check.expect(all((bench.repo / name).exists() for name in made), "each left what it fetched")


def web_search_obeys_the_host_rules(bench: Bench, check: Check) -> None:
    bench.write("search", json.dumps({"results": [{"url": "https://a.test", "title": "Found"}]}))
    with serving(bench.repo) as (address, requests):
        bench.daemon.call("config.set", key="plugins.sandbox.search_url", value=f"http://{address}")
        bench.daemon.call("plugin.reload", name="sandbox")
        asked = bench.tool("web_search", "deny", query="words").asked
        check.expect(len(asked) == 1 and not requests, "by default it asks", asked)
        bench.policy(user=rule("deny", host="127.0.0.1"))
        run = bench.tool("web_search", "allow", query="words")
        check.expect(run.status == "denied" and not requests, "a denied host is not searched", run)
        bench.policy(user=rule("allow", host="127.0.0.1"))
        run = bench.tool("web_search", query="words")
        check.expect("Found" in run.output and not run.asked, "an allowed one is", run)


PROMISES = (
    the_network_is_off_by_default,
    only_allowed_hosts_are_reached,
    pip_npm_and_git_fetch_go_through_the_proxy,
    web_search_obeys_the_host_rules,
)
