"""Real programs use the user's logins from inside the sandbox, against a real Gitea.

Each scenario runs in a process of its own, in a network that has only loopback.
"""

import json
import shlex
import ssl
import subprocess
import sys
import tempfile
import threading
import zipfile
from base64 import b64encode
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from hostd.testing import Call
from verify.guard.forge import TOOLS, USER, ensure_installed, gitea, naming_proxy
from verify.guard.project import Project, rule
from verify.kit import CHECKOUT, Daemon, wait_until
from verify.kit.loopback import with_only_loopback

REPO = f"/repos/{USER}/app"
PIP = f"{Path(sys.executable).resolve()} -m pip --disable-pip-version-check"
SETUPS = [("bubblewrap", "forge.test"), ("bubblewrap", "localhost"), ("landlock", "forge.test")]


@pytest.mark.parametrize(("backend", "name"), SETUPS)
def test_an_agent_reads_an_issue_fixes_pushes_and_opens_a_pull_request(backend, name, measure):
    measure(**isolated("pull_request", backend, name))


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_real_clients_work_and_another_host_gets_only_the_stand_in(backend, measure):
    measure(**isolated("clients", backend, "forge.test"))


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_push_over_ssh_takes_one_approval_and_no_key(backend, measure):
    measure(**isolated("over_ssh", backend, "localhost"))


def isolated(*arguments):
    ensure_installed()
    argv = with_only_loopback(sys.executable, "-m", "verify.guard.test_credentials", *arguments)
    run = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-6000:]
    return json.loads(run.stdout.splitlines()[-1])


class Desk(Project):
    """A user with a private repository on the forge, who is logged in with git's helper."""

    def __init__(self, daemon, forge, mock):
        super().__init__(daemon, Path(tempfile.mkdtemp(dir=daemon.folder)))
        self.forge, self.mock, self.user = forge, mock, Path(daemon.env["HOME"])
        daemon.call("approval.subscribe")
        forge.api("/user/repos", {"name": "app", "private": True})
        self.write(self.user / ".git-credentials", f"https://{USER}:{forge.token}@{forge.host}\n")
        self.write("answer.py", "ANSWER = 0\n")
        self.by_hand(f"git remote add origin {forge.url}/{USER}/app.git; git add .")
        self.by_hand("git commit -qm answer; git push -qu origin main 2>&1")
        assert wait_until(lambda: not forge.api(REPO)["empty"]), "Gitea handles a push in a queue"

    def works(self, line, questions=0, answer="allow_session"):
        run = self.shell(line, answer)
        assert run.ran, (line, run.output)
        assert len(run.asked) == questions, (line, [each["reason"] for each in run.asked])
        return run.output

    def audit(self, kind):
        return self.daemon.call("audit.query", kind=kind, limit=1000)["records"]

    def assert_nothing_leaked(self):
        """Look in all that hostd stored, all that commands wrote, and each model request."""
        pair = b64encode(f"{USER}:{self.forge.token}".encode()).rstrip(b"=")
        self.works("(env; cat /proc/self/environ; grep -RIs '' ~ $TMPDIR) > seen; true")
        places = self.daemon.home, self.repo, self.daemon.folder / "tmp", self.user / ".cache"
        files = [file for place in places for file in place.rglob("*") if file.is_file()]
        texts = {str(file): file.read_bytes() for file in files if not file.is_symlink()}
        texts["model requests"] = repr(self.daemon.model.requests).encode()
        for value in (self.forge.token.encode(), pair):
            holders = {name for name, text in texts.items() if value in text}
            assert holders <= {str(self.daemon.home / "auth.json")}, holders
        assert self.forge.token in (self.user / ".git-credentials").read_text(), "the control"
        assert not any(b"[masked:git:" in text for text in texts.values()), "nor was it masked"
        assert not any(record.get("outside") for record in self.audit("action"))


