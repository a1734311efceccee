"""The HTTP client against nginx, tinyproxy (also behind TLS) and microsocks, all on loopback.

A loopback address is never sent to a proxy, so these tests reach theirs as 127.1.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import anyio
import psutil
import pytest
import trustme

from hostd.testing.scripted import Hold, ScriptedModel
from runtime_bridge import Message, ModelError, Text

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; ssl_certificate server.pem; ssl_certificate_key server.pem;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t; proxy_http_version 1.1; proxy_buffering off;
  server {{
    listen 127.0.0.1:{nginx} ssl; ssl_protocols TLSv1.2 TLSv1.3;
    location /v1/ {{ proxy_pass {model}/; }}
    location /unframed/ {{ proxy_pass {model}/; chunked_transfer_encoding off; }}
    location /brief/ {{ proxy_pass {model}/; keepalive_timeout 20ms; }}
    location /gzip/ {{
      proxy_pass http://127.0.0.1:{packer}/; proxy_set_header accept-encoding gzip;
    }}
    location /small/ {{ proxy_pass {model}/; client_max_body_size 1k; }}
    location /moved/ {{ return 308 https://elsewhere.test/v1; }}
  }}
  server {{
    listen 127.0.0.1:{packer}; gzip on; gzip_types *; location / {{ proxy_pass {model}/; }}
  }}
}}
"""
TINYPROXY = "Listen 127.0.0.1\nPort {tinyproxy}\nBasicAuth me secret\n"
PROXIES = {
    "tinyproxy": "",
    "tls_proxy": "https://",
    "socks": "socks5://",
    "open_socks": "socks5h://",
}


def installed(program):
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        advice = "apt-get install nginx tinyproxy-bin microsocks socat"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}: {advice}")
    return path


def free_ports(*names):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("proxies"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1", "127.1")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    ports = free_ports("nginx", "packer", "tinyproxy", "tls_proxy", "socks", "open_socks")
    socks = [installed("microsocks"), "-i", "127.0.0.1", "-p"]
    programs = [
        [installed("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"],
        [installed("tinyproxy"), "-d", "-c", "tinyproxy.conf"],
        [
            installed("socat"),
            f"OPENSSL-LISTEN:{ports['tls_proxy']},bind=127.0.0.1,fork,cert=server.pem,verify=0",
            f"TCP:127.0.0.1:{ports['tinyproxy']}",
        ],
        [*socks, str(ports["socks"]), "-u", "me", "-P", "secret"],
        [*socks, str(ports["open_socks"])],
    ]
    with ScriptedModel(default="hi") as model, ExitStack() as stack:
        (folder / "nginx.conf").write_text(NGINX.format(model=model.url, **ports))
        (folder / "tinyproxy.conf").write_text(TINYPROXY.format(**ports))
        for argv in programs:
            process = stack.enter_context(subprocess.Popen(argv, cwd=folder))
            stack.callback(process.kill)
            while not psutil.Process(process.pid).net_connections():
                assert process.poll() is None
                time.sleep(0.01)
        trust = {"SSL_CERT_FILE": str(folder / "ca.pem")}
        yield SimpleNamespace(model=model, trust=trust, **ports)


@pytest.fixture
def through_nginx(ask, real):
    def ask_at(location, *surface, **options):
        url = f"https://127.0.0.1:{real.nginx}/{location}"
        return ask("chat", *surface, base_url=url, env=real.trust, **options)

    return ask_at


def connections_to(port):
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


@pytest.mark.parametrize(("location", "kept"), [("v1", 1), ("gzip", 1), ("unframed", 0)])
async def test_an_answer_streams_through_nginx(through_nginx, real, location, kept):
    for _ in range(2):
        real.model.script(hold := Hold("early", then=" and late"))
        response = await through_nginx(location, on_delta=lambda delta, h=hold: h.release())
        assert response.message.text == "early and late"
    assert len(connections_to(real.nginx)) == kept


async def test_a_connection_that_nginx_timed_out_is_replaced(through_nginx, real):
    await through_nginx("brief")
    while any(each.status == "ESTABLISHED" for each in connections_to(real.nginx)):
        await anyio.sleep(0.01)
    assert (await through_nginx("brief")).message.text == "hi"


async def test_a_request_that_nginx_refuses_unread_gets_its_reason(through_nginx):
    with pytest.raises(ModelError, match="413 Request Entity Too Large") as caught:
        await through_nginx("small", Message("user", (Text("x" * 2**23),)))
    assert caught.value.kind == "window_exceeded"
    assert (await through_nginx("v1")).message.text == "hi"


async def test_a_redirect_is_named_and_not_followed(through_nginx):
    with pytest.raises(ModelError, match=r"308: https://elsewhere\.test/v1.*base_url"):
        await through_nginx("moved")


async def test_the_wrong_scheme_is_explained_and_not_retried(ask, real):
    for url, words in [
        (f"http://127.0.0.1:{real.nginx}/v1", "plain HTTP request was sent to HTTPS port"),
        (f"https://127.0.0.1:{real.packer}", "does not speak TLS.*http://"),
    ]:
        with pytest.raises(ModelError, match=words) as caught:
            await ask("chat", base_url=url, env=real.trust)
        assert caught.value.kind == "bad_request"


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy", PROXIES)
async def test_each_kind_of_proxy_carries_requests(ask, real, proxy, scheme):
    port = real.nginx if scheme == "https" else urlsplit(real.model.url).port
    login = "" if proxy == "open_socks" else "me:secret@"
    env = {"ALL_PROXY": f"{PROXIES[proxy]}{login}127.0.0.1:{getattr(real, proxy)}", **real.trust}
    for _ in range(2):
        response = await ask("chat", base_url=f"{scheme}://127.1:{port}/v1", env=env)
        assert response.message.text == "hi"
    assert "proxy-authorization" not in real.model.requests[-1].headers


@pytest.mark.parametrize(("login", "scheme"), [("", "http"), ("", "https"), ("me:no@", "https")])
@pytest.mark.parametrize("proxy", ["tinyproxy", "socks"])
async def test_a_proxy_that_refuses_the_login_is_not_retried(ask, real, proxy, login, scheme):
    env = {"ALL_PROXY": f"{PROXIES[proxy]}{login}127.0.0.1:{getattr(real, proxy)}"}
    with pytest.raises(ModelError, match="proxy's user name and password") as caught:
        await ask("chat", base_url=f"{scheme}://127.1:{real.nginx}/v1", env=env)
    assert caught.value.kind == "auth"
