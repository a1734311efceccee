"""The proxy that the user's own environment names, through which allowed connections go on."""

from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def upstream_proxy(env: Mapping[str, str], scheme: str, host: str) -> SplitResult | None:
    # urllib.request is slow to import.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def variable(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    proxy = variable(f"{scheme}_proxy") or variable("all_proxy")
    if not proxy or host in _THIS_MACHINE:
        return None
    if proxy_bypass_environment(host, {"no": variable("no_proxy")}):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")
