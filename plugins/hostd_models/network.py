"""Which proxy and which certificates a request uses.

The variables come from the session's environment and not the daemon's, so the lookups of urllib,
which read `os.environ`, are of no use here.
"""

import ipaddress
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit


@dataclass(frozen=True, slots=True)
class Egress:
    """How a request leaves this machine. Equal ones share connections."""

    proxy: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: str | None = None
    ca_dir: str | None = None


def parse_url(text: str, *schemes: str) -> SplitResult | None:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.scheme in schemes and url.hostname and url.port != 0:
            url.hostname.encode("idna")
            return url
    return None


def address_of(url: SplitResult) -> str:
    """The host and port, without any user name and password."""
    return url.netloc.rpartition("@")[2]


def basic_token(url: SplitResult) -> str:
    """The URL's user name and password as HTTP sends them, or nothing."""
    if not (url.username or url.password):
        return ""
    return b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()


def egress_for(url: SplitResult, env: Mapping[str, str]) -> Egress:
    proxy = _proxy(url, env)
    if url.scheme != "https" and not (proxy and proxy.startswith("https:")):
        return Egress(proxy)
    ca_file = env.get("SSL_CERT_FILE") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")
    return Egress(proxy, True, ca_file or None, env.get("SSL_CERT_DIR") or None)


def _proxy(url: SplitResult, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    proxy = variable(f"{url.scheme}_proxy") or variable("all_proxy")
    if not proxy:
        return None
    host = (url.hostname or "").rstrip(".")
    port = url.port or (443 if url.scheme == "https" else 80)
    # To a proxy, this machine's own addresses would mean the proxy's machine.
    direct = ["localhost", "127.0.0.0/8", "::1", "0.0.0.0"]
    direct += variable("no_proxy").lower().replace(",", " ").split()
    if any(_covers(entry, host, port) for entry in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*.").strip(".")
    return name in ("*", host) or host.endswith(f".{name}")
