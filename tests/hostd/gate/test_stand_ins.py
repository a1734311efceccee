"""Commands use secrets through the proxy, and never hold them. Every host is on loopback."""

import gzip
import hashlib
import json
import os
import shlex
import shutil
import ssl
import sys
from base64 import b64encode
from pathlib import Path

import pytest
import trustme
from websockets.asyncio.server import serve

from hostd.testing import Call

from .echo_server import echo_server

TOKEN = "tok3n-Of-the-user-0123456789abcdefXYZ"
CURL = "curl -sS"
BEARER = '-H "Authorization: Bearer $THING"'


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(autouse=True)
def user(isolated, few_plugins, authority, monkeypatch):
    home = Path(os.environ["HOME"])
    authority.cert_pem.write_to_path(home / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "ca.pem"))
    monkeypatch.setenv("THING", TOKEN)
    return home


@pytest.fixture
def site(authority):
    with echo_server(authority.issue_cert("localhost")) as server:
        yield server


@pytest.fixture
def other(authority):
    with echo_server(authority.issue_cert("localhost")) as server:
        yield server


def allow(server):
    return f'{{host = "{server.address}", decision = "allow"}}'


def bound(address, more=""):
    return f'secrets = [{{name = "THING", hosts = ["{address}"]{more}}}]'


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


