"""Chooses the proxy for an outgoing connection.

HTTP libraries read the proxy variables from `os.environ`. In the daemon they must come from the
session's environment, so the choice is made here.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

# Through a proxy, these addresses would reach the proxy's machine.
_ALWAYS_DIRECT = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")


def proxy_for(scheme: str, host: str, port: int | None, env: Mapping[str, str]) -> str | None:
    """Return the URL of the proxy that `env` sets for a server, or None to connect directly."""

    def variable(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    proxy = variable(f"{scheme}_proxy") or variable("all_proxy")
    port = port or (443 if scheme == "https" else 80)
    direct = [*_ALWAYS_DIRECT, *variable("no_proxy").lower().replace(",", " ").split()]
    if not proxy or any(_matches(entry, host.rstrip("."), port) for entry in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*.").strip(".")
    return name in ("*", host) or host.endswith(f".{name}")