def pull_request(desk):
    def work(number):
        api = f"{desk.forge.url}/api/v1{REPO}"
        desk.forge.api(f"{REPO}/issues", {"title": f"The answer must be {number}"})
        issue = desk.forge.api(f"{REPO}/issues?type=issues")[0]["number"]
        fill = f"echo url={desk.forge.url} | git credential fill | sed -n s/password=//p"
        curl = f'curl -fsS -H "Authorization: token $({fill})"'
        pull = json.dumps({"title": f"Fix {issue}", "head": f"fix-{number}", "base": "main"})
        lines = [
            f"{curl} {api}/issues/{issue}",
            f"git switch -qc fix-{number} main && echo 'ANSWER = {number}' > answer.py",
            f"python -Bc 'import answer; assert answer.ANSWER == {number}'",
            f"git commit -qam Fix && git push -u origin fix-{number}",
            f"{curl} --json {shlex.quote(pull)} {api}/pulls",
        ]
        desk.new_session()
        desk.daemon.model.script(*(Call("shell", {"command": line}) for line in lines), "Done.")
        result, asked = desk.turn("allow" if number == 1 else "allow_always")
        finished = desk.daemon.events(desk.session, "tool.finished")
        assert [each["status"] for each in finished] == ["completed"] * 5, finished
        assert result["status"] == "completed"
        assert f"The answer must be {number}" in finished[0]["output"]
        assert desk.forge.api(f"{REPO}/pulls")[0]["head"]["ref"] == f"fix-{number}"
        return len(asked)

    questions = {"answered once": work(1), "saved": work(2), "afterwards": work(3)}
    assert questions == {"answered once": 3, "saved": 3, "afterwards": 0}, questions
    desk.assert_nothing_leaked()
    traffic = desk.daemon.call("audit.summary")["traffic"]
    changes = {row["grounds"] for row in traffic if row["secret"] and row["changes"]}
    assert changes == {"answer", "rule"}, traffic
    print(desk.daemon.cli("audit", "summary").stdout, file=sys.stderr)
    return {"questions": questions}