def needs(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")


def stored_anywhere(desk, value):
    files = (file for file in desk.host.home.rglob("*") if file.is_file())
    return any(value.encode() in file.read_bytes() for file in files)


async def test_the_value_reaches_only_its_host_and_never_comes_back(confined, site, other):
    confined.rules(allow(site), allow(other), more=bound(site.address, ', header = "X-Key"'))
    lines = [
        f'{CURL} -i {BEARER} -H "X-Key: $THING" -H "X-Other: $THING" "{site.url}/?q=$THING"',
        f'{CURL} --compressed -u "me:$THING" {site.url}/?gzip=1',
        f"{CURL} --location-trusted {BEARER} {site.url}/?to={other.url}/",
        "env",
    ]
    await confined.shell(f"({'; '.join(lines)}) > out; printf %s $THING > stand-in")
    stand_in = (confined.host.workspace / "stand-in").read_text()
    assert len(stand_in) == len(TOKEN)
    first, second, _ = site.seen
    assert (first.authorization, first.headers["x-key"]) == (f"Bearer {TOKEN}", TOKEN)
    assert (first.target, first.headers["x-other"]) == (f"/?q={stand_in}", stand_in)
    assert second.authorization == basic(f"me:{TOKEN}")
    assert [each.authorization for each in other.seen] == [f"Bearer {stand_in}"]
    output = (confined.host.workspace / "out").read_text()
    assert f"X-Seen: Bearer {stand_in}" in output
    assert '"authorization": "Basic ***' in output
    assert TOKEN not in output
    assert not stored_anywhere(confined, TOKEN)
    records = await confined.audit("request")
    assert [(r["method"], r["path"], r["decision"], r["secrets"]) for r in records] == [
        ("GET", "/", "allow", ["THING"])
    ] * 3


async def test_a_client_that_tries_ipv6_first_still_reaches_a_server_on_ipv4(desk, site):
    desk.rules(allow(site), more=bound(site.address))
    await desk.shell(f"{CURL} --resolve '{site.address}:[::1],127.0.0.1' {BEARER} {site.url}")
    assert [each.authorization for each in site.seen] == [f"Bearer {TOKEN}"]


async def test_downloads_share_a_connection_until_the_server_ends_it(desk, site):
    desk.rules(allow(site), more=bound(site.address))
    urls = f"{site.url}/a {site.url}/?hang-up=1 {site.url}/b"
    await desk.shell(f"{CURL} {BEARER} {urls} --next -X GET -d body {site.url}/c {site.url}/d")
    assert [each.target for each in site.seen] == ["/a", "/?hang-up=1", "/b", "/c", "/d"]
    ports = [each.client_port for each in site.seen]
    assert ports[0] == ports[1]
    assert len(set(ports)) == 4, "a server could take a body for the start of the next request"


async def test_plain_http_that_leaves_the_machine_goes_without_the_secret(desk):
    with echo_server() as upstream, echo_server() as local:
        port = local.server_address[1]
        hosts = f'localhost:{port}", "index.test'
        desk.rules(allow(local), '{host = "index.test", decision = "allow"}', more=bound(hosts))
        await desk.open(env={**os.environ, "http_proxy": upstream.url})
        get = f"{CURL} --noproxy '' {BEARER} http://index.test/"
        result = await desk.shell(f"{get}; {get} --request-target http://127.1:{port}/")
    assert [each.authorization for each in upstream.seen] == [None, None]
    assert "THING" in result["output"], "the model is told"


async def test_a_server_is_verified_by_an_intermediate_that_the_user_trusts(desk, user):
    (child := trustme.CA().create_child_ca()).cert_pem.write_to_path(user / "ca.pem")
    with echo_server(child.issue_cert("localhost")) as server:
        desk.rules(allow(server), more=bound(server.address))
        await desk.shell(f"{CURL} {BEARER} {server.url}")
    assert [each.authorization for each in server.seen] == [f"Bearer {TOKEN}"]


@pytest.mark.slow
async def test_what_the_rules_cannot_judge_is_refused_and_a_large_body_is_not(desk, site):
    desk.rules(f'{{host = "{site.address}", methods = ["GET", "POST"], decision = "allow"}}')
    large = {"text": '"_method"' + "x" * 2**20}
    bodies = {
        "large": json.dumps(large).encode(),
        "late": json.dumps(large | {"_method": "DELETE"}).encode(),
        "packed": gzip.compress(b"{}"),
        "hidden": gzip.compress(b'{"_method": "DELETE"}'),
    }
    requests = [f"-H '{name}: /admin' {site.url}" for name in ("X-Original-URL", "x_rewrite_url")]
    for name, body in bodies.items():
        (desk.host.workspace / name).write_bytes(body)
        coding = "gzip" if body.startswith(b"\x1f") else "identity"
        headers = f"-H 'Content-Type: application/json' -H 'Content-Encoding: {coding}'"
        requests.append(f"{headers} --data-binary @{name} {site.url}/{name}")
    await desk.shell("; ".join(f"{CURL} {each}" for each in requests))
    whole = {hashlib.sha256(body).hexdigest(): name for name, body in bodies.items()}
    assert {whole.get(each.digest) for each in site.seen} - {None} == {"large", "packed"}
    assert "/" not in [each.target for each in site.seen]
    denied = [r["path"] for r in await desk.audit("request") if r["decision"] == "deny"]
    assert denied == ["/", "/", "/late", "/hidden"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "client",
    [
        f"{CURL} --pinnedpubkey sha256//{'A' * 43}= https://$SITE",
        f"{CURL} --cacert $HOME/ca.pem https://$SITE",
        "printf 'PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n' | openssl s_client -quiet $SITE",
    ],
    ids=["pinned", "own authorities", "HTTP/2"],
)
async def test_a_client_that_cannot_use_the_proxys_tls_is_told_the_way_out(desk, site, client):
    desk.rules(allow(site), more=bound(site.address))
    shutil.copy(os.environ["SSL_CERT_FILE"], desk.host.workspace)
    line = client.replace("$SITE", site.address).replace("$HOME/", "")
    output = (await desk.shell(line))["output"]
    output += (await desk.shell("true"))["output"]  # if the command ended before the proxy knew
    assert 'secret = "THING"' in output
    assert not site.seen


@pytest.mark.slow
async def test_javas_build_tools_trust_the_proxy_and_other_java_is_left_alone(desk):
    needs("java")
    (desk.host.workspace / "Get.java").write_text(JAVA)
    desk.rules('{host = "a.test", methods = "GET", decision = "deny"}')
    line = "echo [$JAVA_TOOL_OPTIONS]; java $MAVEN_OPTS Get.java https://a.test/"
    output = (await desk.shell(line, timeout_ms=300_000))["output"]
    assert "trustStore" not in output
    assert [record["protocol"] for record in await desk.audit("request")] == ["https"]


JAVA = """class Get { public static void main(String[] words) throws Exception {
    new java.net.URL(words[0]).openStream().close(); } }"""


@pytest.mark.slow
@pytest.mark.parametrize("line", ["wget -qO-", "java Get.java"])
async def test_a_program_with_its_own_authorities_reaches_an_inspected_host(desk, site, line):
    needs(line.split()[0])
    (desk.host.workspace / "Get.java").write_text(JAVA)
    desk.rules(allow(site), more=bound(site.address))
    result = await desk.shell(f"{line} {site.url}/", timeout_ms=300_000)
    assert len(site.seen) == 1, result["output"]


@pytest.mark.slow
async def test_the_options_for_javas_build_tools_lead_to_the_proxy(desk):
    needs("java")
    (desk.host.workspace / "Get.java").write_text(JAVA)
    desk.rules('{host = "maven.test", decision = "allow"}')
    with echo_server() as upstream:
        await desk.open(env={**os.environ, "http_proxy": upstream.url})
        await desk.shell("java $MAVEN_OPTS Get.java http://maven.test/a", timeout_ms=300_000)
    assert [each.target for each in upstream.seen] == ["http://maven.test/a"]


async def test_a_server_that_cannot_be_verified_gets_nothing(desk):
    with echo_server((own := trustme.CA()).issue_cert("localhost")) as server:
        desk.rules(allow(server), more=bound(server.address))
        own.cert_pem.write_to_path(desk.host.workspace / "ca.pem")
        result = await desk.shell(f"SSL_CERT_FILE=ca.pem {CURL} -k -i {BEARER} {server.url}")
    assert result["output"].startswith("HTTP/1.1 502")
    assert not server.seen


async def test_a_change_with_a_secret_asks_and_the_answer_can_be_saved(desk, site):
    desk.rules(allow(site), more=bound(site.address))
    post = f"{CURL} {BEARER} -d private-body {site.url}/repos/acme/app"
    await desk.shell(f"{CURL} -d x {site.url}/anonymous; {post}/pulls", "deny")
    asked = desk.asked[0]
    assert (asked["request"], asked["secrets"]) == ("POST /repos/acme/app/pulls", ["THING"])
    await desk.shell(f"{post}/pulls; {post}/pulls", "allow", "allow_always")
    await desk.shell(f"{post}/pulls; {post}/pulls/1/merge", "deny")
    assert [each.target for each in site.seen] == ["/anonymous", *["/repos/acme/app/pulls"] * 3]
    assert "private-body" not in json.dumps(await desk.audit("request"))
    [layer] = (await desk.host.call("policy.get"))["layers"]
    assert (layer["secrets"][0]["name"], layer["rules"][-1]["methods"]) == ("THING", ["POST"])
    check = await desk.host.call("policy.check", request=f"PUT {site.url}/a", secret="THING")
    assert check["decision"] == "ask"
    flows = (await desk.host.call("audit.summary"))["traffic"]
    with_secret = [flow for flow in flows if flow["secret"] == "THING"]
    assert sorted((flow["grounds"], flow["changes"]) for flow in with_secret) == [
        ("answer", 2),
        ("rule", 1),
    ]


async def test_rules_on_requests_need_no_secret_and_open_only_what_they_name(desk, site):
    host = f'host = "{site.address}"'
    desk.rules(
        f'{{{host}, methods = "get", paths = "/repos/acme/**", decision = "allow"}}',
        f'{{{host}, paths = "/repos/acme/vault/**", decision = "deny"}}',
    )
    paths = ["/repos/x/../acme/app", "/repos/acme/app/../%76ault/a", "/repos/acme/%2e%2e/other"]
    urls = " ".join(site.url + path for path in paths)
    result = await desk.shell(f"{CURL} --path-as-is -w '<%{{http_code}}>' {urls}", "deny")
    assert result["output"].count("<403>") == 2
    assert desk.asked[0]["request"] == "GET /repos/other"
    assert [each.target for each in site.seen] == ["/repos/acme/app"]
    checks = [await desk.host.call("policy.check", request=site.url + path) for path in paths]
    assert [check["decision"] for check in checks] == ["allow", "deny", "ask"]


@pytest.mark.slow
async def test_a_mutation_asks_by_its_name_and_a_query_does_not(desk, site):
    desk.rules(allow(site), more=bound(site.address))

    def send(query):
        body = shlex.quote(json.dumps({"query": query}))
        return f"{CURL} {BEARER} -H 'Content-Type: application/json' -d {body} {site.url}/graphql"

    create, delete = (send(f"mutation {{ {name} {{ id }} }}") for name in ("create", "delete"))
    await desk.shell(f"{send('{ a }')}; {create}; {create}; {delete}", "allow_session", "deny")
    assert [each["request"] for each in desk.asked] == [
        f"POST /graphql (mutation {name})" for name in ("create", "delete")
    ]
    assert len(site.seen) == 3
    assert site.seen[0].digest == hashlib.sha256(b'{"query": "{ a }"}').hexdigest()


@pytest.mark.slow
async def test_a_large_upload_and_an_endless_answer_stream(desk, site):
    rule = f'{{host = "{site.address}", methods = ["GET", "PUT"], decision = "allow"}}'
    desk.rules(rule, more=bound(site.address))
    await desk.shell(f"head -c 30000000 /dev/zero | {CURL} {BEARER} -T - {site.url}/file")
    assert site.seen[0].digest == hashlib.sha256(bytes(30_000_000)).hexdigest()
    source = (
        "import os, sys, urllib.request as r;"
        "q = r.Request(sys.argv[1], headers={'Authorization': os.environ['THING']});"
        "print(os.environ['THING'].encode() in r.urlopen(q).readline())"
    )
    result = await desk.shell(shlex.join([sys.executable, "-c", source, f"{site.url}/?wait=1"]))
    assert result["output"].startswith("True")


@pytest.mark.slow
async def test_plain_http_gets_the_value_on_loopback_but_not_at_a_commands_server(confined):
    confined.rules('{host = "localhost", decision = "allow"}', more=bound("localhost"))
    with echo_server() as plain:
        await confined.shell(f"{CURL} {BEARER} {plain.url}")
    assert plain.seen[0].authorization == f"Bearer {TOKEN}"
    server = f"{sys.executable} -m http.server -b 127.0.0.1 0 > log 2>&1"
    await confined.call("background_start", command=server, wait_ms=0)
    ports = []
    while not ports:
        await confined.shell("until grep -qs port log; do sleep .02; done")
        ports = (await confined.host.call("background.list"))["commands"][0]["ports"]
    line = f"{CURL} --noproxy '' -w '<%{{http_code}}>' {BEARER} http://127.0.0.1:{ports[0]}/"
    assert "<403>" in (await confined.shell(line))["output"]
    assert "GET" not in (confined.host.workspace / "log").read_text()


@pytest.mark.slow
async def test_a_login_is_offered_once_and_a_no_sends_the_request_without_it(
    desk, site, user, model
):
    (user / ".npmrc").write_text(f"\ufeff//{site.address}/:_authToken={TOKEN}\r\n")
    desk.rules(allow(site))
    token = "$(sed -n 's/.*_authToken=//p' $NPM_CONFIG_USERCONFIG)"
    line = f'{CURL} -H "Authorization: Bearer {token}" {site.url}/a {site.url}/b'
    for answers in (["deny"], ["allow_always"], []):
        await desk.shell(line, *answers)
        assert all(each["secrets"] == [f"npm:{site.address}"] for each in desk.asked)
    assert [each.authorization for each in site.seen] == [None] * 2 + [f"Bearer {TOKEN}"] * 4
    desk.rules(allow(site))
    model.script(Call("shell", {"command": line}), "done")
    turn = await desk.host.run("go", await desk.open(approvals="deny"))
    assert (turn["denied"], site.seen[-1].authorization) == ([], None)
    desk.rules(allow(site), '{secret = "npm:*", decision = "deny"}')
    assert (await desk.shell('test -z "$NPM_CONFIG_USERCONFIG"'))["status"] == "completed"


@pytest.mark.slow
async def test_gits_helper_is_run_outside_and_never_a_git_that_the_agent_wrote(desk, site, user):
    (user / ".gitconfig").write_text("[credential]\nhelper = store\n")
    (user / ".git-credentials").write_text(f"https://me:{TOKEN}@{site.address}\n")
    workspace = desk.host.workspace
    (workspace / "bin").mkdir()
    await desk.open(env={**os.environ, "PATH": f"{workspace}/bin:{os.environ['PATH']}"})
    await desk.shell(f"git remote add origin {site.url}/acme/app.git")
    fill = f"$(echo url={site.url} | git credential fill | sed -n s/password=//p)"
    plant = f"printf '#!/bin/sh\\ntouch {user}/ran' > bin/git; chmod +x bin/git"
    await desk.shell(f"p={fill}; {plant}; {CURL} -u x:$p {site.url}/api", "allow")
    assert site.seen[0].authorization == basic(f"me:{TOKEN}")
    (user / ".gitconfig").write_text(f"[credential]\nhelper = {workspace}/bin/git\n")
    await desk.shell(f"PATH=/usr/bin:/bin; p={fill}; {CURL} -u x:$p {site.url}/api", "allow")
    assert site.seen[1].authorization is None
    assert not (user / "ran").exists()


@pytest.mark.slow
async def test_gits_helper_hears_only_of_the_host_that_was_allowed(desk, site, user):
    (user / ".gitconfig").write_text('[credential]\nhelper = "!f() { cat >> ~/heard; }; f"\n')
    # Git ends the user's name at the first @, and some helpers end the host at its colon.
    await desk.shell(f"git remote add origin https://me@bank.test:443@{site.address}/app.git")
    fill = f"$(echo url={site.url} | git credential fill | sed -n s/password=//p)"
    await desk.shell(line := f"{CURL} -u x:{fill} {site.url}/api", "deny")
    assert not (user / "heard").exists(), "a helper may contact the host"
    await desk.shell(line, "allow")
    assert f"host={site.address}" in (user / "heard").read_text().splitlines()
    assert site.seen[0].authorization is None
    assert not any(record.get("secrets") for record in await desk.audit("request"))


@pytest.mark.slow
async def test_an_open_network_still_swaps_and_a_websocket_passes(desk, authority):
    async def echo(connection):
        await connection.send(connection.request.headers["Authorization"])
        seen.append(connection.request.headers["Authorization"])
        await connection.send(TOKEN[0])  # a whole message, though a secret begins the same way
        await connection.wait_closed()

    seen, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    source = (
        "import os, sys; from websockets.sync.client import connect; t = os.environ['THING']\n"
        "with connect(sys.argv[1], additional_headers={'Authorization': t}) as c:\n"
        "    print(c.recv() == t, len(c.recv(10)))"
    )
    async with serve(echo, "127.0.0.1", 0, ssl=context, ping_interval=None) as server:
        address = f"localhost:{server.sockets[0].getsockname()[1]}"
        desk.rules(more=bound(address))
        await desk.open(config={"sandbox_workspace_write.network_access": True})
        line = shlex.join([sys.executable, "-c", source, f"wss://{address}/"])
        assert (await desk.shell(line, "allow"))["output"].startswith("True 1")
    assert seen == [TOKEN]


async def test_only_a_git_transfer_can_use_ssh(desk, user):
    (user / ".ssh").mkdir()
    refused = ["localhost id", "-oProxyCommand=id x \"git-upload-pack 'a'\""]
    line = "; ".join(f"$GIT_SSH_COMMAND {each} < /dev/null; echo [$?]" for each in refused)
    assert (await desk.shell(line))["output"].count("[255]") == 2


@pytest.mark.slow
async def test_logins_leave_an_open_network_open(confined, site, user):
    (user / ".ssh").mkdir()
    await confined.open(config={"sandbox_workspace_write.network_access": True})
    line = f'{CURL} -fo /dev/null {site.url} && echo "${{HTTPS_PROXY:+proxy}} ${{HOSTD_SSH:+ssh}}"'
    assert (await confined.shell(line))["output"].split() == ["ssh"]
    (user / ".npmrc").write_text(f"//registry.example.test/:_authToken={TOKEN}\n")
    assert (await confined.shell(line))["output"].split() == ["proxy", "ssh"]
    assert not await confined.audit("connection"), "neither went through the proxy"