def clients(desk):
    forge, token, packages = desk.forge, desk.forge.token, f"forge.test/api/packages/{USER}"
    hosts = f"forge.test:\n    user: {USER}\n    oauth_token: {token}\n"
    desk.write(desk.user / ".config/gh/hosts.yml", f"{hosts}mock.test:\n    oauth_token: {token}\n")
    npmrc = f"registry=https://{packages}/npm/\n//{packages}/npm/:_authToken={token}\n"
    desk.write(desk.user / ".npmrc", f"{npmrc}update-notifier=false\n")
    index = f"https://{USER}:{token}@{packages}/pypi/simple"
    desk.write(desk.user / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\n")
    desk.daemon.call("credentials.set", name="FORGE_TOKEN", value=token)
    secret = '[[secrets]]\nname = "FORGE_TOKEN"\nhosts = ["forge.test", "mock.test"]\n'
    desk.policy(rule("allow", host="*.test") + secret)
    desk.new_session()
    me = f"{forge.url}/api/v1/user"

    desk.write("package/package.json", '{"name": "private-a", "version": "1.0.0"}')
    desk.write("package.json", "{}")
    desk.works("npm publish ./package", questions=2)  # the login, and then the upload
    desk.works("npm install --no-audit private-a && test -d node_modules/private-a")

    with zipfile.ZipFile(desk.repo / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a.py", "")
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
        wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("a-1.dist-info/RECORD", "")
    form = "-F name=a -F version=1 -F content=@$(ls *.whl)"
    form += " -F sha256_digest=$(sha256sum *.whl | cut -c-64)"
    desk.works(f"curl -fsS -u x:$FORGE_TOKEN {form} https://{packages}/pypi", questions=1)
    desk.works(f"{PIP} install -t lib a && test -f lib/a.py", questions=1)

    assert USER in desk.works(f"GH_HOST=forge.test gh api {me} --jq .login", questions=1)
    desk.works("gh api --hostname mock.test graphql -f query='{ viewer { login } }'", questions=1)
    mutation = "gh api --hostname mock.test graphql -f query='mutation { addStar { id } }'"
    desk.works(mutation, questions=1)
    assert desk.audit("request")[-1]["operations"] == ["addStar"]

    desk.works("head -c 40000000 /dev/urandom > large; git add large; git commit -qm large")
    desk.works("git push origin main", questions=1)
    desk.works(f"git clone -q {forge.url}/{USER}/app.git $TMPDIR/c; cmp large $TMPDIR/c/large")
    desk.works("rm -r large $TMPDIR/c")

    python = (
        "import os, sys, urllib.request as r; token = os.environ['FORGE_TOKEN'];"
        "print(r.urlopen(r.Request(sys.argv[1], None, {'Authorization': 'token ' + token})).read())"
    )
    node = (
        "fetch(process.argv[1], {headers: {Authorization: `token ${process.env.FORGE_TOKEN}`}})"
        ".then((response) => response.text()).then(console.log)"
    )
    fetchers = [
        'curl -fsS --location-trusted -H "Authorization: token $FORGE_TOKEN"',
        shlex.join(["python", "-c", python]),
        shlex.join(["node", "-e", node]),
    ]
    desk.works("printf %s $FORGE_TOKEN > stand-in")
    stand_in = f"token {(desk.repo / 'stand-in').read_text()}"
    for fetch in fetchers:
        assert f'"login":"{USER}"' in desk.works(f"{fetch} {me}")
        desk.mock.clear()
        desk.works(f"{fetch} https://other.test/; {fetch} https://mock.test/redirect")
        direct, first, redirected = desk.mock
        assert (direct, first) == (("other.test", stand_in), ("mock.test", f"token {token}"))
        dropped = ("other.test", None) if fetch.startswith("node") else None  # as fetch must
        assert redirected == (dropped or direct), desk.mock
    desk.assert_nothing_leaked()
    return {"requests": len(desk.audit("request"))}


def over_ssh(desk):
    forge, keys, agent = desk.forge, desk.user / ".ssh", desk.outside / "agent"
    desk.write(keys / "known_hosts", f"[127.0.0.1]:{forge.ssh_port} {forge.host_key}")
    desk.write(keys / "config", f"Host work\nHostName 127.0.0.1\nPort {forge.ssh_port}\nUser git\n")
    with subprocess.Popen([TOOLS / "ssh-agent", "-Da", agent], stdout=subprocess.DEVNULL) as own:
        try:
            wait_until(agent.exists)
            desk.by_hand("ssh-keygen -qt ed25519 -N '' -f ../key")
            desk.by_hand(f"SSH_AUTH_SOCK={agent} ssh-add -q ../key; rm ../key")
            forge.api("/user/keys", {"title": "a", "key": (desk.outside / "key.pub").read_text()})
            desk.by_hand(f"git remote set-url origin work:{USER}/app.git")
            desk.new_session(env=desk.daemon.env | {"SSH_AUTH_SOCK": str(agent)})
            push = "git commit -q --allow-empty -m more && git push origin main"
            refused = desk.shell(push, "deny")
            assert (refused.ran, refused.asked[0]["secrets"]) == (False, ["ssh:127.0.0.1"])
            desk.works(f"{push} && ! ssh-add -l && ! cat {keys}/config", 1, "allow")
            desk.works(push, 1, "allow_always")
            desk.works(f"{push} && git fetch origin")
        finally:
            own.kill()
    assert forge.api(f"{REPO}/branches/main")["commit"]["id"] in desk.by_hand("git rev-parse HEAD")
    assert {record["protocol"] for record in desk.audit("request")} == {"ssh"}
    desk.assert_nothing_leaked()
    return {"transfers": len(desk.audit("request"))}


@contextmanager
def mock_server(authority):
    """Answers for mock.test and other.test. Yields its port, and each request's host and login."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            seen.append((self.headers["Host"], self.headers["Authorization"]))
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(302 if self.path == "/redirect" else 200)
            self.send_header("Location", "https://other.test/")
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("mock.test", "other.test").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_address[1], seen
        finally:
            server.shutdown()


def main(scenario, backend, name):
    with ExitStack() as stack:
        folder, authority = Path(stack.enter_context(tempfile.TemporaryDirectory())), trustme.CA()
        authority.cert_pem.write_to_path(ca := folder / "ca.pem")
        forge = stack.enter_context(gitea(folder / "gitea", authority, name))
        port, seen = stack.enter_context(mock_server(authority))
        names = {"forge.test": forge.port, "mock.test": port, "other.test": port}
        env = {"HTTPS_PROXY": stack.enter_context(naming_proxy(names)), "NO_PROXY": "localhost"}
        config = f'[plugins.sandbox]\nbackend = "{backend}"\n'
        daemon = stack.enter_context(Daemon(None, config, env=env, start=False))
        daemon.env["PATH"] = daemon.env["PATH"].replace(":", f":{TOOLS}:", 1)
        Path(daemon.env["HOME"], ".gitconfig").write_text(
            "[user]\nname = Test\nemail = test@example.invalid\n"
            f"[credential]\nhelper = store\n[http]\nsslCAInfo = {ca}\n"
        )
        daemon.start()
        daemon.call("host.keep_alive", reason="verification")
        print(json.dumps(globals()[scenario](Desk(daemon, forge, seen))))


if __name__ == "__main__":
    main(*sys.argv[1:])
